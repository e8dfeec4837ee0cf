//! Loads the dataset, the tokenizer and the text for prompts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokendyno_plan::{LogOptions, Pacing, Plan, TraceFormat, TraceOrder, TraceSource, Workload};
use tokendyno_record::DatasetFacts;
use tokendyno_tokenizer::Tokenizer;
use tokendyno_workload::{
    Dataset, TextPool, detect_format_with, generated_text_for, read_text, vocabulary_text,
};

use crate::sources;
use crate::spec::RunSpec;

/// The dataset, the tokenizer and the text that were loaded last.
#[derive(Default)]
pub struct FileCache {
    /// For each class of a mix, or else for `None`.
    pub(super) datasets: BTreeMap<Option<String>, Datasets>,
    pub(super) texts: Texts,
}

/// A value, and the settings that it came from.
struct Last<T>(Option<(Value, T)>);

impl<T> Default for Last<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Clone> Last<T> {
    fn get(&mut self, settings: Value, load: impl FnOnce() -> Result<T>) -> Result<T> {
        self.0.take_if(|(earlier, _)| *earlier != settings);
        Ok(match &self.0 {
            Some((_, value)) => value.clone(),
            None => self.0.insert((settings, load()?)).1.clone(),
        })
    }
}

#[derive(Default)]
pub(super) struct Datasets(Last<(Arc<Dataset>, Option<TraceFormat>, bool)>);

#[derive(Default)]
pub(super) struct Texts {
    tokenizer: Last<Arc<Tokenizer>>,
    pool: Last<Arc<TextPool>>,
}

/// A dataset, and what its file decides for the plan.
pub(super) struct LoadedDataset {
    dataset: Arc<Dataset>,
    format: Option<TraceFormat>,
    pacing: Option<Pacing>,
}

impl LoadedDataset {
    pub fn has_text(&self) -> bool {
        self.dataset.has_text()
    }
}

/// The plan with its files on this machine, their format, and the pacing that their times ask for.
pub fn local_plan(spec: &RunSpec) -> Result<Plan> {
    let mut plan =
        Plan { workload: sources::local_workload(&spec.plan.workload)?, ..spec.plan.clone() };
    if let Workload::Traces { source: TraceSource::File { path, format }, .. } = &mut plan.workload
    {
        let (found, has_times) = detect_format_with(path, *format, &plan.log, spec.body_fields)?;
        *format = Some(found);
        if has_times && spec.timestamped_formats.contains(&found) {
            plan.pacing = Pacing::Timestamps { max_concurrency: spec.timestamped_concurrency };
        }
    }
    Ok(plan)
}

impl Datasets {
    pub fn load(&mut self, spec: &RunSpec) -> Result<LoadedDataset> {
        let RunSpec { plan, timestamped_formats, body_fields, .. } = spec;
        let on_schedule = Pacing::Timestamps { max_concurrency: spec.timestamped_concurrency };
        let load = || {
            let local = local_plan(spec)?;
            let (detected, is_timed) = (local.workload.trace_format(), local.pacing != plan.pacing);
            Ok((Arc::new(Dataset::load_with(&local, *body_fields)?), detected, is_timed))
        };
        let (dataset, format, is_timed) = match plan.workload {
            // These are cut to the plan's size once the tokenizer is there.
            Workload::Prompts(_) => load()?,
            _ => self.0.get(
                json!([
                    plan.workload,
                    plan.seed,
                    plan.warmup,
                    plan.trace_fields,
                    // The speed is applied as the requests are sent.
                    LogOptions { speed: plan.log.speed.map(|_| 1.0), ..plan.log.clone() },
                    plan.target.api,
                    plan.target.stream,
                    plan.target.extra_body,
                    plan.is_on_schedule(),
                    timestamped_formats
                ]),
                load,
            )?,
        };
        Ok(LoadedDataset { dataset, format, pacing: is_timed.then_some(on_schedule) })
    }
}

pub(super) fn apply_to_plan(
    mut loaded: LoadedDataset,
    spec: &RunSpec,
    plan: &mut Plan,
    pool: Option<&TextPool>,
) -> Result<Arc<Dataset>> {
    if let (Some(Dataset::Prompts(list)), Some(pool)) = (Arc::get_mut(&mut loaded.dataset), pool) {
        let rows_in_request = plan.batch.inputs.map_or(1, |inputs| u64::from(inputs.get()));
        list.measure(
            pool.tokenizer(),
            plan.stop.requests.map(|requests| requests.get().saturating_mul(rows_in_request)),
        )?;
    }
    plan.pacing = loaded.pacing.unwrap_or(plan.pacing);
    let may_shuffle = spec.shuffles_traces && !plan.is_on_schedule();
    if let Workload::Traces { source: TraceSource::File { format, .. }, replay } =
        &mut plan.workload
    {
        *format = loaded.format;
        if may_shuffle && replay.selection.order == TraceOrder::Sequential {
            replay.selection.order = TraceOrder::Shuffle;
        }
    }
    if let Some(log) = loaded.dataset.log() {
        plan.target.api = log.api.unwrap_or(plan.target.api);
        plan.target.ignore_eos &= log.forces_lengths;
    }
    // A record names its model by its place in this list.
    let listed = BTreeSet::from_iter(plan.target.models.clone());
    let unlisted = loaded.dataset.models().into_iter().filter(|model| !listed.contains(*model));
    plan.target.models.extend(unlisted.map(String::from));
    Ok(loaded.dataset)
}

impl Texts {
    /// `has_text` says that the dataset is known to have text of its own.
    pub fn load(&mut self, plan: &Plan, has_text: bool) -> Result<Arc<TextPool>> {
        let encodes_much = has_text
            || plan.framing.template.is_some()
            || plan.framing.token_ids
            || plan.client.count_template
            || plan.corpus.is_some()
            || matches!(plan.workload, Workload::Prompts(_));
        let longest = match plan.workload {
            Workload::Synthetic(_)
                if plan.target.api.is_pooling() || !plan.length_mix.is_empty() =>
            {
                u32::MAX
            }
            Workload::Synthetic(lengths) => lengths
                .input_tokens
                .get()
                .saturating_mul(lengths.turns.get())
                .saturating_add(lengths.prefix_tokens),
            Workload::Prompts(_) => 0,
            Workload::Traces { .. } => u32::MAX,
        };
        let tokenizer = self.tokenizer.get(json!([plan.tokenizer, encodes_much]), || {
            Ok(Arc::new(sources::load_tokenizer_for(&plan.tokenizer, encodes_much)?))
        })?;
        let needs_template = plan.client.count_template
            || plan.framing.template.as_ref().is_some_and(|template| template.source.is_none());
        ensure!(
            tokenizer.can_chat() || !needs_template,
            "this tokenizer has no chat template; give the chat model's tokenizer, or leave out the flag that applies one"
        );
        self.pool.get(
            json!([
                plan.tokenizer,
                plan.corpus,
                plan.framing.vocabulary_text,
                plan.seed,
                encodes_much,
                longest
            ]),
            || {
                let pool = |text: &str| TextPool::new(Arc::clone(&tokenizer), text, plan.seed);
                Ok(Arc::new(match &plan.corpus {
                    Some(path) => pool(&read_text(&sources::dataset_path(path, None)?)?),
                    None if plan.framing.vocabulary_text => pool(&vocabulary_text(&tokenizer)?),
                    // A small vocabulary finds too few phrases in a short text.
                    None => pool(&generated_text_for(plan.seed, longest))
                        .or_else(|_| pool(&generated_text_for(plan.seed, u32::MAX))),
                }?))
            },
        )
    }
}

pub(super) fn dataset_facts(dataset: &Dataset) -> Option<DatasetFacts> {
    dataset.summary().map(|totals| DatasetFacts {
        fingerprint: totals.fingerprint,
        traces: totals.traces,
        requests: totals.requests,
        input_tokens: totals.input_tokens,
        input_lengths: Vec::new(),
        longest_context: dataset.longest_context(),
    })
}

pub(super) fn warnings(plan: &Plan, pool: &TextPool) -> Vec<&'static str> {
    let takes_messages = plan.target.api.takes_messages();
    let warnings = [
        (
            !pool.splices_exactly(),
            "This tokenizer merges across words, so each prompt is encoded and adjusted, which is slow.",
        ),
        (
            takes_messages && plan.framing.template.is_some(),
            "The chat template is applied here and again by the server; the completions API would take it once.",
        ),
        (
            takes_messages && !pool.adds_up_in_chat(),
            "The chat template merges with the text of messages, so the server's counts will vary by a few tokens.",
        ),
    ];
    warnings.into_iter().filter_map(|(holds, warning)| holds.then_some(warning)).collect()
}

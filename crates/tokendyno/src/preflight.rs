//! Everything that can be checked before the load. All that is wrong is reported together.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use anyhow::{Result, anyhow, bail, ensure};
use tokendyno_engine::Endpoint;
use tokendyno_http::{ServedModel, Server};
use tokendyno_plan::{Api, ApiKey, CacheBust, Plan};
use tokendyno_record::{DatasetFacts, RunDirectory, StoredPlan};
use tokendyno_tokenizer::Tokenizer;
use tokendyno_workload::{Corpus, Dataset, Playbook, TextPool};

use crate::sources;

/// Descriptors for everything but connections.
const SPARE_DESCRIPTORS: u64 = 64;
const MIN_DEFAULT_REQUESTS: u64 = 100;
const DEFAULT_REQUESTS_PER_LANE: u64 = 10;

/// What a user asked for. The plan's models, tokenizer and limits may still be empty.
pub struct Order {
    pub plan: Plan,
    /// The run that this one repeats.
    pub earlier: Option<StoredPlan>,
    pub key: Option<ApiKey>,
    pub out: PathBuf,
    pub overwrite: bool,
    pub json: bool,
}

/// All that a measurement needs.
pub struct Ready {
    pub stored: StoredPlan,
    pub playbook: Playbook,
    pub tokenizer: Arc<Tokenizer>,
    pub endpoint: Endpoint,
}

#[derive(Default)]
struct Problems(Vec<String>);

impl Problems {
    fn check<T>(&mut self, result: Result<T, impl Into<anyhow::Error>>) -> Option<T> {
        result.map_err(|error| self.0.push(format!("{:#}", error.into()))).ok()
    }
}

pub fn prepare(order: &Order) -> Result<Ready> {
    let mut plan = order.plan.clone();
    let mut problems = Problems::default();
    problems.check(RunDirectory::check_vacant(&order.out, order.overwrite));
    problems.check(check_descriptors(&plan));

    // The dataset and the tokenizer each take seconds, so they load side by side.
    let (dataset, server, text) = thread::scope(|scope| {
        let dataset = scope.spawn(|| load_dataset(&order.plan));
        let server = problems.check(reach_server(&plan, order.key.as_ref()));
        if let Some((_, served)) = &server {
            problems.check(choose_models(&mut plan, served));
            problems.check(choose_tokenizer(&mut plan, served));
        }
        let text = (!plan.tokenizer.is_empty()).then(|| problems.check(load_text(&plan))).flatten();
        (problems.check(dataset.join().expect("loading does not panic")), server, text)
    });
    if let Some(corpus) = dataset.as_ref().and_then(Dataset::corpus) {
        problems.check(check_wrap(&plan, corpus));
    }
    if let (Some(Dataset::Synthetic { input_tokens, .. }), Some((_, served))) = (&dataset, &server)
    {
        problems.check(check_fit(*input_tokens, context_limit(&plan, served)));
    }
    let (Some(dataset), Some((endpoint, served)), Some((tokenizer, pool)), []) =
        (dataset, server, text, &problems.0[..])
    else {
        bail!(problems.0.join("\n"));
    };

    set_default_limit(&mut plan, &dataset);
    let salt: u64 = rand::random();
    let cache_bust = plan.workload.replay().map_or(CacheBust::None, |replay| replay.cache_bust);
    let findings = findings(&plan, &dataset, &pool, &served);
    let mut stored = StoredPlan {
        tokendyno_version: env!("CARGO_PKG_VERSION").into(),
        tokenizer_fingerprint: tokenizer.fingerprint(),
        text_fingerprint: pool.fingerprint(),
        dataset: dataset_facts(&dataset),
        salt: format!("{salt:016x}"),
        simulated: served
            .iter()
            .any(|model| model.owned_by.as_deref() == Some(tokendyno_sim::OWNER)),
        findings,
        plan,
    };
    if let Some(earlier) = &order.earlier {
        stored.findings.extend(changes_since(earlier, &stored));
    }
    Ok(Ready {
        stored,
        playbook: Playbook::new(dataset, pool, cache_bust, salt),
        tokenizer,
        endpoint,
    })
}

fn check_descriptors(plan: &Plan) -> Result<()> {
    let (limit, lanes) = (tokendyno_os::raise_file_limit()?, plan.lanes());
    let needed = u64::from(lanes) + SPARE_DESCRIPTORS;
    ensure!(
        limit >= needed,
        "{lanes} lanes need {needed} open files, and the limit is {limit}; raise `ulimit -Hn`, or lower --concurrency"
    );
    Ok(())
}

fn reach_server(plan: &Plan, key: Option<&ApiKey>) -> Result<(Endpoint, Vec<ServedModel>)> {
    let url = &plan.target.url;
    let roots = if url.is_https() { tokendyno_http::system_roots() } else { Vec::new() };
    Ok((Endpoint::resolve(url, &roots)?, Server::new(url, key, &roots).models()?))
}

fn choose_models(plan: &mut Plan, served: &[ServedModel]) -> Result<()> {
    let models = &mut plan.target.models;
    if models.is_empty() {
        let first = served
            .first()
            .ok_or_else(|| anyhow!("the server lists no model; name one with --model"))?;
        models.push(first.id.clone());
    }
    check_listed(models, served)
}

pub fn check_listed(models: &[String], served: &[ServedModel]) -> Result<()> {
    // Other servers may answer to names that they do not list.
    let is_strict = |model: &ServedModel| {
        matches!(model.owned_by.as_deref(), Some("vllm" | tokendyno_sim::OWNER))
    };
    if let Some(unknown) = unlisted_model(models, served).filter(|_| served.iter().any(is_strict)) {
        let listed: Vec<_> = served.iter().map(|model| &model.id).collect();
        bail!(
            "the server has no model {unknown:?}; give --model one of {listed:?}, or leave it out"
        );
    }
    Ok(())
}

fn unlisted_model<'a>(models: &'a [String], served: &[ServedModel]) -> Option<&'a String> {
    models.iter().find(|name| !served.is_empty() && served.iter().all(|model| model.id != **name))
}

fn choose_tokenizer(plan: &mut Plan, served: &[ServedModel]) -> Result<()> {
    if plan.tokenizer.is_empty() {
        plan.tokenizer = sources::served_tokenizer(plan.target.models.first(), served)?;
    }
    Ok(())
}

fn load_dataset(plan: &Plan) -> Result<Dataset> {
    Ok(Dataset::load(&sources::local_workload(&plan.workload)?, plan.seed)?)
}

fn load_text(plan: &Plan) -> Result<(Arc<Tokenizer>, TextPool)> {
    let text = match &plan.corpus {
        Some(path) => tokendyno_workload::read_text(&sources::dataset_path(path, None)?)?,
        None => tokendyno_workload::generated_text(plan.seed),
    };
    let tokenizer = Arc::new(sources::load_tokenizer(&plan.tokenizer)?);
    let pool = TextPool::new(Arc::clone(&tokenizer), &text, plan.seed)?;
    Ok((tokenizer, pool))
}

fn check_wrap(plan: &Plan, corpus: &Corpus) -> Result<()> {
    let (lanes, traces) = (plan.lanes(), corpus.traces().len());
    let can_wrap = plan
        .workload
        .replay()
        .is_some_and(|replay| replay.allow_wrap || replay.cache_bust != CacheBust::None);
    ensure!(
        can_wrap || lanes as usize <= traces,
        "{lanes} lanes would share {traces} traces, and hit each other's cache; \
         add --cache-bust first_turn_prefix or --allow-dataset-wrap, or lower --concurrency"
    );
    Ok(())
}

fn context_limit(plan: &Plan, served: &[ServedModel]) -> Option<u64> {
    let used = served.iter().filter(|model| plan.target.models.contains(&model.id));
    used.filter_map(ServedModel::context_limit).min()
}

fn check_fit(input_tokens: u32, limit: Option<u64>) -> Result<()> {
    match limit {
        Some(limit) if limit <= input_tokens.into() => bail!(
            "no prompt of {input_tokens} tokens fits the server's context of {limit}; lower --input-tokens"
        ),
        _ => Ok(()),
    }
}

fn set_default_limit(plan: &mut Plan, dataset: &Dataset) {
    let lanes = u64::from(plan.lanes());
    let stop = &mut plan.stop;
    if stop.duration.is_none() && stop.requests.is_none() && stop.plays.is_none() {
        match dataset.corpus() {
            Some(corpus) => stop.plays = NonZeroU64::new(lanes.max(corpus.traces().len() as u64)),
            None => {
                stop.requests =
                    NonZeroU64::new(MIN_DEFAULT_REQUESTS.max(lanes * DEFAULT_REQUESTS_PER_LANE))
            }
        }
    }
}

fn dataset_facts(dataset: &Dataset) -> Option<DatasetFacts> {
    dataset.corpus().map(|corpus| DatasetFacts {
        fingerprint: corpus.fingerprint(),
        traces: corpus.traces().len() as u64,
        requests: corpus.turns().count() as u64,
        input_tokens: corpus.turns().map(|turn| u64::from(turn.input_tokens)).sum(),
        longest_context: dataset.longest_context(),
    })
}

fn findings(
    plan: &Plan,
    dataset: &Dataset,
    pool: &TextPool,
    served: &[ServedModel],
) -> Vec<String> {
    let mut findings = dataset.corpus().map(|corpus| corpus.notes().to_vec()).unwrap_or_default();
    if let Some(unlisted) = unlisted_model(&plan.target.models, served) {
        findings.push(format!("The server does not list the model {unlisted:?}."));
    }
    let needed = dataset.longest_context();
    if let Some(limit) = context_limit(plan, served).filter(|&limit| limit < needed) {
        findings.push(format!(
            "The longest request needs {needed} tokens of context, and the server has {limit}."
        ));
    }
    if !pool.splices_exactly() {
        findings.push("This tokenizer merges across words, so each prompt is encoded and adjusted, which is slow.".into());
    }
    if plan.target.api == Api::Chat && !pool.adds_up_in_chat() {
        findings.push("The chat template merges with the text of messages, so the server's counts will vary by a few tokens.".into());
    }
    findings
}

/// Files that both runs name, and that are no longer the same.
fn changes_since(earlier: &StoredPlan, now: &StoredPlan) -> Vec<String> {
    let (old, new) = (&earlier.plan, &now.plan);
    let same_tokenizer = earlier.tokenizer_fingerprint == now.tokenizer_fingerprint;
    let same_text_source = same_tokenizer && (&old.corpus, old.seed) == (&new.corpus, new.seed);
    let fingerprint = |run: &StoredPlan| run.dataset.clone().map(|facts| facts.fingerprint);
    let same_traces_source = old.workload == new.workload && old.seed == new.seed;
    let changes = [
        ("tokenizer", old.tokenizer == new.tokenizer && !same_tokenizer),
        ("text", same_text_source && earlier.text_fingerprint != now.text_fingerprint),
        ("dataset", same_traces_source && fingerprint(earlier) != fingerprint(now)),
    ];
    let changed = changes.into_iter().filter(|(_, changed)| *changed);
    changed
        .map(|(part, _)| format!("The {part} has changed since the run that this one repeats."))
        .collect()
}

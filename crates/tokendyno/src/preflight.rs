//! Everything that can be checked before the load. All that is wrong is reported together.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use tokendyno_engine::Endpoint;
use tokendyno_http::{ServedModel, Server};
use tokendyno_plan::{
    BaseUrl, CacheBust, Pacing, Plan, Seconds, Secrets, TraceFormat, TraceSource, Workload,
};
use tokendyno_record::{DatasetFacts, RunDirectory, ScenarioFacts, StoredPlan};
use tokendyno_report::Progress;
use tokendyno_tokenizer::Tokenizer;
use tokendyno_workload::{Dataset, Playbook, TextPool};

use crate::sources;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Descriptors for everything but connections.
const SPARE_DESCRIPTORS: u64 = 64;
const DEFAULT_DURATION: Seconds = Seconds::whole(60);
const MIN_DEFAULT_REQUESTS: u64 = 100;
const DEFAULT_REQUESTS_PER_LANE: u64 = 10;

/// What a user asked for. The plan's models, tokenizer and limits may still be empty.
pub struct Order {
    pub plan: Plan,
    /// The run that this one repeats.
    pub earlier: Option<StoredPlan>,
    pub secrets: Secrets,
    pub scenario: Option<ScenarioFacts>,
    /// What was noticed while the plan was made.
    pub notes: Vec<String>,
    /// Traces of these formats go by their timestamps, if they have any, in at most so many lanes.
    pub timed: (&'static [TraceFormat], Option<NonZeroU32>),
    /// How long the server may take to come up.
    pub wait: Duration,
    /// No server is asked anything, so the result is not fit to run.
    pub offline: bool,
    pub out: PathBuf,
    pub overwrite: bool,
    pub progress: Progress,
}

impl Order {
    pub fn new(plan: Plan, secrets: Secrets, out: PathBuf) -> Self {
        Self {
            plan,
            earlier: None,
            secrets,
            scenario: None,
            notes: Vec::new(),
            timed: (&[], None),
            wait: Duration::ZERO,
            offline: false,
            out,
            overwrite: false,
            progress: Progress::Auto,
        }
    }
}

/// All that a measurement needs.
pub struct Ready {
    pub stored: StoredPlan,
    pub playbook: Playbook,
    pub tokenizer: Arc<Tokenizer>,
    pub endpoints: Vec<Endpoint>,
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
    plan.target.header_names = order.secrets.header_names();
    let faults = plan.faults();
    ensure!(faults.is_empty(), faults.join("\n"));
    let mut problems = Problems::default();
    problems.check(RunDirectory::check_vacant(&order.out, order.overwrite));
    problems.check(check_descriptors(&plan));

    // The dataset and the tokenizer each take seconds, so they load side by side.
    let (dataset, servers, text) = thread::scope(|scope| {
        let dataset = scope.spawn(|| load_dataset(order));
        let servers = if order.offline {
            Some(Servers::default())
        } else {
            problems.check(reach_servers(order))
        };
        if let Some(Servers { served, .. }) = &servers {
            problems.check(choose_models(&mut plan, served));
            problems.check(choose_tokenizer(&mut plan, served));
        }
        let text = (!plan.tokenizer.is_empty()).then(|| problems.check(load_text(&plan))).flatten();
        (problems.check(dataset.join().expect("loading does not panic")), servers, text)
    });
    let dataset = dataset.map(|(mut dataset, detected)| {
        if let (Dataset::Prompts(list), Some((tokenizer, _))) = (&mut dataset, &text) {
            problems.check(list.measure(tokenizer, plan.stop.requests.map(u64::from)));
        }
        detected.apply(&mut plan);
        problems.check(check_wrap(&plan, &dataset));
        dataset
    });
    if let (Some(Dataset::Synthetic(synthetic)), Some(servers)) = (&dataset, &servers) {
        problems.check(check_fit(
            synthetic.input_tokens.get() + synthetic.prefix_tokens,
            context_limit(&plan, &servers.served),
        ));
    }
    let (Some(dataset), Some(Servers { endpoints, served }), Some((tokenizer, pool)), []) =
        (dataset, servers, text, &problems.0[..])
    else {
        bail!(problems.0.join("\n"));
    };

    set_default_limit(&mut plan, &dataset);
    let salt: u64 = rand::random();
    let mut stored = StoredPlan {
        tokendyno_version: env!("CARGO_PKG_VERSION").into(),
        tokenizer_fingerprint: tokenizer.fingerprint(),
        text_fingerprint: pool.fingerprint(),
        dataset: dataset_facts(&dataset),
        salt: format!("{salt:016x}"),
        simulated: served
            .iter()
            .any(|model| model.owned_by.as_deref() == Some(tokendyno_sim::OWNER)),
        findings: [order.notes.clone(), findings(&plan, &dataset, &pool, &served)].concat(),
        scenario: order.scenario.clone(),
        plan,
    };
    if let Some(earlier) = &order.earlier {
        stored.findings.extend(changes_since(earlier, &stored));
    }
    let playbook = Playbook::for_plan(dataset, pool, &stored.plan, salt)?;
    Ok(Ready { stored, playbook, tokenizer, endpoints })
}

fn check_descriptors(plan: &Plan) -> Result<()> {
    let (limit, lanes) = (tokendyno_os::raise_file_limit()?, plan.lanes().unwrap_or(1));
    let needed = u64::from(lanes) + SPARE_DESCRIPTORS;
    ensure!(
        limit >= needed,
        "{lanes} lanes need {needed} open files, and the limit is {limit}; raise `ulimit -Hn`, or lower --concurrency"
    );
    Ok(())
}

#[derive(Default)]
struct Servers {
    endpoints: Vec<Endpoint>,
    served: Vec<ServedModel>,
}

fn reach_servers(order: &Order) -> Result<Servers> {
    let (deadline, mut servers) = (Instant::now() + order.wait, Servers::default());
    for url in order.plan.target.urls() {
        let (endpoint, served) = loop {
            let reached = reach_server(url, order);
            let is_up = |(_, served): &(_, Vec<_>)| {
                !served.is_empty() && unlisted_model(&order.plan.target.models, served).is_none()
            };
            if reached.as_ref().is_ok_and(is_up) || Instant::now() >= deadline {
                break reached?;
            }
            thread::sleep(POLL_INTERVAL);
        };
        check_listed(&order.plan.target.models, &served)?;
        servers.endpoints.push(endpoint);
        servers.served.extend(served);
    }
    Ok(servers)
}

fn reach_server(
    url: &BaseUrl,
    Order { plan, secrets, .. }: &Order,
) -> Result<(Endpoint, Vec<ServedModel>)> {
    let roots = tokendyno_http::roots_for(url.is_https(), plan.target.insecure);
    Ok((
        Endpoint::resolve(url, roots.as_deref())?,
        Server::of(url, &plan.target, secrets).models()?,
    ))
}

fn choose_models(plan: &mut Plan, served: &[ServedModel]) -> Result<()> {
    let models = &mut plan.target.models;
    if models.is_empty() {
        let first = served
            .first()
            .ok_or_else(|| anyhow!("the server lists no model; name one with --model"))?;
        models.push(first.id.clone());
    }
    Ok(())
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

/// What a file of traces decides for the plan.
#[derive(Clone, Copy, Default)]
struct Detected {
    format: Option<TraceFormat>,
    pacing: Option<Pacing>,
}

impl Detected {
    fn apply(self, plan: &mut Plan) {
        if let Workload::Traces { source: TraceSource::File { format, .. }, .. } =
            &mut plan.workload
        {
            *format = self.format;
        }
        plan.pacing = self.pacing.unwrap_or(plan.pacing);
    }
}

fn load_dataset(order: &Order) -> Result<(Dataset, Detected)> {
    let mut local =
        Plan { workload: sources::local_workload(&order.plan.workload)?, ..order.plan.clone() };
    let mut detected = Detected::default();
    if let Workload::Traces { source: TraceSource::File { path, format }, .. } = &local.workload {
        let (found, has_times) = tokendyno_workload::detect_format(path)?;
        let (format, (timed, max_lanes)) = (format.unwrap_or(found), order.timed);
        let pacing =
            (has_times && timed.contains(&format)).then_some(Pacing::Timestamps { max_lanes });
        detected = Detected { format: Some(format), pacing };
    }
    detected.apply(&mut local);
    Ok((Dataset::load(&local)?, detected))
}

fn load_text(plan: &Plan) -> Result<(Arc<Tokenizer>, TextPool)> {
    let text = match &plan.corpus {
        Some(path) => Some(tokendyno_workload::read_text(&sources::dataset_path(path, None)?)?),
        None => {
            (!plan.framing.vocabulary_text).then(|| tokendyno_workload::generated_text(plan.seed))
        }
    };
    let tokenizer = Arc::new(sources::load_tokenizer(&plan.tokenizer)?);
    ensure!(
        tokenizer.can_chat()
            || !(plan.client.count_template
                || plan.framing.template.as_ref().is_some_and(|own| own.source.is_none())),
        "this tokenizer has no chat template; give the chat model's tokenizer, or leave out the flag that applies one"
    );
    let pool = |text: &str| TextPool::new(Arc::clone(&tokenizer), text, plan.seed);
    let pool = match text {
        Some(text) => pool(&text),
        // A tiny vocabulary has too few phrases to keep prompts apart.
        None => pool(&tokendyno_workload::vocabulary_text(&tokenizer)?)
            .or_else(|_| pool(&tokendyno_workload::generated_text(plan.seed))),
    }?;
    Ok((tokenizer, pool))
}

fn check_wrap(plan: &Plan, dataset: &Dataset) -> Result<()> {
    let (Pacing::ClosedLoop { lanes }, Some(traces)) = (plan.pacing, dataset.traces()) else {
        return Ok(());
    };
    let can_wrap = plan
        .workload
        .replay()
        .is_none_or(|replay| replay.allow_wrap || replay.cache_bust != CacheBust::None);
    ensure!(
        can_wrap || lanes.get() as usize <= traces,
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
    let lanes = u64::from(plan.lanes().filter(|_| !plan.is_open_loop()).unwrap_or(1));
    let (stop, traces) = (&mut plan.stop, dataset.traces().map(|count| count as u64));
    let is_unlimited = stop.duration.is_none() && stop.requests.is_none() && stop.plays.is_none();
    match (&plan.workload, plan.pacing) {
        (Workload::Prompts(file), _) if is_unlimited || !file.may_repeat => {
            stop.requests = stop.requests.into_iter().chain(traces.and_then(NonZeroU64::new)).min();
        }
        _ if !is_unlimited => {}
        (Workload::Traces { replay, .. }, _) => {
            stop.plays = traces.and_then(|count| {
                NonZeroU64::new(if replay.selection.max_traces.is_some() {
                    count
                } else {
                    lanes.max(count)
                })
            })
        }
        (_, Pacing::Rate(_)) => stop.duration = Some(DEFAULT_DURATION),
        _ => {
            stop.requests =
                NonZeroU64::new(MIN_DEFAULT_REQUESTS.max(lanes * DEFAULT_REQUESTS_PER_LANE))
        }
    }
}

fn dataset_facts(dataset: &Dataset) -> Option<DatasetFacts> {
    dataset.outline().map(|outline| DatasetFacts {
        fingerprint: outline.fingerprint,
        traces: outline.traces,
        requests: outline.requests,
        input_tokens: outline.input_tokens,
        longest_context: dataset.longest_context(),
    })
}

fn findings(
    plan: &Plan,
    dataset: &Dataset,
    pool: &TextPool,
    served: &[ServedModel],
) -> Vec<String> {
    let mut findings = dataset.notes().to_vec();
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
    if plan.target.api.takes_messages() && plan.framing.template.is_some() {
        findings.push("The chat template is applied here and again by the server; the completions API would take it once.".into());
    }
    if plan.target.api.takes_messages() && !pool.adds_up_in_chat() {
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
    let lost_headers =
        old.target.header_names.iter().filter(|name| !new.target.header_names.contains(name));
    let changed = changes.into_iter().filter(|(_, changed)| *changed);
    changed
        .map(|(part, _)| format!("The {part} has changed since the run that this one repeats."))
        .chain(
            lost_headers.map(|name| {
                format!("The header {name} is not sent, since its value was not stored.")
            }),
        )
        .collect()
}

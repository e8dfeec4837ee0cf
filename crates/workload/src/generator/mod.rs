//! Decides what each session of a workload is.

mod content;
mod info;
mod times;

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;
use tokendyno_plan::{Api, Batch, Plan, Replay, Synthetic, TraceFormat, TraceOrder, Workload};
use tokendyno_schedule::{Graph, RequestId};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

pub use self::info::{RequestInfo, TraceInfo};
use crate::images::ImagePool;
use crate::lengths::Lengths;
use crate::log::{Session, Timing};
use crate::planting::Planting;
use crate::prompt_file::Entry;
use crate::replies::Replies;
use crate::routing::Routing;
use crate::sampler::TraceSampler;
use crate::synthetic::SyntheticSession;
use crate::text::Key;
use crate::{Dataset, Error, Framer, RequestLog, TextPool, Trace};

/// Builds any request of any session on demand. A request depends only on its id, the seed, the
/// salt and the earlier replies of its session.
pub struct RequestGenerator {
    dataset: Arc<Dataset>,
    pool: Arc<TextPool>,
    replay: Replay,
    seed: u64,
    salt: u64,
    sampler: TraceSampler,
    /// The family of text keys of each trace, so that no two traces share text.
    families: Vec<u32>,
    /// The graph of every session that is one request.
    single: Arc<Graph>,
    images: ImagePool,
    /// Only for embeddings and rerank.
    batch: Option<(Api, Batch)>,
    lengths: Lengths,
    framer: Framer,
    /// This many first sessions are generated only for the warm-up.
    warmup_sessions: u64,
    draws_models: bool,
    salts_text: bool,
    omits_salts: bool,
    timing: Timing,
    routing: Routing,
    replies: Replies,
    planting: Option<Planting>,
}

/// What one session sends.
enum SessionSpec<'a> {
    Warmup,
    Listed(&'a Entry),
    Prompt(SyntheticSession<'a>),
    Trace { trace: &'a Trace, family: u32, pass: u64 },
    Log { log: &'a RequestLog, session: &'a Session, pass: u64 },
}

impl RequestGenerator {
    /// A generator with no client-side template, routing or extra warm-up prompts. `salt` makes
    /// markers and ids differ between runs, even with the same seed.
    pub fn new(
        dataset: impl Into<Arc<Dataset>>,
        pool: impl Into<Arc<TextPool>>,
        workload: &Workload,
        seed: u64,
        salt: u64,
    ) -> Self {
        let (dataset, pool): (Arc<Dataset>, _) = (dataset.into(), pool.into());
        let mut taken = FxHashSet::default();
        let traces = dataset.corpus().into_iter().flat_map(|corpus| corpus.traces());
        let families = traces.map(|trace| {
            let mut family = xxh3_64(trace.id().as_bytes()) as u32 % Key::FAMILIES;
            while !taken.insert(family) {
                family = (family + 1) % Key::FAMILIES;
            }
            family
        });
        let replay = Replay {
            cache_bust: workload.cache_bust(),
            ..workload.replay().copied().unwrap_or_default()
        };
        let synthetic = if let Dataset::Synthetic(synthetic) = &*dataset {
            *synthetic
        } else {
            Synthetic::default()
        };
        let sampler = match dataset.traces() {
            Some(traces) => TraceSampler::new(replay.selection.order, traces, seed),
            None => TraceSampler::new(TraceOrder::Shuffle, synthetic.prefixes.get() as usize, seed),
        };
        Self {
            families: families.collect(),
            sampler,
            single: Arc::new(Graph::single()),
            images: ImagePool::default(),
            batch: None,
            lengths: Lengths::fixed(&synthetic, seed),
            framer: Framer::default(),
            warmup_sessions: 0,
            draws_models: false,
            salts_text: false,
            omits_salts: false,
            timing: Timing {
                speed: 1.0,
                longest_pause: match replay.ignore_delays {
                    true => Duration::ZERO,
                    false => replay.delay_cap.map_or(Duration::MAX, |cap| cap.get()),
                },
            },
            routing: Routing::default(),
            replies: Replies::new(true),
            planting: None,
            dataset,
            pool,
            replay,
            seed,
            salt,
        }
    }

    /// Like [`new`](Self::new), with all that the rest of the plan decides: drawn lengths, the chat
    /// template, routing and the warm-up.
    pub fn for_plan(
        dataset: Arc<Dataset>,
        pool: Arc<TextPool>,
        plan: &Plan,
        salt: u64,
    ) -> Result<Self, Error> {
        let mut generator = Self::new(dataset, pool, &plan.workload, plan.seed, salt);
        let tokenizer = generator.pool.tokenizer();
        generator.framer = Framer::new(&plan.framing, tokenizer)?;
        if let Dataset::Synthetic(synthetic) = &*generator.dataset {
            let framing = if synthetic.includes_framing {
                generator.framer.added_tokens(tokenizer)?
            } else {
                0
            };
            let (count, vocabulary) =
                (plan.stop.requests.map(u64::from), tokenizer.base_vocabulary_size() as u32);
            let count = count
                .map(|requests| requests.saturating_mul(plan.batch.size(plan.target.api).into()));
            generator.lengths = Lengths::draw(synthetic, plan.seed, count, framing, vocabulary)?;
            generator.lengths.mix = plan.length_mix.clone();
        }
        (generator.warmup_sessions, generator.draws_models) =
            (generator.dataset.extra_warmup_sessions(plan), plan.target.draws_models);
        (generator.salts_text, generator.omits_salts) = (plan.salts_text, plan.log.omits_salts);
        generator.images = ImagePool::new(&plan.images, plan.seed, salt)?;
        generator.batch = plan.target.api.is_pooling().then_some((plan.target.api, plan.batch));
        generator.timing.speed = plan.log.speed.unwrap_or(1.0);
        generator.dataset.log().into_iter().for_each(|log| log.fit(tokenizer, plan.target.api));
        generator.routing = Routing::new(&plan.target, &generator.dataset);
        generator.replies = Replies::new(plan.target.ignore_eos);
        generator.planting = Planting::of(plan, &generator.dataset, tokenizer, salt)?;
        Ok(generator)
    }

    /// A session's index among those that take from the dataset. `None` if it is generated only for
    /// the warm-up.
    pub fn number(&self, session: u64) -> Option<u64> {
        session.checked_sub(self.warmup_sessions)
    }

    /// The number of the first session that takes from the dataset. Earlier ones are generated for
    /// the warm-up.
    pub fn first_measured_session(&self) -> u64 {
        self.warmup_sessions
    }

    /// The lengths, times and rows from which requests are built.
    pub fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    /// The text from which prompts are copied, and its tokenizer.
    pub fn pool(&self) -> &TextPool {
        &self.pool
    }

    /// The session's server, as an index into the plan's URLs. A session keeps to one server, which
    /// has its cache.
    pub fn server(&self, session: u64) -> usize {
        let has_rows = matches!(*self.dataset, Dataset::Prompts(_) | Dataset::Log(_));
        self.routing.server(
            session,
            self.number(session).filter(|_| has_rows).map(|number| self.sampler.of(number)),
        )
    }

    fn is_mlperf(&self) -> bool {
        self.dataset.log().is_some_and(|log| log.format == TraceFormat::Mlperf)
    }

    /// The rows of a file that one request holds.
    fn rows_in_batch(&self) -> u64 {
        self.batch.and_then(|(_, batch)| batch.inputs).map_or(1, |inputs| inputs.get().into())
    }

    /// Whether this session's requests hold earlier replies, and so cannot be built before those
    /// end.
    pub fn includes_replies(&self, session: u64) -> bool {
        match self.spec(session) {
            SessionSpec::Warmup => false,
            SessionSpec::Listed(entry) => !entry.later.is_empty(),
            SessionSpec::Prompt(chat) => chat.settings.has_turns(),
            SessionSpec::Trace { .. } => self.replay.live_replies,
            SessionSpec::Log { log, session, .. } => session.includes_replies(log.adds_history()),
        }
    }

    /// Stores the server's reply to `request`, if later turns include it.
    pub fn on_response(&self, request: RequestId, reply: &str) {
        // A trace's warm-up reply is one token, which would stand in for a whole answer.
        let is_cut_short = request.is_warmup && self.dataset.corpus().is_some();
        if self.includes_replies(request.session) && !is_cut_short {
            self.replies.insert(request, reply);
        }
    }

    /// Frees the stored replies of a session that has ended.
    pub fn release_session(&self, session: u64) {
        self.replies.release_session(session);
    }

    fn spec(&self, session: u64) -> SessionSpec<'_> {
        let Some(session) = self.number(session) else { return SessionSpec::Warmup };
        let (index, pass) = if self.dataset.traces().is_some() {
            self.sampler.of(session * self.rows_in_batch())
        } else {
            (0, 0)
        };
        match &*self.dataset {
            Dataset::Prompts(list) => SessionSpec::Listed(&list.entries[index]),
            Dataset::Synthetic(settings) => SessionSpec::Prompt(SyntheticSession {
                settings,
                lengths: &self.lengths,
                seed: self.seed,
                number: settings.distinct.map_or(session, |count| session % u64::from(count.get())),
            }),
            Dataset::Traces(corpus) => SessionSpec::Trace {
                trace: &corpus.traces()[index],
                family: self.families[index],
                pass,
            },
            Dataset::Log(log) => SessionSpec::Log { log, session: &log.sessions[index], pass },
        }
    }

    fn hash(&self, purpose: u8, session: u64, part: u32) -> u128 {
        let input = u128::from(purpose) << 96 | u128::from(part) << 64 | u128::from(session);
        xxh3_128_with_seed(&input.to_le_bytes(), self.salt)
    }
}

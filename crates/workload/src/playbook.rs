use std::sync::Arc;

use rustc_hash::FxHashSet;
use tokendyno_plan::{Api, CacheBust, Role};
use tokendyno_schedule::{Graph, Plays, RequestId};
use uuid::Uuid;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::prompt::{Marker, Recipe};
use crate::text::Key;
use crate::{Dataset, Error, Prompt, TextPool, Trace};

/// Every request of every play, as a pure function of its number.
///
/// Plays walk the traces in order, wrapping.
pub struct Playbook {
    dataset: Dataset,
    pool: TextPool,
    cache_bust: CacheBust,
    salt: u64,
    /// Each trace's own family of keys.
    families: Vec<u32>,
    single: Arc<Graph>,
}

/// All but the text of a request.
pub struct RequestInfo<'a> {
    pub id: Uuid,
    /// One for each stream of each play.
    pub session: Uuid,
    /// The root's session, for every other stream.
    pub parent_session: Option<Uuid>,
    pub stream: u32,
    pub turn: u32,
    /// The trace's models are numbered in order of first appearance.
    pub model: u32,
    /// Without the marker.
    pub input_tokens: u32,
    pub max_tokens: u32,
    pub trace: Option<TraceInfo<'a>>,
}

pub struct TraceInfo<'a> {
    pub id: &'a str,
    pub conversation: &'a str,
    pub pass: u64,
    pub hit_blocks: u32,
    pub total_blocks: u32,
}

impl Playbook {
    /// `salt` makes markers and ids differ between runs, even with one seed.
    pub fn new(dataset: Dataset, pool: TextPool, cache_bust: CacheBust, salt: u64) -> Self {
        let mut taken = FxHashSet::default();
        let traces = dataset.corpus().into_iter().flat_map(|corpus| corpus.traces());
        let families = traces.map(|trace| {
            let mut family = xxh3_64(trace.id().as_bytes()) as u32 % Key::FAMILIES;
            while !taken.insert(family) {
                family = (family + 1) % Key::FAMILIES;
            }
            family
        });
        let families = families.collect();
        Self { dataset, pool, cache_bust, salt, families, single: Arc::new(Graph::single()) }
    }

    pub fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    pub fn pool(&self) -> &TextPool {
        &self.pool
    }

    pub fn info(&self, request: RequestId) -> RequestInfo<'_> {
        let session = |stream| self.uuid(b's', request.play, stream);
        let id = self.uuid(b'r', request.play, request.node);
        match self.script(request.play) {
            Script::Prompt { input_tokens, output_tokens } => RequestInfo {
                id,
                session: session(0),
                parent_session: None,
                stream: 0,
                turn: 0,
                model: request.play as u32,
                input_tokens,
                max_tokens: output_tokens,
                trace: None,
            },
            Script::Trace { trace, pass, .. } => {
                let turn = &trace.turns()[request.node as usize];
                RequestInfo {
                    id,
                    session: session(turn.stream),
                    parent_session: (turn.stream > 0).then(|| session(0)),
                    stream: turn.stream,
                    turn: turn.number,
                    model: turn.model,
                    input_tokens: turn.input_tokens,
                    max_tokens: turn.max_tokens,
                    trace: Some(TraceInfo {
                        id: trace.id(),
                        conversation: trace.conversation(turn.stream),
                        pass,
                        hit_blocks: turn.hit_blocks,
                        total_blocks: turn.total_blocks(),
                    }),
                }
            }
        }
    }

    /// For the completions API, the messages are joined into one text.
    pub fn prompt(&self, request: RequestId, api: Api) -> Result<Prompt, Error> {
        let recipe = match self.script(request.play) {
            Script::Prompt { input_tokens, .. } => {
                let mut recipe = Recipe::default();
                recipe.push_message(Role::User, [(Key::serial(request.play), input_tokens)]);
                recipe
            }
            Script::Trace { trace, family, .. } => trace.recipe(request.node, family),
        };
        let marker = Marker::new(self.cache_bust, self.hash(b'm', request.play, 0) as u64);
        recipe.write(&self.pool, api, marker)
    }

    fn script(&self, play: u64) -> Script<'_> {
        match &self.dataset {
            &Dataset::Synthetic { input_tokens, output_tokens } => {
                Script::Prompt { input_tokens, output_tokens }
            }
            Dataset::Traces(corpus) => {
                let count = corpus.traces().len() as u64;
                let index = (play % count) as usize;
                let (trace, family) = (&corpus.traces()[index], self.families[index]);
                Script::Trace { trace, family, pass: play / count }
            }
        }
    }

    fn hash(&self, purpose: u8, play: u64, part: u32) -> u128 {
        let input = u128::from(purpose) << 96 | u128::from(part) << 64 | u128::from(play);
        xxh3_128_with_seed(&input.to_le_bytes(), self.salt)
    }

    fn uuid(&self, purpose: u8, play: u64, part: u32) -> Uuid {
        uuid::Builder::from_random_bytes(self.hash(purpose, play, part).to_le_bytes()).into_uuid()
    }
}

enum Script<'a> {
    Prompt { input_tokens: u32, output_tokens: u32 },
    Trace { trace: &'a Trace, family: u32, pass: u64 },
}

impl Plays for Playbook {
    fn graph(&self, play: u64) -> Arc<Graph> {
        match self.script(play) {
            Script::Prompt { .. } => Arc::clone(&self.single),
            Script::Trace { trace, .. } => Arc::clone(trace.graph()),
        }
    }
}

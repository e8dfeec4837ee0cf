//! Mooncake traces: one request to a row, which a session id can join into conversations.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::{Map, Number, Value};
use tokendyno_plan::{Replay, Role, Seconds, TraceFields};
use tokendyno_schedule::{Anchor, Edge, Graph};
use xxhash_rust::xxh3::Xxh3;

use crate::documents::{Document, Documents, trace_files};
use crate::prompt::{Literal, Recipe};
use crate::text::Key;
use crate::{Error, MAX_INPUT_TOKENS};

const DEFAULT_BLOCK_SIZE: u32 = 512;
const MAX_ROWS: usize = 10_000_000;
/// Keys from here on name rows without hash ids.
const FIRST_ROW_KEY: u64 = 1 << 40;

pub struct Sessions {
    pub(crate) sessions: Vec<Session>,
    pub(crate) fingerprint: u128,
    pub(crate) notes: Vec<String>,
    block_size: u32,
}

pub(crate) struct Session {
    pub id: String,
    pub rows: Vec<Row>,
    pub graph: Arc<Graph>,
}

pub(crate) struct Row {
    pub number: u32,
    input: Input,
    pub max_tokens: Option<u32>,
    pub timestamp: Option<Duration>,
    delay: Option<Duration>,
    pub hit_blocks: u32,
    pub verbatim: Option<Box<Verbatim>>,
}

enum Input {
    /// Hash ids are numbered as they appear.
    Blocks {
        tokens: u32,
        ids: Vec<u32>,
    },
    Text(Arc<Literal>),
    /// The row brings its own messages.
    Verbatim {
        bytes: usize,
    },
}

/// Fields of a body that a row gives as they are.
pub struct Verbatim {
    pub fields: Map<String, Value>,
    /// Nothing may be added to them.
    pub is_whole: bool,
}

#[derive(Deserialize)]
#[serde(expecting = "a Mooncake row: an object")]
struct Fields {
    input_length: Option<f64>,
    text_input: Option<String>,
    messages: Option<Vec<Value>>,
    tools: Option<Value>,
    payload: Option<Map<String, Value>>,
    output_length: Option<f64>,
    hash_ids: Option<Vec<Number>>,
    timestamp: Option<f64>,
    delay: Option<f64>,
    session_id: Option<Value>,
    extra: Option<Map<String, Value>>,
}

struct Reader<'a> {
    fields: Option<&'a TraceFields>,
    block_size: u32,
    max_output: u32,
    on_schedule: bool,
    ids: FxHashMap<i128, u32>,
    rows: u32,
}

impl Sessions {
    pub fn read(
        path: &Path,
        replay: &Replay,
        on_schedule: bool,
        fields: Option<&TraceFields>,
    ) -> Result<Self, Error> {
        let block_size = replay.block_size.map_or(DEFAULT_BLOCK_SIZE, u32::from);
        let max_output = replay.max_output.map_or(u32::MAX, u32::from);
        let mut reader = Reader {
            fields,
            block_size,
            max_output,
            on_schedule,
            ids: FxHashMap::default(),
            rows: 0,
        };
        let (mut sessions, mut places) = (Vec::<Session>::new(), FxHashMap::default());
        let (mut fingerprint, single) = (Xxh3::new(), Arc::new(Graph::single()));
        for file in trace_files(path)? {
            for document in Documents::open(&file)? {
                let Document { place, json } = document?;
                fingerprint.update(json.trim_ascii());
                let (id, row) =
                    reader.row(&json).map_err(|problem| Error::Malformed { place, problem })?;
                let index = id.as_ref().map_or(sessions.len(), |id| {
                    *places.entry(id.clone()).or_insert(sessions.len())
                });
                if index == sessions.len() {
                    let id = id.unwrap_or_else(|| format!("session_{:06}", row.number));
                    sessions.push(Session {
                        id,
                        rows: Vec::with_capacity(1),
                        graph: Arc::clone(&single),
                    });
                }
                sessions[index].rows.push(row);
            }
        }
        if sessions.is_empty() {
            return Err(Error::NoTraces(path.into()));
        }
        let notes = Vec::from_iter(crate::select(
            &mut sessions,
            replay.selection,
            Session::longest_context,
        )?);
        if on_schedule {
            sessions.sort_by_key(|session| session.rows[0].timestamp);
        }
        for session in sessions.iter_mut().filter(|session| session.rows.len() > 1) {
            session.graph = Arc::new(session.chain(replay, on_schedule));
        }
        Ok(Self { sessions, fingerprint: fingerprint.digest128(), notes, block_size })
    }

    /// A turn follows the earlier ones of its session, and the server's replies to them.
    pub(crate) fn recipe(
        &self,
        session: &Session,
        node: u32,
        reply: &dyn Fn(u32) -> Option<Arc<Literal>>,
    ) -> Recipe {
        let mut recipe = Recipe::default();
        if matches!(session.rows[node as usize].input, Input::Verbatim { .. }) {
            return recipe;
        }
        for (turn, row) in (0..=node).zip(&session.rows) {
            match &row.input {
                Input::Blocks { tokens, ids } if ids.is_empty() => {
                    recipe.push_message(
                        Role::User,
                        [(Key::serial(FIRST_ROW_KEY + u64::from(row.number)), *tokens)],
                    );
                }
                Input::Blocks { tokens, ids } => {
                    let starts = (0..*tokens).step_by(self.block_size as usize);
                    let block = |(&id, start): (&u32, u32)| {
                        (Key::serial(id.into()), self.block_size.min(tokens - start))
                    };
                    recipe.push_message(Role::User, ids.iter().zip(starts).map(block));
                }
                Input::Text(text) => recipe.push_literal(Role::User, Arc::clone(text)),
                Input::Verbatim { .. } => {}
            }
            if let Some(text) = reply(turn).filter(|_| turn < node) {
                recipe.push_literal(Role::Assistant, text);
            }
        }
        recipe
    }
}

impl Session {
    pub fn longest_context(&self) -> u64 {
        let own =
            |row: &Row| u64::from(row.input_tokens()) + u64::from(row.max_tokens.unwrap_or(1));
        let with_history = self.rows.iter().filter(|row| !row.has_own_messages()).map(own).sum();
        self.rows.iter().map(own).fold(with_history, u64::max)
    }

    fn chain(&self, replay: &Replay, on_schedule: bool) -> Graph {
        let cap = replay.delay_cap.map_or(Duration::MAX, Seconds::get);
        let mut edges = Vec::new();
        for (to, row) in (1..).zip(&self.rows[1..]) {
            let since_first = row.timestamp.zip(self.rows[0].timestamp).filter(|_| on_schedule);
            edges.extend(since_first.map(|(own, first)| Edge {
                from: 0,
                to,
                anchor: Anchor::Sent,
                delay: own.saturating_sub(first),
            }));
            let delay = row
                .delay
                .filter(|_| since_first.is_none() && !replay.ignore_delays)
                .unwrap_or_default()
                .min(cap);
            edges.push(Edge { from: to - 1, to, anchor: Anchor::Ended, delay });
        }
        Graph::new(self.rows.len() as u32, edges).expect("a chain has no cycle")
    }
}

impl Row {
    /// Of this row alone. For text it is an estimate.
    pub fn input_tokens(&self) -> u32 {
        match &self.input {
            Input::Blocks { tokens, .. } => *tokens,
            Input::Text(text) => (text.bytes() / 4) as u32,
            Input::Verbatim { bytes } => (bytes / 4) as u32,
        }
    }

    pub fn total_blocks(&self) -> u32 {
        match &self.input {
            Input::Blocks { ids, .. } => ids.len() as u32,
            _ => 0,
        }
    }

    pub fn has_text(&self) -> bool {
        !matches!(self.input, Input::Blocks { .. })
    }

    pub fn has_own_messages(&self) -> bool {
        matches!(self.input, Input::Verbatim { .. })
    }
}

impl Reader<'_> {
    fn row(&mut self, json: &[u8]) -> Result<(Option<String>, Row), String> {
        let renamed = self.renamed(json);
        let json = renamed.as_deref().unwrap_or(json);
        let fields: Fields = crate::documents::parse(json)?;
        if self.rows as usize == MAX_ROWS {
            return Err(format!("there are over {MAX_ROWS} rows; give fewer"));
        }
        let id = fields.session_id.map(|id| id.as_str().map_or_else(|| id.to_string(), Into::into));
        let (timestamp, delay) =
            (self.time("timestamp", fields.timestamp)?, self.time("delay", fields.delay)?);
        if self.on_schedule && timestamp.is_none() && delay.is_none() {
            return Err("timestamp: is missing; give every row one, or play the file without a fixed schedule".into());
        }
        let (mut given, is_whole) = (fields.extra.unwrap_or_default(), fields.payload.is_some());
        given.extend(fields.tools.map(|tools| ("tools".into(), tools)));
        let (seen, own_messages) = (self.ids.len() as u32, Input::Verbatim { bytes: json.len() });
        let input = match (fields.input_length, fields.text_input, fields.messages, fields.payload)
        {
            (Some(tokens), None, None, None) => {
                self.blocks(count("input_length", tokens)?, fields.hash_ids)?
            }
            (None, Some(text), None, None) => Input::Text(Literal::new(text)),
            (None, None, Some(messages), None) => {
                given.insert("messages".into(), messages.into());
                own_messages
            }
            (None, None, None, Some(payload)) => {
                given.extend(payload);
                own_messages
            }
            _ => {
                return Err(
                    "give exactly one of input_length, text_input, messages and payload".into()
                );
            }
        };
        let hit_blocks = match &input {
            Input::Blocks { ids, .. } => ids.iter().take_while(|&&id| id < seen).count() as u32,
            _ => 0,
        };
        let output =
            fields.output_length.map(|tokens| count("output_length", tokens)).transpose()?;
        let max_tokens = output.map(|tokens| tokens.clamp(1, self.max_output));
        let verbatim = (!given.is_empty()).then(|| Box::new(Verbatim { fields: given, is_whole }));
        self.rows += 1;
        Ok((
            id,
            Row {
                number: self.rows - 1,
                input,
                max_tokens,
                timestamp,
                delay,
                hit_blocks,
                verbatim,
            },
        ))
    }

    fn renamed(&self, json: &[u8]) -> Option<Vec<u8>> {
        let names = &self.fields.filter(|own| !own.names.is_empty())?.names;
        let given: Map<_, _> = serde_json::from_slice(json).ok()?;
        let mut row = given.clone();
        row.extend(
            names.iter().map(|(ours, theirs)| {
                (ours.clone(), given.get(theirs).cloned().unwrap_or_default())
            }),
        );
        serde_json::to_vec(&row).ok()
    }

    fn time(&self, field: &str, time: Option<f64>) -> Result<Option<Duration>, String> {
        let unit = self.fields.map_or(1e-3, |own| own.seconds_per_unit);
        // The limit leaves room for times that count from 1970.
        let convert = |time: f64| match time * unit {
            seconds @ 0.0..=1e10 => Ok(Duration::from_secs_f64(seconds.abs())),
            _ => Err(format!(
                "{field}: is {time}, and must be from 0 to 1e10 s in units of {unit} s"
            )),
        };
        time.map(convert).transpose()
    }

    fn blocks(&mut self, tokens: u32, hashes: Option<Vec<Number>>) -> Result<Input, String> {
        let (hashes, size) = (hashes.unwrap_or_default(), self.block_size);
        let (given, needed) = (hashes.len(), tokens.div_ceil(size) as usize);
        if given > 0 && given != needed {
            return Err(format!(
                "hash_ids: there are {given}, and {tokens} tokens make {needed} blocks of {size}; give the trace's block size with --block-size or the command's own flag for it (Mooncake's is 512)"
            ));
        }
        let number = |hash: Number| {
            let whole = hash
                .as_f64()
                .filter(|id| id.fract() == 0.0 && id.abs() < 9e15)
                .map(|id| id as i128);
            let hash = hash
                .as_i128()
                .or(whole)
                .ok_or(format!("hash_ids: {hash} is not a whole number; correct it"))?;
            let next = self.ids.len() as u32;
            Ok(*self.ids.entry(hash).or_insert(next))
        };
        Ok(Input::Blocks {
            tokens,
            ids: hashes.into_iter().map(number).collect::<Result<_, String>>()?,
        })
    }
}

fn count(field: &str, tokens: f64) -> Result<u32, String> {
    let is_valid = tokens.fract() == 0.0 && (0.0..=MAX_INPUT_TOKENS.into()).contains(&tokens);
    is_valid.then_some(tokens as u32).ok_or(format!(
        "{field}: is {tokens}, and must be a whole number from 0 to {MAX_INPUT_TOKENS}"
    ))
}

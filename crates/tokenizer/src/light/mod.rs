//! Byte-level BPE that loads in a tenth of the time and encodes more slowly, for those who encode
//! little. The fast engine still splits the text; only its tables for merging are not built.

mod read;
mod vocabulary;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{LazyLock, Mutex, OnceLock};

use base64::Engine as _;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::vocabulary::{Spellings, Vocabulary};
use crate::config::{AddedToken, Config};
use crate::definition::{self, Definition, is_plain_byte_level_bpe};
use crate::engine::Markers;
use crate::stages::{Piece, Stages};

const MAX_KNOWN: usize = 14_000;
const MAX_KNOWN_BYTES: usize = 64;

/// The character that stands for each byte in a vocabulary.
static ALPHABET: LazyLock<[char; 256]> = LazyLock::new(|| {
    let mut spare = '\u{100}'..;
    std::array::from_fn(|byte| match byte as u8 {
        printable @ (b'!'..=b'~' | 0xa1..=0xac | 0xae..) => printable.into(),
        _ => spare.next().expect("there are enough characters"),
    })
});

pub(crate) struct Light {
    pub stages: Stages,
    pub model: Model,
    /// The ids of short pieces that were seen before.
    known: Mutex<FxHashMap<Box<str>, Box<[u32]>>>,
}

#[derive(Default)]
pub(crate) struct Model {
    pub vocabulary: Vocabulary,
    /// Each pair's rank. Without any, a pair has the rank of the token that it makes.
    merges: FxHashMap<(u32, u32), u32>,
    /// The token that each rank makes.
    merged: Vec<u32>,
    /// The id of each character of the alphabet, by its code.
    byte_ids: OnceLock<Vec<Option<u32>>>,
    /// A piece that is a token is not merged up to it.
    takes_whole: bool,
    /// The rest of the file's `model`.
    settings: Map<String, Value>,
}

impl Light {
    /// Absent for anything unusual, which the usual way of loading handles or explains.
    pub fn from_json(text: &str, config: &Config) -> Option<Self> {
        #[derive(Deserialize)]
        struct File {
            model: Model,
            #[serde(flatten)]
            rest: Definition,
        }
        let File { model, rest: mut definition } = serde_json::from_str(text).ok()?;
        let is_added = |text: &str| {
            config.added_tokens.iter().any(|token| token.content == text)
                || definition
                    .get("added_tokens")
                    .and_then(Value::as_array)
                    .is_some_and(|all| all.iter().any(|token| token["content"] == text))
        };
        let is_usual = config.named_tokens().iter().all(|named| {
            is_added(&named.token.content)
                || named.is_default && model.vocabulary.id(&named.token.content).is_none()
        });
        let has_bytes =
            ALPHABET.iter().any(|byte| model.vocabulary.id(&byte.to_string()).is_some());
        let is_plain = model.settings.get("unk_token").is_none_or(Value::is_null)
            && model.settings.get("byte_fallback").is_none_or(|enabled| *enabled != true);
        let mut settings = model.settings.clone();
        settings.extend([("vocab".into(), json!({})), ("merges".into(), json!([]))]);
        definition.insert("model".into(), settings.into());
        definition::complete(&mut definition, config)
            .ok()
            .filter(|()| is_usual && has_bytes && is_plain && !model.merges.is_empty())?;
        Self::around(&definition, model).filter(|_| is_plain_byte_level_bpe(&definition))
    }

    pub fn from_ranks(
        text: &str,
        pattern: &str,
        added: &[fastokens::AddedTokenConfig],
    ) -> Option<Self> {
        let (alphabet, mut spellings, mut bytes) = (&*ALPHABET, Spellings::default(), Vec::new());
        for (line, rank) in text.lines().filter(|line| !line.is_empty()).zip(0..) {
            let (token, _) = line
                .bytes()
                .rposition(|byte| byte == b' ')
                .map(|at| (&line[..at], &line[at + 1..]))
                .filter(|(_, written_rank)| written_rank.parse() == Ok(rank))?;
            bytes.clear();
            base64::engine::general_purpose::STANDARD.decode_vec(token, &mut bytes).ok()?;
            let start = spellings.text.len();
            spellings.text.extend(bytes.iter().map(|&byte| alphabet[usize::from(byte)]));
            spellings.assign(start, rank)?;
        }
        let vocabulary = Vocabulary::of(spellings)?;
        let model = Model { vocabulary, takes_whole: true, ..Model::default() };
        let (split, byte_level) =
            (definition::split_by(pattern), definition::byte_level(false, false));
        let added = added.iter().map(|token| AddedToken {
            id: token.id,
            content: token.content.clone(),
            special: token.special,
            ..AddedToken::default()
        });
        let definition = json!({
            "added_tokens": Vec::from_iter(added),
            "pre_tokenizer": { "type": "Sequence", "pretokenizers": [split, byte_level] },
            "decoder": byte_level,
        });
        Self::around(definition.as_object()?, model)
    }

    fn around(definition: &Definition, model: Model) -> Option<Self> {
        Some(Self { stages: Stages::of(definition)?, model, known: Mutex::default() })
    }

    pub fn encode(&self, text: &str, markers: Markers) -> Result<Vec<u32>, String> {
        // Another thread need not wait for the table.
        let (mut known, mut ids) = (self.known.try_lock().ok(), Vec::new());
        self.stages.split(text, markers, |piece| match piece {
            Piece::Added(id) => ids.push(id),
            Piece::Text(text)
                if let Some(cached_ids) = known.as_ref().and_then(|known| known.get(text)) =>
            {
                ids.extend_from_slice(cached_ids)
            }
            Piece::Text(text) => {
                let start = ids.len();
                self.model.merge(text, &mut ids);
                if let Some(known) = known
                    .as_mut()
                    .filter(|known| known.len() < MAX_KNOWN && text.len() <= MAX_KNOWN_BYTES)
                {
                    known.insert(text.into(), ids[start..].into());
                }
            }
        })?;
        Ok(ids)
    }

    pub fn token_to_id(&self, token: &str) -> Option<u32> {
        self.stages
            .added
            .as_ref()
            .and_then(|added| added.token_to_id(token))
            .or_else(|| self.model.vocabulary.id(token))
    }

    pub fn id_to_token(&self, id: u32) -> Option<&str> {
        self.stages
            .added
            .as_ref()
            .and_then(|added| added.id_to_token(id))
            .or_else(|| self.model.vocabulary.token(id))
    }
}

/// A stretch of a piece, in a list that is linked both ways.
#[derive(Clone, Copy)]
struct Symbol {
    id: u32,
    start: usize,
    before: usize,
    after: usize,
    /// Of its pair with the next one.
    rank: Option<u32>,
}

impl Model {
    fn byte_ids(&self) -> &[Option<u32>] {
        self.byte_ids.get_or_init(|| {
            let characters = '\0'..=ALPHABET.into_iter().fold('\0', char::max);
            characters.map(|byte| self.vocabulary.id(byte.encode_utf8(&mut [0; 4]))).collect()
        })
    }

    /// The pair of the lowest rank is joined, the leftmost first, until none is left.
    fn merge(&self, piece: &str, ids: &mut Vec<u32>) {
        if self.takes_whole
            && let Some(id) = self.vocabulary.id(piece)
        {
            return ids.push(id);
        }
        // As in the reference, a byte that the vocabulary lacks is dropped.
        let id_of = |byte: char| *self.byte_ids().get(byte as usize)?;
        let piece: Cow<str> = if piece.chars().all(|byte| id_of(byte).is_some()) {
            piece.into()
        } else {
            piece.chars().filter(|&byte| id_of(byte).is_some()).collect()
        };
        let bytes = piece
            .char_indices()
            .map(|(start, byte)| (start, id_of(byte).unwrap_or(0)))
            .chain([(piece.len(), 0)]);
        let mut symbols = Vec::from_iter(bytes.enumerate().map(|(index, (start, id))| Symbol {
            id,
            start,
            before: index.wrapping_sub(1),
            after: index + 1,
            rank: None,
        }));
        let end = symbols.len() - 1;
        let rank_pair = |symbols: &mut [Symbol], index: usize| {
            let left = *symbols.get(index)?;
            let right = symbols.get(left.after).filter(|_| left.after < end);
            symbols[index].rank = right.and_then(|right| match self.merges.is_empty() {
                true => self.vocabulary.id(&piece[left.start..symbols[right.after].start]),
                false => self.merges.get(&(left.id, right.id)).copied(),
            });
            Some(Reverse((symbols[index].rank?, index)))
        };
        let mut queue =
            BinaryHeap::from_iter((0..end).filter_map(|at| rank_pair(&mut symbols, at)));
        while let Some(Reverse((rank, left))) = queue.pop() {
            if symbols[left].rank != Some(rank) {
                continue;
            }
            let (right, id) =
                (symbols[left].after, *self.merged.get(rank as usize).unwrap_or(&rank));
            let after = symbols[right].after;
            symbols[right].rank = None;
            (symbols[left].id, symbols[left].after, symbols[after].before) = (id, after, left);
            let changed = [symbols[left].before, left];
            queue.extend(changed.into_iter().filter_map(|at| rank_pair(&mut symbols, at)));
        }
        ids.extend(
            std::iter::successors(Some(0), |&index| Some(symbols[index].after))
                .take_while(|&index| index < end)
                .map(|index| symbols[index].id),
        );
    }
}

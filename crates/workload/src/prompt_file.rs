//! The user's own prompts: ShareGPT conversations, or rows of `prompt` and `output_tokens`.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use tokendyno_plan::{PromptFile, PromptFormat, Role};
use tokendyno_tokenizer::Tokenizer;
use xxhash_rust::xxh3::Xxh3;

use crate::documents::{Document, Documents};
use crate::prompt::Literal;
use crate::{Error, MAX_INPUT_TOKENS, numpy};

const DEFAULT_OUTPUT_TOKENS: u32 = 256;
/// vLLM's filter for ShareGPT, without which results do not compare.
const MIN_TOKENS: u32 = 4;
const MAX_PROMPT_TOKENS: u32 = 1024;
const MAX_TOTAL_TOKENS: u32 = 2048;

pub struct PromptList {
    pub(crate) entries: Vec<Entry>,
    pub(crate) fingerprint: u128,
    pub(crate) notes: Vec<String>,
    settings: PromptFile,
}

pub(crate) struct Entry {
    /// The messages before the prompt.
    pub earlier: Vec<(Role, Arc<Literal>)>,
    pub prompt: Arc<Literal>,
    /// 0 until the list is measured.
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// A ShareGPT conversation's, whose length is the output's.
    answer: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with prompt or conversations")]
struct Fields {
    #[serde(alias = "Prompt", alias = "PROMPT")]
    prompt: Option<String>,
    #[serde(alias = "max_tokens", alias = "output_length")]
    output_tokens: Option<Value>,
    conversations: Option<Vec<Turn>>,
    messages: Option<Vec<Message>>,
    #[serde(alias = "Question", alias = "QUESTION")]
    question: Option<String>,
}

#[derive(Deserialize)]
struct Message {
    role: Role,
    content: String,
}

#[derive(Deserialize)]
struct Turn {
    value: String,
}

impl Entry {
    fn texts(&self) -> impl Iterator<Item = &str> {
        self.earlier.iter().map(|(_, text)| text).chain([&self.prompt]).map(|own| own.text())
    }
}

impl PromptList {
    pub(crate) fn has_chats(&self) -> bool {
        self.entries.iter().any(|entry| !entry.earlier.is_empty())
    }

    pub fn read(settings: &PromptFile, seed: u64) -> Result<Self, Error> {
        let (mut entries, mut fingerprint, mut short) = (Vec::new(), Xxh3::new(), 0);
        for document in Documents::open(&settings.path)? {
            let Document { place, json } = document?;
            match entry(&json, settings).map_err(|problem| Error::Malformed { place, problem })? {
                Some(entry) => {
                    entry.texts().for_each(|text| fingerprint.update(text.as_bytes()));
                    entries.push(entry);
                }
                None => short += 1,
            }
        }
        if entries.is_empty() {
            return Err(Error::NoPrompts {
                path: settings.path.clone(),
                advice: "give ShareGPT conversations, or JSON Lines with a prompt in each",
            });
        }
        if !settings.in_order {
            numpy::shuffle(&mut entries, seed);
        }
        let notes = Vec::from_iter(
            (short > 0).then(|| format!("Left out {short} conversations of fewer than two turns.")),
        );
        Ok(Self {
            entries,
            fingerprint: fingerprint.digest128(),
            notes,
            settings: settings.clone(),
        })
    }

    /// Counts tokens, and keeps the first `most` entries that pass ShareGPT's filter.
    pub fn measure(&mut self, tokenizer: &Tokenizer, most: Option<u64>) -> Result<(), Error> {
        let count =
            |text: &str| tokenizer.encode_with_special_tokens(text).map(|ids| ids.len() as u32);
        let mut dropped = 0;
        for mut entry in std::mem::take(&mut self.entries) {
            if Some(self.entries.len() as u64) == most {
                break;
            }
            entry.input_tokens = entry.texts().map(count).sum::<Result<_, _>>()?;
            if let Some(answer) = entry.answer.take() {
                let given = self.settings.output_tokens.map(u32::from);
                entry.output_tokens = given.map_or_else(|| count(&answer), Ok)?;
                if !(MIN_TOKENS..=MAX_PROMPT_TOKENS).contains(&entry.input_tokens)
                    || (given.is_none() && entry.output_tokens < MIN_TOKENS)
                    || entry.input_tokens.saturating_add(entry.output_tokens) > MAX_TOTAL_TOKENS
                {
                    dropped += 1;
                    continue;
                }
            }
            self.entries.push(entry);
        }
        if self.entries.is_empty() {
            let advice =
                "a ShareGPT prompt needs 4 to 1,024 tokens, and at most 2,048 with its reply";
            return Err(Error::NoPrompts { path: self.settings.path.clone(), advice });
        }
        self.notes.extend((dropped > 0).then(|| {
            format!(
                "Passed over {dropped} conversations that are too short or too long, as vLLM does."
            )
        }));
        let distinct = rustc_hash::FxHashSet::from_iter(
            self.entries.iter().map(|entry| Vec::from_iter(entry.texts())),
        )
        .len();
        let sent = most.filter(|_| self.settings.may_repeat).unwrap_or(self.entries.len() as u64);
        self.notes.extend((sent > distinct as u64).then(|| format!("Only {distinct} of the {sent} prompts differ, so the rest can hit the server's cache.")));
        Ok(())
    }
}

/// Absent for a conversation that has no answer.
fn entry(json: &[u8], settings: &PromptFile) -> Result<Option<Entry>, String> {
    let fields: Fields = crate::documents::parse(json)?;
    let mut earlier = fields.messages.filter(|_| fields.prompt.is_none()).unwrap_or_default();
    let last = earlier.pop_if(|last| last.role == Role::User).map(|last| last.content);
    if last.is_none() && !earlier.is_empty() {
        return Err("messages: the last is not the user's; end with one that is".into());
    }
    let earlier = earlier.into_iter().map(|own| (own.role, Literal::new(own.content))).collect();
    let given = match settings.format {
        Some(PromptFormat::Questions) => {
            Some(fields.question.ok_or("question: is missing; give each row one")?)
        }
        _ => fields.prompt.or(last),
    };
    let (prompt, answer) = match (settings.format, given, fields.conversations) {
        (None | Some(PromptFormat::Sharegpt), _, Some(turns)) => {
            let mut texts = turns.into_iter().map(|turn| turn.value);
            let Some((prompt, answer)) = texts.next().zip(texts.next()) else { return Ok(None) };
            (prompt, Some(answer))
        }
        (Some(PromptFormat::Sharegpt), _, None) => {
            return Err("conversations: is missing; give a ShareGPT file".into());
        }
        (_, Some(prompt), _) if !prompt.is_empty() => (prompt, None),
        _ => return Err("prompt: is missing or empty; give each row one".into()),
    };
    let own = fields.output_tokens.filter(|_| settings.output_tokens.is_none()).map(|given| {
        let number = given.as_f64().or_else(|| given.as_str()?.trim().parse().ok());
        let fitting = number.filter(|number| {
            number.fract() == 0.0 && (1.0..=MAX_INPUT_TOKENS.into()).contains(number)
        });
        fitting
            .map(|number| number as u32)
            .ok_or(format!("output_tokens: is {given}; write a whole number of at least 1"))
    });
    let output_tokens =
        settings.output_tokens.map(u32::from).or(own.transpose()?).unwrap_or(DEFAULT_OUTPUT_TOKENS);
    Ok(Some(Entry {
        earlier,
        prompt: Literal::new(prompt),
        input_tokens: 0,
        output_tokens,
        answer,
    }))
}

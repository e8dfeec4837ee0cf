//! Turns a recipe, which is keys and token counts, into text.

use std::ops::Range;

use tokendyno_plan::{Api, CacheBust, Role};

use crate::text::{Key, Passage, unescape};
use crate::{Error, TextPool};

/// A request's text, already escaped for JSON.
pub struct Prompt {
    escaped: Vec<u8>,
    messages: Vec<(Role, Range<usize>)>,
    tokens: u32,
}

impl Prompt {
    /// Each message's role, and its text as it goes between the quotes of a JSON string.
    pub fn escaped_messages(&self) -> impl ExactSizeIterator<Item = (Role, &[u8])> + Clone {
        self.messages.iter().map(|(role, range)| (*role, &self.escaped[range.clone()]))
    }

    pub fn messages(&self) -> impl Iterator<Item = (Role, String)> {
        self.escaped_messages().map(|(role, escaped)| (role, unescape(escaped)))
    }

    /// The exact count over all messages, the marker included.
    pub fn tokens(&self) -> u32 {
        self.tokens
    }
}

#[derive(Default)]
pub(crate) struct Recipe {
    pieces: Vec<(Key, u32)>,
    messages: Vec<(Role, Range<usize>)>,
}

impl Recipe {
    pub fn push_message(&mut self, role: Role, pieces: impl IntoIterator<Item = (Key, u32)>) {
        let start = self.pieces.len();
        self.pieces.extend(pieces);
        self.messages.push((role, start..self.pieces.len()));
    }

    pub fn write(
        &self,
        pool: &TextPool,
        api: Api,
        marker: Option<Marker>,
    ) -> Result<Prompt, Error> {
        let tokens = self.pieces.iter().map(|&(_, tokens)| tokens).sum();
        let escaped = Vec::with_capacity(pool.bytes_for(tokens));
        let mut prompt = Prompt { escaped, messages: Vec::new(), tokens: 0 };
        let marked = marker.as_ref().map(|marker| (marker, marker.message_in(&self.messages)));
        let messages_per_text = match api {
            Api::Chat => 1,
            Api::Completions => self.messages.len(),
        };
        for (text, messages) in self.messages.chunks(messages_per_text).enumerate() {
            let start = prompt.escaped.len();
            let mut passage = Passage::new(pool, &mut prompt.escaped);
            for (index, (_, pieces)) in (text * messages_per_text..).zip(messages) {
                let marker = marked.and_then(|(marker, at)| (at == index).then_some(marker));
                if let Some(marker) = marker.filter(|marker| marker.leads) {
                    passage.push_marker(&marker.text);
                }
                for &(key, tokens) in &self.pieces[pieces.clone()] {
                    passage.push(key, tokens);
                }
                if let Some(marker) = marker.filter(|marker| !marker.leads) {
                    passage.push_marker(&marker.text);
                }
            }
            prompt.tokens += passage.finish()?;
            prompt.messages.push((messages[0].0, start..prompt.escaped.len()));
        }
        Ok(prompt)
    }
}

/// A play's cache-bust marker, and where it goes.
pub(crate) struct Marker {
    text: String,
    role: Role,
    leads: bool,
}

impl Marker {
    pub fn new(cache_bust: CacheBust, hash: u64) -> Option<Self> {
        let (role, leads) = match cache_bust {
            CacheBust::None => return None,
            CacheBust::FirstTurnPrefix => (Role::User, true),
            CacheBust::FirstTurnSuffix => (Role::User, false),
            CacheBust::SystemPrefix => (Role::System, true),
            CacheBust::SystemSuffix => (Role::System, false),
        };
        let tag = format!("[rid:{:012x}]", hash >> 16);
        let text = if leads { format!("{tag}\n\n") } else { format!("\n\n{tag}") };
        Some(Self { text, role, leads })
    }

    /// The first message of the marker's role. Failing that, the first of all.
    fn message_in(&self, messages: &[(Role, Range<usize>)]) -> usize {
        messages.iter().position(|(role, _)| *role == self.role).unwrap_or(0)
    }
}

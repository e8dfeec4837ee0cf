//! The fast path for a stream's events, which mostly differ from the one before only in their text.

use std::borrow::Cow;

use tokendyno_record::ChunkKind;

/// The bytes around the text of the last event that held nothing else of interest.
#[derive(Default)]
pub(crate) struct Envelope {
    /// Up to and with the opening quote, then from the closing quote on.
    bytes: Vec<u8>,
    opening_len: usize,
    kind: Option<ChunkKind>,
}

impl Envelope {
    /// `string` is a JSON string within `event`, quotes included.
    pub fn learn(&mut self, event: &str, string: &str, kind: ChunkKind) {
        let start = string.as_ptr().addr() - event.as_ptr().addr();
        self.bytes.clear();
        self.bytes.extend_from_slice(&event.as_bytes()[..=start]);
        self.bytes.extend_from_slice(&event.as_bytes()[start + string.len() - 1..]);
        (self.opening_len, self.kind) = (start + 1, Some(kind));
    }

    /// The kind and text of `event`, if it is this envelope around one string that is not empty.
    #[inline]
    pub fn open<'a>(&self, event: &'a [u8]) -> Option<(ChunkKind, Cow<'a, str>)> {
        let kind = self.kind?;
        let (opening, closing) = self.bytes.split_at(self.opening_len);
        let inner =
            event.strip_prefix(opening)?.strip_suffix(closing).filter(|inner| !inner.is_empty())?;
        if inner.iter().all(|&byte| byte >= b' ' && byte != b'"' && byte != b'\\') {
            return Some((kind, str::from_utf8(inner).ok()?.into()));
        }
        let quoted = &event[opening.len() - 1..=opening.len() + inner.len()];
        Some((kind, serde_json::from_slice::<String>(quoted).ok()?.into()))
    }
}

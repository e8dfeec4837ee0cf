//! Text to ids and back, for Kimi's rank files and any `tokenizer.json`. No remote code is run.

mod engine;
mod folder;
mod kimi;
mod wordlist;

use std::io;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use crate::engine::Engine;
use crate::kimi::LongTextCuts;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is not a folder; give the folder that holds the model's tokenizer files", .0.display())]
    NotAFolder(PathBuf),
    #[error(
        "{} has neither tokenizer.json nor tiktoken.model; download the model's tokenizer files into it",
        .0.display()
    )]
    NoTokenizer(PathBuf),
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} is a Git LFS pointer, not the file; run `git lfs pull` in its folder", .0.display())]
    LfsPointer(PathBuf),
    #[error("{} is damaged: {cause}; download it again", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("{} cannot be reproduced exactly: {cause}", path.display())]
    Unsupported { path: PathBuf, cause: String },
    #[error("the tokenizer failed: {0}")]
    Engine(String),
}

pub struct Tokenizer {
    engine: Engine,
    long_text_cuts: Option<LongTextCuts>,
    markers: FxHashSet<u32>,
    fingerprint: u128,
}

impl Tokenizer {
    /// Loads the tokenizer in a model's folder.
    pub fn from_folder(folder: &Path) -> Result<Self, Error> {
        folder::load(folder)
    }

    /// A byte-level BPE tokenizer in which each of `words` is one token, with or without a space
    /// before it or a capital.
    pub fn from_words<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        wordlist::build(words)
    }

    fn new(engine: Engine, long_text_cuts: Option<LongTextCuts>, fingerprint: u128) -> Self {
        // Some vocabularies add runs of spaces as tokens, and those are ordinary text.
        let added = engine.added_tokens().into_iter();
        let markers = added.filter(|(_, text)| !text.trim().is_empty()).map(|(id, _)| id).collect();
        Self { engine, long_text_cuts, markers, fingerprint }
    }

    /// Markers in the text become their ids. Nothing is added, not even BOS.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        let cuts = self.long_text_cuts.as_ref().map(|cuts| cuts.find(text)).unwrap_or_default();
        if cuts.is_empty() {
            return self.engine.encode(text);
        }
        let (mut ids, mut start) = (Vec::new(), 0);
        for end in cuts.into_iter().chain([text.len()]) {
            ids.extend(self.engine.encode(&text[start..end])?);
            start = end;
        }
        Ok(ids)
    }

    pub fn count(&self, text: &str) -> Result<usize, Error> {
        Ok(self.encode(text)?.len())
    }

    /// Markers are kept, and bytes that are not UTF-8 become U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> Result<String, Error> {
        self.engine.decode(ids)
    }

    /// Whether `id` is a control token, such as `<|im_end|>`, rather than text.
    pub fn is_marker(&self, id: u32) -> bool {
        self.markers.contains(&id)
    }

    /// If the tokenizer cuts text after every so many characters, even inside a word: how many.
    pub fn window_chars(&self) -> Option<usize> {
        self.long_text_cuts.as_ref().map(|_| kimi::WINDOW_CHARS)
    }

    /// Changes whenever the files that define the tokenizer do.
    pub fn fingerprint(&self) -> String {
        format!("{:032x}", self.fingerprint)
    }
}

//! Where a file's scalars are text. YAML would make a number of `1.10`, and so name another revision.

use crate::merges::MERGE_KEY;

/// Keys that hold a name, an address or a path, in every kind of file.
const NAMES: [&str; 12] = [
    "case_name",
    "corpus",
    "dataset_path",
    "dataset_path_local",
    "model",
    "model_path",
    "name",
    "path",
    "request_id_prefix",
    "test_name",
    "tokenizer",
    "url",
];

/// What is expected at one place of a file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Expected {
    Settings,
    /// The user's own JSON for a server, whose keys mean nothing to us.
    Json,
    /// Text, or null for none.
    Name,
    /// Text, even `null`.
    Word,
    WordList,
    WordMap,
    /// A sweep's `axes`, where `[1,024]` must not pass for two numbers.
    WordLists,
    /// A sweep's `variants`.
    Dimensions,
    /// A list of words, or a map from each word to settings.
    Dimension,
}

impl Expected {
    pub fn under_key(self, key: &str) -> Self {
        match (self, key) {
            (Self::Json, _) | (_, MERGE_KEY) => self,
            (Self::WordMap, _) => Self::Word,
            (Self::WordLists, _) => Self::WordList,
            (Self::Dimensions, _) => Self::Dimension,
            (Self::Dimension, _) => Self::Settings,
            (_, "extra_body" | "kwargs" | "profiler") => Self::Json,
            (_, "args" | "command" | "models") => Self::WordList,
            (_, "env") => Self::WordMap,
            (_, "axes") => Self::WordLists,
            (_, "variants") => Self::Dimensions,
            _ if NAMES.contains(&key) => Self::Name,
            _ => Self::Settings,
        }
    }

    pub fn in_list(self) -> Self {
        match self {
            Self::WordList | Self::Dimension => Self::Word,
            Self::Json => self,
            _ => Self::Settings,
        }
    }
}

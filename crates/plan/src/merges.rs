//! YAML as PyYAML merges it: of several `<<` in one map the later wins, and of a list the earlier.

use serde_json::{Map, Value};

pub(crate) const MERGE_KEY: &str = "<<";

/// One map of `entries`, in which a repeated key replaces the earlier one.
/// Absent if a `<<` holds anything but maps.
pub(crate) fn merged(entries: Vec<(String, Value)>) -> Option<Map<String, Value>> {
    let (mut inherited, mut written) = (Map::new(), Map::new());
    for (key, value) in entries {
        if key != MERGE_KEY {
            written.insert(key, value);
            continue;
        }
        let sources = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        for source in sources.iter().rev() {
            inherited.extend(source.as_object()?.clone());
        }
    }
    inherited.extend(written);
    Some(inherited)
}

//! Files that people write, in YAML or JSON. An error has the line and, for a wrong name, the nearest right one.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::InvalidValue;
use crate::merges::Merged;

pub const FORMAT_VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;

pub struct Document {
    pub path: PathBuf,
    pub value: Value,
    text: String,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, InvalidValue> {
        Self::parse(path, &Self::text(path)?)
    }

    /// For files that PyYAML or Python reads: a repeated key replaces the earlier one, and a list may be assigned to a name.
    pub fn read_as_python_does(path: &Path) -> Result<Self, InvalidValue> {
        let text = Self::text(path)?;
        let assigned = text
            .split_once("aisbench_cases = ")
            .map(|(before, list)| "\n".repeat(before.matches('\n').count()) + list);
        Self::parse_with(
            path,
            assigned.as_ref().unwrap_or(&text),
            serde_saphyr::options! { strict_booleans: true, duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins, merge_keys: serde_saphyr::MergeKeyPolicy::AsOrdinary },
            |own: Merged| own.0,
        )
    }

    fn text(path: &Path) -> Result<String, InvalidValue> {
        let fault = |problem: String| InvalidValue(format!("{}: {problem}", path.display()));
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| fault(error.to_string()))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(fault("it is over 1 MiB, which no such file is".into()));
        }
        let text = String::from_utf8(bytes)
            .map_err(|_| fault("it is not UTF-8; save it as UTF-8".into()))?;
        Ok(text.trim_start_matches('\u{feff}').into())
    }

    /// The parser's own budgets bound nesting and the expansion of aliases.
    pub fn parse(path: &Path, text: &str) -> Result<Self, InvalidValue> {
        Self::parse_with(path, text, serde_saphyr::options! { strict_booleans: true }, |value| {
            value
        })
    }

    fn parse_with<T: DeserializeOwned>(
        path: &Path,
        text: &str,
        options: serde_saphyr::Options,
        unwrap: fn(T) -> Value,
    ) -> Result<Self, InvalidValue> {
        let value =
            serde_saphyr::from_str_with_options(text, options).map(unwrap).map_err(|error| {
                let said = error.to_string();
                InvalidValue(format!(
                    "{}: {}",
                    path.display(),
                    said.lines().next().unwrap_or_default().trim_start_matches("error: ")
                ))
            })?;
        Ok(Self { path: path.into(), value, text: text.into() })
    }

    /// Takes out `format_version`, which may be left out.
    pub fn versioned(mut self) -> Result<Self, InvalidValue> {
        match self.value.as_object_mut().and_then(|fields| fields.shift_remove("format_version")) {
            Some(version) if version != FORMAT_VERSION => Err(self.fault(
                &["format_version"],
                &format!("it is {version}, and this tokendyno reads {FORMAT_VERSION}"),
            )),
            _ => Ok(self),
        }
    }

    pub fn typed<T: DeserializeOwned>(&self) -> Result<T, InvalidValue> {
        self.typed_part(&self.value, &[])
    }

    /// `value` stands in the file under `parents`.
    pub fn typed_part<T: DeserializeOwned>(
        &self,
        value: &Value,
        parents: &[&str],
    ) -> Result<T, InvalidValue> {
        serde_path_to_error::deserialize(value).map_err(|error| {
            let said = error.inner().to_string();
            let own = error.path().iter().filter_map(|step| {
                if let Segment::Map { key } = step { Some(key.as_str()) } else { None }
            });
            let mut keys: Vec<_> = parents.iter().copied().chain(own).collect();
            // serde puts each name between backticks, the wrong one first.
            let names: Vec<_> = said.split('`').skip(1).step_by(2).collect();
            let (true, [wrong, valid @ ..]) = (said.starts_with("unknown "), &names[..]) else {
                // Within a part that has a `kind`, serde tells the value and not its key.
                let part = keys[parents.len()..]
                    .iter()
                    .fold(value, |part, key| &part[key])
                    .as_object()
                    .into_iter()
                    .flatten();
                let shown = said.split(", expected").next().unwrap_or_default().replace('`', "");
                keys.extend(
                    part.filter(|(_, own)| shown.ends_with(&format!(" {own}")))
                        .map(|(key, _)| key.as_str())
                        .next(),
                );
                let plain = [
                    ("`", ""),
                    ("a nonzero u32", "a whole number from 1"),
                    ("a nonzero u64", "a whole number from 1"),
                    ("u32", "a whole number"),
                    ("u64", "a whole number"),
                    ("f64", "a number"),
                    ("struct ", "the keys of a "),
                ];
                return self.fault(
                    &keys,
                    &plain
                        .iter()
                        .fold(said.clone(), |said, (rust, english)| said.replace(rust, english)),
                );
            };
            let is_key = said.starts_with("unknown field");
            keys.extend((is_key && keys.last() != Some(wrong)).then_some(wrong));
            let hint = nearest(wrong, valid)
                .map(|name| format!("did you mean {name}? "))
                .unwrap_or_default();
            self.fault(
                &keys,
                &format!(
                    "there is no {} {wrong:?}; {hint}Valid here: {}",
                    if is_key { "key" } else { "value" },
                    valid.join(", ")
                ),
            )
        })
    }

    /// The line is that of the last of `keys`, each found after the one before.
    pub fn fault(&self, keys: &[&str], problem: &str) -> InvalidValue {
        let mut place = 0;
        for key in keys {
            let is_key = |at: &usize| {
                let (before, after) = (&self.text[..*at], &self.text[at + key.len()..]);
                !before.ends_with(|c: char| c.is_alphanumeric() || c == '_')
                    && !before.rsplit('\n').next().unwrap_or_default().contains('#')
                    && after.trim_start_matches(['"', '\'', ' ']).starts_with(':')
            };
            place = self
                .text
                .match_indices(key)
                .map(|(at, _)| at)
                .filter(|&at| at >= place)
                .find(is_key)
                .unwrap_or(place);
        }
        let line = 1 + self.text[..place].matches('\n').count();
        let path = if keys.is_empty() { String::new() } else { format!(" ({})", keys.join(".")) };
        InvalidValue(format!("{}, line {line}{path}: {problem}", self.path.display()))
    }

    /// A path as the file means it: from its own folder, if something is there.
    pub fn locate(&self, given: &Path) -> PathBuf {
        let beside = self.path.with_file_name("").join(given);
        crate::parse::dataset_source(if beside.exists() && !given.as_os_str().is_empty() {
            &beside
        } else {
            given
        })
    }
}

pub fn nearest<'a>(wrong: &str, valid: &[&'a str]) -> Option<&'a str> {
    let likeness =
        |name: &&str| strsim::jaro_winkler(&wrong.to_lowercase().replace('-', "_"), name);
    valid
        .iter()
        .copied()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .filter(|name| likeness(name) > 0.6)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Plan;

    fn read(text: &str) -> Result<Plan, String> {
        Document::parse(Path::new("p.yaml"), text)
            .and_then(|file| file.versioned()?.typed())
            .map_err(|error| error.0)
    }

    #[test]
    fn a_wrong_name_gets_its_line_and_the_nearest_right_one() {
        for (text, said) in [
            (
                "seed: 1\n# stop: no\nstop:\n  duraton: 5",
                "line 4 (stop.duraton): there is no key \"duraton\"; did you mean duration?",
            ),
            (
                "workload:\r\n  kind: synthetic\r\n  input-tokens: 5",
                "line 3 (workload.input-tokens): there is no key \"input-tokens\"; did you mean input_tokens?",
            ),
            (
                "\npacing: {kind: closedloop}",
                "line 2 (pacing.kind): there is no value \"closedloop\"; did you mean closed_loop?",
            ),
            ("pacing: {kind: rate, per_second: 1, burst: 2}", "did you mean burstiness?"),
            (
                "workload:\n kind: synthetic\n turns: 0",
                "line 3 (workload.turns): invalid value: integer 0, expected a whole number from 1",
            ),
            ("format_version: 2", "this tokendyno reads 1"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.contains(said), "{error}");
        }
    }

    #[test]
    fn what_is_left_out_has_its_default() {
        let plan = read("seed: 3\nstop: {duration: 2m}").unwrap();
        let stop = crate::Stop { duration: Some(crate::Seconds::whole(120)), ..Default::default() };
        assert_eq!(plan, Plan { seed: 3, stop, ..Plan::default() });
    }

    #[test]
    fn aliases_and_nesting_cannot_run_away() {
        let levels =
            (1..30).map(|level| format!("k{level}: &k{level} [*k{0}, *k{0}, *k{0}]\n", level - 1));
        for text in [format!("k0: &k0 [1]\n{}", levels.collect::<String>()), "[".repeat(100_000)] {
            assert!(Document::parse(Path::new("p.yaml"), &text).is_err());
        }
    }
}

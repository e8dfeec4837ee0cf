//! Tells a folder's layout, and reads its files.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::Xxh3;

use crate::engine::Engine;
use crate::{Error, Tokenizer, kimi};

/// What we use of `tokenizer_config.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    tokenizer_class: Option<String>,
    auto_map: Value,
    added_tokens_decoder: Option<BTreeMap<u32, AddedToken>>,
}

#[derive(Deserialize)]
struct AddedToken {
    content: String,
    #[serde(flatten)]
    flags: Map<String, Value>,
}

impl Config {
    fn is_kimi(&self) -> bool {
        self.tokenizer_class.as_deref() == Some("TikTokenTokenizer")
            && self.auto_map.to_string().contains("tokenization_kimi.")
    }

    fn added_tokens(&self) -> impl Iterator<Item = (&u32, &AddedToken)> {
        self.added_tokens_decoder.iter().flatten()
    }
}

pub(crate) fn load(folder: &Path) -> Result<Tokenizer, Error> {
    if !folder.is_dir() {
        return Err(Error::NotAFolder(folder.into()));
    }
    let existing = |name: &str| Some(folder.join(name)).filter(|path| path.exists());
    let mut fingerprint = Xxh3::new();
    let config: Config = match existing("tokenizer_config.json") {
        Some(path) => parse_json(&path, &read(&path, &mut fingerprint)?)?,
        None => Config::default(),
    };
    let definition = existing("tokenizer.json").or_else(|| existing("tokenizer.json.gz"));
    match (existing("tiktoken.model"), definition) {
        // A tokenizer.json beside Kimi's ranks is a conversion, and those are known to be wrong.
        (Some(path), _) if config.is_kimi() => {
            let ranks = read(&path, &mut fingerprint)?;
            let names = config.added_tokens().map(|(&id, token)| (id, token.content.clone()));
            let (engine, cuts) = kimi::build(&ranks, names.collect())
                .map_err(|cause| Error::Damaged { path, cause })?;
            Ok(Tokenizer::new(engine, Some(cuts), fingerprint.digest128()))
        }
        (None, _) if config.is_kimi() => Err(Error::Unsupported {
            path: folder.into(),
            cause: "Kimi's tokenizer needs its tiktoken.model; download that file too".into(),
        }),
        (_, Some(path)) => {
            let mut definition = parse_json(&path, &read(&path, &mut fingerprint)?)?;
            complete(&mut definition, &config);
            let engine = Engine::from_json(Value::Object(definition))
                .map_err(|cause| Error::Unsupported { path, cause })?;
            Ok(Tokenizer::new(engine, None, fingerprint.digest128()))
        }
        (Some(path), None) => Err(Error::Unsupported {
            path,
            cause: "a rank file does not say how to split text, and no tokenizer_config.json \
                    beside it names Kimi's class; add that file, or the model's tokenizer.json"
                .into(),
        }),
        (None, None) => Err(Error::NoTokenizer(folder.into())),
    }
}

/// Adds the tokens that only the config lists, and removes settings meant for training.
fn complete(definition: &mut Map<String, Value>, config: &Config) {
    definition.insert("truncation".into(), Value::Null);
    definition.insert("padding".into(), Value::Null);
    let Value::Array(added) = definition.entry("added_tokens").or_insert(json!([])) else {
        return;
    };
    let listed: Vec<_> = added.iter().filter_map(|token| token["id"].as_u64()).collect();
    for (&id, token) in config.added_tokens().filter(|(id, _)| !listed.contains(&(**id).into())) {
        let mut entry = json!({ "id": id, "content": token.content });
        for flag in ["single_word", "lstrip", "rstrip", "normalized", "special"] {
            entry[flag] = token.flags.get(flag).cloned().unwrap_or(false.into());
        }
        added.push(entry);
    }
}

fn read(path: &Path, fingerprint: &mut Xxh3) -> Result<String, Error> {
    let damaged = |cause: String| Error::Damaged { path: path.into(), cause };
    let mut bytes = fs::read(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(Error::LfsPointer(path.into()));
    }
    if path.extension().is_some_and(|extension| extension == "gz") {
        let packed = std::mem::take(&mut bytes);
        let unpacked = flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes);
        unpacked.map_err(|error| damaged(error.to_string()))?;
    }
    fingerprint.update(&bytes);
    let mut text = String::from_utf8(bytes).map_err(|_| damaged("it is not UTF-8".into()))?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

fn parse_json<T: serde::de::DeserializeOwned>(path: &Path, text: &str) -> Result<T, Error> {
    serde_json::from_str(text)
        .map_err(|error| Error::Damaged { path: path.into(), cause: error.to_string() })
}

//! Tells a folder's layout, and builds its tokenizer.

use std::path::Path;

use crate::chat::ChatFormat;
use crate::config::Config;
use crate::definition::{self, Definition};
use crate::engine::Engine;
use crate::files::Files;
use crate::kimi::{self, LongTextCuts};
use crate::light::Light;
use crate::special::SpecialTokens;
use crate::{Error, Hints, OnDemand, Tokenizer};

pub(crate) const RANKS: &str = "tiktoken.model";
pub(crate) const DEFINITION: &str = "tokenizer.json";
pub(crate) const VOCABULARY: &str = "vocab.json";
pub(crate) const MERGES: &str = "merges.txt";

pub(crate) fn load(folder: &Path, is_light: bool) -> Result<Tokenizer, Error> {
    if !folder.is_dir() {
        return Err(Error::NotAFolder(folder.into()));
    }
    let mut files = Files::new(folder);
    let mut config = Config::read(&mut files)?;
    let (engine, cuts) = load_engine(&mut files, &mut config, is_light)?;
    let special = SpecialTokens::new(&engine, &config)?;
    let chat = ChatFormat::read(&mut files, &config, &engine)?;
    let hints = Hints::new(&config, &engine);
    let full = matches!(engine, Engine::Light(_)).then(|| OnDemand::new(folder));
    let plain = Tokenizer::new(engine, files.fingerprint());
    Ok(Tokenizer { long_text_cuts: cuts, special, chat, hints, full, ..plain })
}

fn load_engine(
    files: &mut Files,
    config: &mut Config,
    is_light: bool,
) -> Result<(Engine, Option<LongTextCuts>), Error> {
    let folder = files.folder;
    let unsupported = |name: &str, cause: &str| Error::Unsupported {
        path: folder.join(name),
        cause: cause.into(),
    };
    // A tokenizer.json beside Kimi's ranks is a conversion, and those are known to be wrong.
    if config.is_kimi() {
        let cause = "Kimi's tokenizer needs its tiktoken.model; download that file too";
        let ranks = files.read(RANKS)?.ok_or_else(|| unsupported("", cause))?;
        return kimi::build(&ranks, config, is_light).map(|(engine, cuts)| (engine, Some(cuts)));
    }
    let build = |name: &str, config: &Config, read: &dyn Fn() -> Result<Definition, Error>| {
        let complete = || {
            let mut definition = read()?;
            definition::complete(&mut definition, config)
                .map_err(|cause| unsupported(name, &cause))?;
            Ok(definition)
        };
        let engine = match Engine::fast(complete()?) {
            Ok(engine) => engine,
            Err(unused) => Engine::general(unused.map_or_else(complete, Ok::<_, Error>)?)
                .map_err(|cause| unsupported(name, &cause))?,
        };
        Ok((engine, None))
    };
    for name in [DEFINITION, "tokenizer.json.gz"] {
        if let Some(file) = files.read(name)? {
            if let Some(light) = is_light.then(|| Light::from_json(&file.text, config)).flatten() {
                return Ok((Engine::Light(light.into()), None));
            }
            return build(name, config, &|| file.json());
        }
    }
    if let Some(vocabulary) = files.read(VOCABULARY)? {
        let cause = "it needs its merges.txt; download that file too";
        let merges = files.read(MERGES)?.ok_or_else(|| unsupported(VOCABULARY, cause))?;
        config.read_old_added_tokens(files)?;
        return build(VOCABULARY, config, &|| {
            definition::from_merges(&vocabulary, &merges, config)
        });
    }
    if files.has(RANKS) {
        let cause = "a rank file does not say how to split text, and no tokenizer_config.json \
                     beside it names Kimi's class; add that file, or the model's tokenizer.json";
        return Err(unsupported(RANKS, cause));
    }
    let others =
        ["tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "tekken.json", "vocab.txt"];
    Err(match others.into_iter().find(|name| files.has(name)) {
        Some(name) => unsupported(
            name,
            "we do not read this format; add the model's tokenizer.json, which transformers' save_pretrained writes",
        ),
        None => Error::NoTokenizer(folder.into()),
    })
}

use serde_json::Value;

use crate::Error;

/// What turns text into ids. Both kinds are exact; a tokenizer's own files decide which it gets.
pub(crate) enum Engine {
    /// Byte-level BPE, which every current LLM family uses.
    Fast(Box<fastokens::Tokenizer>),
    /// The library that defines `tokenizer.json`, for everything else.
    General(Box<tokenizers::Tokenizer>),
}

impl Engine {
    pub fn from_ranks(
        ranks: &[(Vec<u8>, u32)],
        config: fastokens::TiktokenConfig,
    ) -> Result<Self, String> {
        let engine = fastokens::Tokenizer::from_tiktoken_ranks(ranks, config);
        Ok(Self::Fast(Box::new(engine.map_err(|error| error.to_string())?)))
    }

    pub fn from_json(definition: Value) -> Result<Self, String> {
        if is_plain_byte_level_bpe(&definition) {
            let engine = fastokens::Tokenizer::from_json(definition);
            return Ok(Self::Fast(Box::new(engine.map_err(|error| error.to_string())?)));
        }
        let engine = tokenizers::Tokenizer::from_bytes(definition.to_string());
        let engine = engine.map_err(|error| error.to_string())?;
        // This engine numbers added tokens itself, whatever the file says.
        for token in definition["added_tokens"].as_array().into_iter().flatten() {
            let id = token["content"].as_str().and_then(|text| engine.token_to_id(text));
            if id.map(u64::from) != token["id"].as_u64() {
                let (text, id) = (&token["content"], &token["id"]);
                return Err(format!("the added token {text} cannot be given its id, {id}"));
            }
        }
        Ok(Self::General(Box::new(engine)))
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        match self {
            Self::Fast(engine) => engine.encode_with_special_tokens(text, false).map_err(failed),
            Self::General(engine) => {
                Ok(engine.encode_fast(text, false).map_err(failed)?.get_ids().to_vec())
            }
        }
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String, Error> {
        match self {
            Self::Fast(engine) => engine.decode(ids, false).map_err(failed),
            Self::General(engine) => engine.decode(ids, false).map_err(failed),
        }
    }

    pub fn added_tokens(&self) -> Vec<(u32, String)> {
        match self {
            Self::Fast(engine) => {
                let tokens = engine.added_token_configs().iter();
                tokens.map(|token| (token.id, token.content.clone())).collect()
            }
            Self::General(engine) => {
                let tokens = engine.get_added_tokens_decoder().into_iter();
                tokens.map(|(id, token)| (id, token.content)).collect()
            }
        }
    }
}

fn failed(error: impl ToString) -> Error {
    Error::Engine(error.to_string())
}

/// Whether every stage is one that the fast engine is known to match the reference on.
fn is_plain_byte_level_bpe(definition: &Value) -> bool {
    let stages = |part: &str, list: &str| -> Vec<&str> {
        let part = &definition[part];
        let stages = part[list].as_array().map_or(std::slice::from_ref(part), Vec::as_slice);
        stages.iter().filter_map(|stage| stage["type"].as_str()).collect()
    };
    let only = |stages: &[&str], known: &[&str]| stages.iter().all(|stage| known.contains(stage));
    let splits = stages("pre_tokenizer", "pretokenizers");
    let post_processors = stages("post_processor", "processors");
    definition["model"]["merges"].is_array()
        && definition["model"]["type"].as_str().is_none_or(|model| model == "BPE")
        && only(&stages("normalizer", "normalizers"), &["NFC"])
        && splits.last() == Some(&"ByteLevel")
        && only(&splits, &["Split", "Digits", "ByteLevel"])
        && only(&post_processors, &["ByteLevel", "TemplateProcessing"])
        && stages("decoder", "decoders") == ["ByteLevel"]
}

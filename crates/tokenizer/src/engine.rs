use fastokens::json_structs::AddedTokenConfig;
use serde_json::Value;

use crate::Error;
use crate::definition::{Definition, is_plain_byte_level_bpe};

/// What turns text into ids. All kinds are exact.
pub(crate) enum Engine {
    /// Byte-level BPE, which every current LLM family uses.
    Fast(Box<fastokens::Tokenizer>),
    /// The library that defines `tokenizer.json`, for everything else.
    General(Box<tokenizers::Tokenizer>),
    Light(Box<crate::light::Light>),
}

/// What becomes of text that spells a marker.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Markers {
    AsIds,
    AsText,
}

impl Engine {
    pub fn from_ranks(
        ranks: &[(Vec<u8>, u32)],
        pattern: &str,
        added: &[AddedTokenConfig],
    ) -> Result<Self, String> {
        let engine =
            fastokens::Tokenizer::from_tiktoken_ranks_with_added_tokens(ranks, pattern, added);
        Ok(Self::Fast(Box::new(engine.map_err(|error| error.to_string())?)))
    }

    /// Fails for what the fast engine does not cover, and gives the definition back if it can.
    pub fn fast(definition: Definition) -> Result<Self, Option<Definition>> {
        if !is_plain_byte_level_bpe(&definition) {
            return Err(Some(definition));
        }
        let engine = fastokens::Tokenizer::from_json(definition.into());
        Ok(Self::Fast(Box::new(engine.map_err(|_| None)?)))
    }

    pub fn general(definition: Definition) -> Result<Self, String> {
        let definition = Value::Object(definition);
        // The library panics on some files that it cannot use.
        let engine = std::panic::catch_unwind(|| {
            serde_json::from_str::<tokenizers::Tokenizer>(&definition.to_string())
        });
        let engine = engine.map_err(|_| "its parts do not fit together")?;
        let engine = engine.map_err(|error| {
            // The position is in our completed copy, so it would mislead about the user's file.
            let position = format!(" at line {} column {}", error.line(), error.column());
            error.to_string().trim_end_matches(&position).to_owned()
        })?;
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

    pub fn encode(&self, text: &str, markers: Markers) -> Result<Vec<u32>, Error> {
        match self {
            Self::Light(engine) => engine.encode(text, markers).map_err(failed),
            Self::Fast(engine) if markers == Markers::AsText => {
                engine.encode_ordinary(text).map_err(failed)
            }
            Self::General(_) if markers == Markers::AsText => {
                Err(failed("only byte-level BPE can read markers as text"))
            }
            Self::Fast(engine) => engine.encode_with_special_tokens(text, false).map_err(failed),
            Self::General(engine) => {
                Ok(engine.encode_fast(text, false).map_err(failed)?.get_ids().to_vec())
            }
        }
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String, Error> {
        match self {
            Self::Light(engine) => self.decode_tokens(
                ids.iter().filter_map(|&id| engine.id_to_token(id)).map(Into::into).collect(),
            ),
            Self::Fast(engine) => engine.decode(ids, false).map_err(failed),
            Self::General(engine) => engine.decode(ids, false).map_err(failed),
        }
    }

    pub fn decode_tokens(&self, tokens: Vec<String>) -> Result<String, Error> {
        match self {
            Self::Light(engine) => engine.stages.decoder.decode(tokens).map_err(failed),
            Self::Fast(engine) => engine.decode_tokens(tokens).map_err(failed),
            Self::General(engine) => match engine.get_decoder() {
                Some(decoder) => tokenizers::Decoder::decode(decoder, tokens).map_err(failed),
                None => Ok(tokens.join(" ")),
            },
        }
    }

    pub fn token_to_id(&self, token: &str) -> Option<u32> {
        match self {
            Self::Fast(engine) => engine.token_to_id(token),
            Self::Light(engine) => engine.token_to_id(token),
            Self::General(engine) => engine.token_to_id(token),
        }
    }

    pub fn id_to_token(&self, id: u32) -> Option<String> {
        match self {
            Self::Fast(engine) => engine.id_to_token(id).map(Into::into),
            Self::Light(engine) => engine.id_to_token(id).map(Into::into),
            Self::General(engine) => engine.id_to_token(id),
        }
    }

    /// The number of tokens without the added ones, and with them.
    pub fn sizes(&self) -> (usize, usize) {
        match self {
            Self::Light(engine) => {
                let (base, added) = (&engine.model.vocabulary, engine.stages.added_tokens());
                let beyond = added.iter().filter(|token| base.id(&token.content).is_none());
                (base.len(), base.len() + beyond.count())
            }
            Self::Fast(engine) => (engine.model().vocab_size(), engine.vocab_size()),
            Self::General(engine) => (engine.get_vocab_size(false), engine.get_vocab_size(true)),
        }
    }

    /// Each one's id and text, and whether it is special.
    pub fn added_tokens(&self) -> Vec<(u32, String, bool)> {
        let of = |tokens: &[AddedTokenConfig]| {
            tokens.iter().map(|token| (token.id, token.content.clone(), token.special)).collect()
        };
        match self {
            Self::Fast(engine) => of(engine.added_token_configs()),
            Self::Light(engine) => of(engine.stages.added_tokens()),
            Self::General(engine) => {
                let tokens = engine.get_added_tokens_decoder().into_iter();
                tokens.map(|(id, token)| (id, token.content, token.special)).collect()
            }
        }
    }

    /// What the post-processor puts before and after a text.
    pub fn affixes(&self) -> Result<(Vec<u32>, Vec<u32>), Error> {
        const TEXT: u32 = u32::MAX;

        let ids = match self {
            Self::Fast(engine) => engine.post_process(vec![TEXT], true),
            Self::Light(engine) => engine
                .stages
                .post_processor
                .as_ref()
                .map_or(vec![TEXT], |processor| processor.post_process_single(vec![TEXT], true)),
            Self::General(engine) => {
                let token = tokenizers::Token::new(TEXT, "a".into(), (0, 1));
                let text = tokenizers::Encoding::from_tokens(vec![token], 0);
                engine.post_process(text, None, true).map_err(failed)?.get_ids().to_vec()
            }
        };
        match ids.split(|&id| id == TEXT).collect::<Vec<_>>()[..] {
            [prefix, suffix] => Ok((prefix.into(), suffix.into())),
            _ => Err(failed("its post-processor does not keep the text exactly once")),
        }
    }
}

fn failed(error: impl ToString) -> Error {
    Error::Engine(error.to_string())
}

//! Tokenizers that share no code with our fast path.

use std::fs::File;
use std::io;

use base64::Engine;
use tiktoken_rs::CoreBPE;

use crate::support::text;
use crate::tokenizer_folder;

const KIMI_PATTERN: [&str; 8] = [
    r"[\p{Han}]+",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"\p{N}{1,3}",
    r" ?[^\s\p{L}\p{N}]+[\r\n]*",
    r"\s*[\r\n]+",
    r"\s+(?!\S)",
    r"\s+",
];
const KIMI_WINDOW_CHARS: usize = 400_000;

pub enum Oracle {
    Tiktoken(Box<CoreBPE>),
    HuggingFace(Box<::tokenizers::Tokenizer>),
}

impl Oracle {
    pub fn of(family: &str) -> Self {
        let folder = tokenizer_folder(family);
        if family.starts_with("kimi") {
            let ranks = text(&folder.join("tiktoken.model"));
            let ranks =
                ranks.lines().map(|line| line.split_once(' ').unwrap()).map(|(token, rank)| {
                    (
                        base64::engine::general_purpose::STANDARD.decode(token).unwrap(),
                        rank.parse().unwrap(),
                    )
                });
            let config = crate::support::json(&folder.join("tokenizer_config.json"));
            let markers =
                config["added_tokens_decoder"].as_object().unwrap().iter().map(|(id, token)| {
                    (token["content"].as_str().unwrap().into(), id.parse().unwrap())
                });
            let engine = CoreBPE::new(ranks.collect(), markers.collect(), &KIMI_PATTERN.join("|"));
            return Self::Tiktoken(Box::new(engine.unwrap()));
        }
        let json = match File::open(folder.join("tokenizer.json.gz")) {
            Ok(packed) => io::read_to_string(flate2::read::GzDecoder::new(packed)).unwrap(),
            Err(_) => text(&folder.join("tokenizer.json")),
        };
        Self::HuggingFace(Box::new(json.parse().unwrap()))
    }

    /// For text without Kimi's cuts inside very long words.
    pub fn encode(&self, text: &str) -> Vec<u32> {
        match self {
            Self::Tiktoken(engine) => {
                let characters: Vec<char> = text.chars().collect();
                let windows = characters.chunks(KIMI_WINDOW_CHARS).map(String::from_iter);
                windows.flat_map(|window| engine.encode_with_special_tokens(&window)).collect()
            }
            Self::HuggingFace(engine) => engine.encode_fast(text, false).unwrap().get_ids().into(),
        }
    }
}

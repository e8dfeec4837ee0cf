//! A tiny model: each byte is its own id, `ab` is 256, and BOS and two markers follow.

use std::fs;

use serde_json::{Map, json};
use tempfile::TempDir;

pub const BOS: u32 = 257;

pub fn file(name: &str) -> Option<String> {
    match name {
        "tokenizer.json" => Some(definition()),
        "tokenizer_config.json" => Some(config()),
        "chat_template.jinja" => Some(TEMPLATE.into()),
        _ => None,
    }
}

pub fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    for name in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"] {
        fs::write(folder.path().join(name), file(name).unwrap()).unwrap();
    }
    folder
}

const TEMPLATE: &str = "{{ bos_token }}{% for message in messages %}<u>{{ message.content }}{% endfor %}\
    {% if add_generation_prompt %}<a>{% endif %}";

fn config() -> String {
    let added = json!({
        "257": { "content": "<s>", "special": true }, "258": { "content": "<u>" }, "259": { "content": "<a>" },
    });
    json!({ "tokenizer_class": "LlamaTokenizerFast", "bos_token": "<s>", "added_tokens_decoder": added }).to_string()
}

fn definition() -> String {
    let mut stand_ins = '\u{100}'..;
    let mut spell = |byte: u8| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => char::from(byte),
        _ => stand_ins.next().unwrap(),
    };
    let mut vocabulary: Map<_, _> =
        (0..=255).map(|byte| (spell(byte).into(), byte.into())).collect();
    vocabulary.insert("ab".into(), 256.into());
    let byte_level = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true });
    let model = json!({ "type": "BPE", "vocab": vocabulary, "merges": ["a b"] });
    json!({ "pre_tokenizer": byte_level, "decoder": byte_level, "model": model }).to_string()
}

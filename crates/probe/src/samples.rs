//! What a server is asked to tokenize. Each sample shows another kind of fault.

use serde_json::json;
use tokendyno_tokenizer::{Chat, Tokenizer};

const MAX_MARKERS: usize = 1024;

/// Contractions, digits, marks and runs of whitespace are where split patterns differ.
pub(crate) const MIXED_SCRIPTS: &str = "I'm sure they'LL say we've 1234567 of O'Neil's don'ts.\n\n\
    首词元延迟是指俱乐部收到第一个词的时间。 こんにちは、世界。 안녕하세요 Привет, мир! مرحبا بالعالم \
    नमस्ते दुनिया, क्या हाल है? สวัสดีครับทุกคน cafe\u{301} café 👩‍💻\r\n\
    fn parseHTTPHeader(x: &[u8]) -> f64 {\n\t\treturn 3.14159e-10;   // a/b/c\n}";

/// The markers among words. Reserved slots come last, and are left out if there are too many.
pub(crate) fn markers(tokenizer: &Tokenizer) -> Option<String> {
    let mut markers = tokenizer.added_tokens();
    markers.retain(|(id, _)| tokenizer.is_marker(*id));
    markers.sort_by_key(|(_, text)| {
        ["reserved", "place", "unused"].iter().any(|word| text.contains(word))
    });
    let text: String =
        markers.iter().take(MAX_MARKERS).map(|(_, text)| format!("a{text}")).collect();
    Some(text).filter(|text| !text.is_empty())
}

pub(crate) fn chat(text: &str) -> Chat {
    Chat::to_answer(vec![json!({ "role": "user", "content": text })])
}

pub(crate) fn chat_with_tools() -> Chat {
    let city = json!({ "type": "string", "description": "Such as 北京 or <Zürich>" });
    let parameters =
        json!({ "type": "object", "properties": { "city": city }, "required": ["city"] });
    let function = json!({
        "name": "get_weather",
        "description": "Look up the weather.",
        "parameters": parameters,
    });
    let messages = vec![
        json!({ "role": "system", "content": "Use the tools." }),
        json!({ "role": "user", "content": "Will it rain in Oslo?" }),
    ];
    Chat {
        tools: Some(vec![json!({ "type": "function", "function": function })]),
        ..Chat::to_answer(messages)
    }
}

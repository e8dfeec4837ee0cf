//! Reads a request's JSON, and tokenizes its prompt.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;
use tokendyno_tokenizer::Tokenizer;

#[derive(Deserialize)]
struct Fields<'a> {
    model: Option<String>,
    #[serde(borrow)]
    messages: Option<Vec<Message<'a>>>,
    prompt: Option<Value>,
    tools: Option<Value>,
    max_tokens: Option<u32>,
    max_completion_tokens: Option<u32>,
    min_tokens: Option<u32>,
    ignore_eos: Option<bool>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    role: Cow<'a, str>,
    #[serde(default)]
    content: Value,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(crate) struct StreamOptions {
    pub include_usage: bool,
    pub continuous_usage_stats: bool,
}

/// A request to generate or to tokenize.
pub(crate) struct Request {
    pub model: Option<String>,
    pub is_chat: bool,
    pub ids: Vec<u32>,
    pub max_tokens: Option<u32>,
    /// The reply does not end by itself before this many tokens.
    pub min_tokens: u32,
    /// Absent if it is not streamed.
    pub stream: Option<StreamOptions>,
}

impl Request {
    pub fn parse(body: &[u8], tokenizer: &Tokenizer) -> Result<Self, String> {
        let fields: Fields = serde_json::from_slice(body).map_err(|error| error.to_string())?;
        let encode = |text: &str| tokenizer.encode(text).map_err(|error| error.to_string());
        let ids = match (&fields.messages, fields.prompt) {
            (Some(messages), _) => encode_chat(messages, fields.tools.as_ref(), encode)?,
            (None, Some(Value::String(text))) => encode(&text)?,
            (None, Some(ids)) => serde_json::from_value(ids)
                .map_err(|_| "prompt must be one text, or one list of token ids")?,
            (None, None) => return Err("the request has neither messages nor prompt".into()),
        };
        let ignores_eos = fields.ignore_eos.unwrap_or(false);
        Ok(Self {
            model: fields.model,
            is_chat: fields.messages.is_some(),
            ids,
            max_tokens: fields.max_completion_tokens.or(fields.max_tokens),
            min_tokens: if ignores_eos { u32::MAX } else { fields.min_tokens.unwrap_or(0) },
            stream: fields
                .stream
                .unwrap_or(false)
                .then(|| fields.stream_options.unwrap_or_default()),
        })
    }
}

/// The chat format: for each message its role, a newline, its trimmed text and a newline, each
/// encoded apart, as a real template's markers would keep them. Then the assistant's role.
fn encode_chat(
    messages: &[Message],
    tools: Option<&Value>,
    encode: impl Fn(&str) -> Result<Vec<u32>, String>,
) -> Result<Vec<u32>, String> {
    let newline = encode("\n")?;
    let mut ids = tools.map(|tools| encode(&tools.to_string())).transpose()?.unwrap_or_default();
    for message in messages {
        ids.extend(encode(&message.role)?);
        ids.extend(&newline);
        let parts = message
            .content
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|part| part["text"].as_str());
        for text in message.content.as_str().into_iter().chain(parts) {
            ids.extend(encode(text.trim())?);
        }
        ids.extend(&newline);
    }
    ids.extend(encode("assistant")?);
    ids.extend(newline);
    Ok(ids)
}

//! The JSON of OpenAI's chat and completions APIs. Null means absent; unknown keys are ignored.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use tokendyno_record::{ChunkKind, Usage};

/// A streamed chunk or a whole reply, of either API.
#[derive(Deserialize)]
pub(crate) struct Payload<'a> {
    #[serde(borrow)]
    pub choices: Option<Vec<Choice<'a>>>,
    usage: Option<UsageFields>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    #[serde(borrow)]
    object: Option<Cow<'a, str>>,
    #[serde(borrow, rename = "type")]
    kind: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub(crate) struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Message<'a>>,
    #[serde(borrow)]
    message: Option<Message<'a>>,
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    pub finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    refusal: Option<&'a RawValue>,
    #[serde(borrow)]
    reasoning: Option<&'a RawValue>,
    #[serde(borrow)]
    reasoning_content: Option<&'a RawValue>,
    #[serde(borrow)]
    tool_calls: Option<Vec<ToolCall<'a>>>,
}

#[derive(Deserialize)]
struct ToolCall<'a> {
    #[serde(borrow)]
    function: Option<Function<'a>>,
}

#[derive(Deserialize)]
struct Function<'a> {
    #[serde(borrow)]
    name: Option<&'a RawValue>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct UsageFields {
    prompt_tokens: Option<u32>,
    completion_tokens: Option<u32>,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
    /// SGLang's spelling.
    reasoning_tokens: Option<u32>,
}

#[derive(Clone, Copy, Deserialize)]
struct Details {
    cached_tokens: Option<u32>,
    reasoning_tokens: Option<u32>,
}

impl Payload<'_> {
    /// Whether it is of an API that another module reads.
    pub fn is_typed(&self) -> bool {
        self.kind.is_some_and(|kind| kind.get().starts_with('"')) && !self.is_error()
            || self.object.as_deref() == Some("response")
    }

    pub fn is_error(&self) -> bool {
        self.error.is_some() || self.object.as_deref() == Some("error")
    }

    pub fn usage(&self) -> Option<Usage> {
        let usage = self.usage.as_ref()?;
        let reasoning =
            usage.completion_tokens_details.and_then(|details| details.reasoning_tokens);
        Some(Usage {
            input: usage.prompt_tokens,
            output: usage.completion_tokens,
            cached: usage.prompt_tokens_details.and_then(|details| details.cached_tokens),
            reasoning: reasoning.or(usage.reasoning_tokens),
        })
    }
}

impl<'a> Choice<'a> {
    /// Each piece of output that is not empty, as raw JSON: reasoning, answer, then tool calls.
    pub fn outputs(&self) -> impl Iterator<Item = (ChunkKind, &'a str)> {
        let filled =
            |value: Option<&'a RawValue>| value.map(RawValue::get).filter(|raw| *raw != "\"\"");
        let message = self.delta.as_ref().or(self.message.as_ref());
        // Some vLLM releases send the same reasoning under both keys.
        let reasoning =
            message.and_then(|own| filled(own.reasoning).or(filled(own.reasoning_content)));
        let answer = message.and_then(|own| filled(own.content).or(filled(own.refusal)));
        let calls = message.into_iter().flat_map(|own| own.tool_calls.iter().flatten());
        let calls = calls
            .filter_map(|call| call.function.as_ref())
            .flat_map(move |function| [filled(function.name), filled(function.arguments)])
            .map(|raw| (ChunkKind::ToolCall, raw));
        [(ChunkKind::Reasoning, reasoning), (ChunkKind::Answer, answer.or(filled(self.text)))]
            .into_iter()
            .chain(calls)
            .filter_map(|(kind, raw)| Some((kind, raw?)))
    }
}

/// The text of a raw JSON value. What is no string, such as whole tool arguments, stays JSON.
pub(crate) fn text_of(raw: &str) -> Cow<'_, str> {
    match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => raw.into(),
        Some(plain) if !plain.contains('\\') => plain.into(),
        // Only half of a surrogate pair fails here, and that is still output.
        Some(_) => serde_json::from_str::<String>(raw).map_or("\u{fffd}".into(), Cow::Owned),
    }
}

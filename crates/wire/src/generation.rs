//! Gathers a reply's events into its timeline, text, usage and outcome.

use serde_json::Value;
use tokendyno_plan::Api;
use tokendyno_record::{
    CallPart, Cause, Chunk, ChunkKind, Failure, Outcome, Reply, ReplyText, Usage,
};

use crate::envelope::Envelope;
use crate::openai::{Payload, text_of};
use crate::typed::{self, ParsedEvent};
use crate::{failure, messages, responses};

/// What a chunk adds to a timeline, at most.
const BYTES_PER_CHUNK: usize = 24;

#[derive(Default)]
pub(crate) struct Generation {
    reply: Reply,
    text: ReplyText,
    envelope: Envelope,
    /// What the envelope's text belongs to, if that is a tool call.
    enveloped_part: CallPart,
    /// What the latest piece of a tool call belonged to.
    call_part: CallPart,
    has_output: bool,
    last_chunk_ns: u64,
    /// Some output came without a running token total, so later totals cannot give a chunk's size.
    lost_count: bool,
    failure: Option<Failure>,
    saw_done: bool,
    chunks: usize,
    /// Only of the APIs whose events have a type.
    api: Option<Api>,
    /// When `[DONE]` or an error arrived. Later events are ignored.
    settled_ns: Option<u64>,
}

impl Generation {
    pub fn settled_ns(&self) -> Option<u64> {
        self.settled_ns
    }

    pub fn last_token_ns(&self) -> Option<u64> {
        self.has_output.then_some(self.last_chunk_ns)
    }

    /// About how much memory its text and timeline take.
    pub fn held_bytes(&self) -> usize {
        let ReplyText { reasoning, answer, tool_calls, .. } = &self.text;
        reasoning.len() + answer.len() + tool_calls.len() + self.chunks * BYTES_PER_CHUNK
    }

    pub fn forget_text(&mut self) {
        self.text = ReplyText::default();
    }

    /// llama.cpp's Responses API calls a reply complete even where the cap cut it.
    pub fn note_cap(&mut self, max_tokens: u32) {
        let is_at_cap = max_tokens > 0 && self.reply.usage.output == Some(max_tokens);
        if self.api == Some(Api::Responses)
            && is_at_cap
            && self.reply.finish_reason.as_deref() == Some("stop")
        {
            self.reply.finish_reason = Some("length".into());
        }
    }

    #[inline]
    pub fn on_event(&mut self, name: &[u8], data: &[u8], at_ns: u64) {
        if self.settled_ns.is_some() {
            return;
        }
        match name {
            b"" | b"message" => {}
            b"error" => return self.fail(failure::from_server(None, data), at_ns),
            name if typed::is_typed(name) => {}
            // Dynamo repeats output in named events.
            _ => return,
        }
        self.chunks += 1;
        if let Some((kind, text)) = self.envelope.open(data) {
            if kind == ChunkKind::ToolCall {
                self.call_part = self.enveloped_part;
            }
            self.append(kind, &text);
            (self.lost_count, self.last_chunk_ns) = (true, at_ns);
            self.reply.timeline.push(Chunk { at_ns, kind, tokens: None });
        } else if data.trim_ascii() == b"[DONE]" {
            (self.saw_done, self.settled_ns) = (true, Some(at_ns));
        } else if !data.trim_ascii().is_empty()
            && let Some((kind, tokens)) = self.parse(data, at_ns)
        {
            // Empty deltas may only keep the connection alive.
            if kind.is_output() || tokens > Some(0) {
                self.last_chunk_ns = at_ns;
            }
            self.reply.timeline.push(Chunk { at_ns, kind, tokens });
        }
    }

    /// A last event that the body's end may have cut short, which is no fault of its JSON.
    pub fn on_unclosed_event(&mut self, name: &[u8], data: &[u8], at_ns: u64) {
        let is_whole = serde_json::from_slice::<serde::de::IgnoredAny>(data).is_ok();
        if is_whole || data.trim_ascii() == b"[DONE]" {
            self.on_event(name, data, at_ns);
        }
    }

    /// A reply that was not streamed has no timeline.
    pub fn on_whole_reply(&mut self, body: &[u8], at_ns: u64) {
        self.parse(body, at_ns);
        self.saw_done = true;
    }

    /// Marks the reply as failed, unless it has already failed or finished.
    pub fn fail(&mut self, failure: Failure, at_ns: u64) {
        if self.settled_ns.is_none() {
            (self.failure, self.settled_ns) = (Some(failure), Some(at_ns));
        }
    }

    /// `cut_off` is the outcome if the body did not reach its end, and nothing in it settled one.
    pub fn finish(mut self, cut_off: Option<Outcome>) -> (Reply, Outcome) {
        let failed = |cause, message: &str| Outcome::Failed(Failure::new(cause, message));
        let outcome = match (self.failure, cut_off, self.reply.finish_reason.as_deref()) {
            (Some(failure), ..) => Outcome::Failed(failure),
            (_, Some(outcome), _) if !self.saw_done => outcome,
            (.., Some(reason @ ("abort" | "error"))) => {
                failed(Cause::ServerError, &format!("the finish reason is {reason:?}"))
            }
            (.., None) if !self.has_output => {
                failed(Cause::EmptyReply, "the reply has no output and no finish reason")
            }
            (.., None) if !self.saw_done => {
                failed(Cause::Truncated, "the stream ended with no finish reason and no [DONE]")
            }
            (.., None) if self.api == Some(Api::Messages) => failed(
                Cause::ServerError,
                "the reply ended with no stop reason, as it does when the server aborts it",
            ),
            _ => Outcome::Succeeded,
        };
        // Some gateways fill usage with zeros when they have none.
        let usage = &mut self.reply.usage;
        usage.output = usage.output.filter(|&tokens| tokens > 0 || !self.has_output);
        usage.input = usage.input.filter(|&tokens| tokens > 0);
        self.reply.text = Some(self.text);
        (self.reply, outcome)
    }

    /// Returns the event's kind, and its size if that is known.
    fn parse(&mut self, data: &[u8], at_ns: u64) -> Option<(ChunkKind, Option<u32>)> {
        let json = String::from_utf8_lossy(data);
        let payload = match serde_json::from_str::<Payload>(&json) {
            Ok(payload) if payload.choices.is_none() && payload.is_typed() => {
                return self.parse_typed(&json, at_ns);
            }
            Ok(payload) if !payload.is_error() => payload,
            Ok(_) => {
                self.fail(failure::from_server(None, data), at_ns);
                return None;
            }
            Err(error) => {
                self.fail(Failure::new(Cause::Malformed, format!("{error}, in {json}")), at_ns);
                return None;
            }
        };
        let choices = payload.choices.as_deref().unwrap_or_default();
        // Without an index, the same event can belong to another call the next time.
        let (mut outputs, mut last_output, mut can_repeat) = (0, None, true);
        for choice in choices {
            choice.each_output(|kind, raw| {
                self.append(kind, &text_of(raw));
                (outputs, last_output) = (outputs + 1, Some((kind, raw)));
            });
            choice.each_call_part(|index, is_name, raw| {
                self.begin_call_part(index, is_name);
                self.append(ChunkKind::ToolCall, &text_of(raw));
                (outputs, last_output) = (outputs + 1, Some((ChunkKind::ToolCall, raw)));
                can_repeat &= index.is_some();
            });
            if let Some(reason) = choice.finish_reason.as_ref().filter(|reason| !reason.is_empty())
            {
                self.reply.finish_reason = Some(reason.clone());
            }
        }
        let usage = payload.usage();
        if let (1, Some((kind, raw)), None) = (outputs, last_output, usage)
            && raw.starts_with('"')
            && can_repeat
            && self.reply.finish_reason.is_none()
        {
            self.envelope.learn(&json, raw, kind);
            self.enveloped_part = self.call_part;
        }
        let silent = if choices.is_empty() { ChunkKind::Bookkeeping } else { ChunkKind::Empty };
        let kind = last_output.map_or(silent, |(kind, _)| kind);
        Some((kind, self.update_usage(usage, kind)))
    }

    fn parse_typed(&mut self, json: &str, at_ns: u64) -> Option<(ChunkKind, Option<u32>)> {
        let event = serde_json::from_str(json).unwrap_or_default();
        let parsed = parse_typed_event(&event).unwrap_or_default();
        if let Some(error) = parsed.error {
            self.fail(failure::from_server(None, error.to_string().as_bytes()), at_ns);
            return None;
        }
        self.api = parsed.api.or(self.api);
        for (place, (kind, text)) in parsed.outputs.iter().enumerate() {
            if *kind == ChunkKind::ToolCall {
                self.begin_call_part(None, parsed.names.contains(&place));
            }
            self.append(*kind, text);
        }
        self.reply.finish_reason =
            parsed.finish_reason.map(Into::into).or(self.reply.finish_reason.take());
        if parsed.is_last {
            (self.saw_done, self.settled_ns) = (true, Some(at_ns));
        }
        let kind = parsed.outputs.last().map_or(ChunkKind::Bookkeeping, |(kind, _)| *kind);
        Some((kind, self.update_usage(parsed.usage, kind)))
    }

    /// Usage totals are cumulative, so the latest replaces the others, and its growth is the
    /// chunk's size.
    fn update_usage(&mut self, reported: Option<Usage>, kind: ChunkKind) -> Option<u32> {
        let (known, reported) = (self.reply.usage, reported.unwrap_or_default());
        self.reply.usage = Usage {
            input: reported.input.or(known.input),
            output: reported.output.or(known.output),
            cached: reported.cached.or(known.cached),
            reasoning: reported.reasoning.or(known.reasoning),
        };
        let growth = reported.output.and_then(|total| total.checked_sub(known.output.unwrap_or(0)));
        self.lost_count |= kind.is_output() && growth.is_none_or(|tokens| tokens == 0);
        growth.filter(|_| !self.lost_count && kind != ChunkKind::Bookkeeping)
    }

    /// Without an index, each name begins the next call.
    fn begin_call_part(&mut self, index: Option<u32>, is_name: bool) {
        let call = index.unwrap_or(self.call_part.call.wrapping_add(is_name.into()));
        self.call_part = CallPart { call, is_name };
    }

    #[inline]
    fn append(&mut self, kind: ChunkKind, text: &str) {
        self.has_output = true;
        match kind {
            ChunkKind::Reasoning => self.text.reasoning.push_str(text),
            ChunkKind::ToolCall => self.text.push_call_part(self.call_part, text),
            _ => self.text.answer.push_str(text),
        }
    }
}

/// `None` if the event belongs to neither the Responses API nor the Messages API.
fn parse_typed_event(event: &Value) -> Option<ParsedEvent<'_>> {
    match event["type"].as_str().or(event["object"].as_str())? {
        "error" => Some(ParsedEvent { error: Some(event), ..ParsedEvent::default() }),
        kind if kind.starts_with("response") => {
            Some(ParsedEvent { api: Some(Api::Responses), ..responses::read(kind, event) })
        }
        // Gateways put pings into the streams of other APIs too.
        "ping" => None,
        kind if typed::is_typed(kind.as_bytes()) => {
            Some(ParsedEvent { api: Some(Api::Messages), ..messages::read(kind, event) })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SHAPES: [&str; 8] = [
        r#"{"choices":[{"delta":{"tool_calls":[{"index":1,"function":{"arguments":"@"}}]}}]}"#,
        r#"{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"name":"@"}}]}}]}"#,
        r#"{"choices":[{"delta":{"content":"@"}}]}"#,
        r#"{"choices":[{"delta":{"reasoning":"@","reasoning_content":"x"}}]}"#,
        r#"{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"@"}}]}}]}"#,
        r#"{"choices":[{"text":"@","finish_reason":null}],"usage":null}"#,
        r#"{"choices":[{"text":"@"}],"usage":{"completion_tokens":3}}"#,
        r#"{"choices":[{"text":"@","finish_reason":"stop"}]}"#,
    ];
    const FILLINGS: [&[u8]; 12] = [
        b"",
        b"a",
        b" word",
        "é🦀".as_bytes(),
        br"\n\u00e9",
        br#"\""#,
        br"\",
        br"\ud83e",
        b"\xff",
        b"\t",
        br#"a","reasoning":"b"#,
        br#"a"}}],"error":"boom","x":[{"y":{"z":""#,
    ];

    #[test]
    fn calls_whose_pieces_take_turns_are_kept_apart() {
        let mut reply = Generation::default();
        for (index, field, text) in [
            (0, "name", "a"),
            (0, "arguments", "[1"),
            (1, "name", "b"),
            (1, "arguments", "[2"),
            (1, "arguments", "]"),
            (0, "arguments", "]"),
        ] {
            let call = serde_json::json!({ "index": index, "function": { field: text } });
            reply.on_event(
                b"",
                format!(r#"{{"choices":[{{"delta":{{"tool_calls":[{call}]}}}}]}}"#).as_bytes(),
                0,
            );
        }
        let calls = reply.text.calls().into_iter().map(|call| call.name + &call.arguments);
        assert_eq!(Vec::from_iter(calls), ["a[1]", "b[2]"]);
    }

    proptest! {
        #[test]
        fn the_envelope_path_agrees_with_the_full_parser(
            runs in prop::collection::vec((0..SHAPES.len(), prop::collection::vec(0..FILLINGS.len(), 1..4)), 1..4),
        ) {
            let (mut fast, mut full) = (Generation::default(), Generation::default());
            for (at_ns, (shape, fillings)) in (0..).zip(runs) {
                let (opening, closing) = SHAPES[shape].split_once('@').unwrap();
                for filling in fillings {
                    let event = [opening.as_bytes(), FILLINGS[filling], closing.as_bytes()].concat();
                    fast.on_event(b"", &event, at_ns);
                    full.envelope = Envelope::default();
                    full.on_event(b"", &event, at_ns);
                }
            }
            prop_assert_eq!(fast.finish(None), full.finish(None));
        }
    }
}

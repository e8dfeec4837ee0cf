//! OpenAI's Responses API.

use serde_json::Value;
use tokendyno_record::ChunkKind::{Answer, Reasoning, ToolCall};
use tokendyno_record::Usage;

use crate::openai::with_reasoning_in_output;
use crate::typed::{Told, count, items};

pub(crate) const CAP_FIELD: &str = "max_output_tokens";

pub(crate) fn read<'a>(kind: &str, event: &'a Value) -> Told<'a> {
    let mut told = Told::default();
    match kind.trim_start_matches("response.") {
        "output_text.delta" | "refusal.delta" => told.add(Answer, &event["delta"]),
        "reasoning_text.delta" | "reasoning_summary_text.delta" | "reasoning.delta" => {
            told.add(Reasoning, &event["delta"])
        }
        "function_call_arguments.delta" => told.add(ToolCall, &event["delta"]),
        "output_item.added" => told.add(ToolCall, &event["item"]["name"]),
        "completed" | "incomplete" | "failed" => end(&event["response"], &mut told),
        "response" => {
            for item in items(&event["output"]) {
                let kind = if item["type"] == "reasoning" { Reasoning } else { Answer };
                items(&item["content"])
                    .chain(items(&item["summary"]))
                    .for_each(|part| told.add(kind, &part["text"]));
                ["name", "arguments"]
                    .into_iter()
                    .for_each(|field| told.add(ToolCall, &item[field]));
            }
            end(event, &mut told);
        }
        _ => {}
    }
    told.error = told.error.or((kind == "response.failed").then_some(event));
    told
}

fn end<'a>(response: &'a Value, told: &mut Told<'a>) {
    let usage = &response["usage"];
    let reported = Usage {
        input: count(&usage["input_tokens"]),
        output: count(&usage["output_tokens"]),
        cached: count(&usage["input_tokens_details"]["cached_tokens"]),
        reasoning: count(&usage["output_tokens_details"]["reasoning_tokens"]),
    };
    told.usage = Some(with_reasoning_in_output(reported, count(&usage["total_tokens"])));
    told.finish_reason = Some(
        match (response["status"].as_str(), response["incomplete_details"]["reason"].as_str()) {
            (Some("cancelled"), _) => "abort",
            (Some("failed"), _) => "error",
            (Some("incomplete"), None) | (_, Some("max_output_tokens")) => "length",
            (_, reason) => reason.unwrap_or("stop"),
        },
    );
    (told.is_last, told.error) = (true, (!response["error"].is_null()).then_some(response));
}

//! Raw replies of vLLM and llama.cpp.

use std::fs;

use tokendyno_record::{Cause, Outcome, Reply};
use tokendyno_wire::{Progress, ReplyDecoder};

use crate::data;

fn decode<'a>(reads: impl IntoIterator<Item = &'a [u8]>) -> (Reply, Outcome) {
    let mut decoder = ReplyDecoder::default();
    let progress = reads.into_iter().map(|read| decoder.feed(read, 1)).last();
    assert!(matches!(progress, Some(Progress::Over { .. })));
    decoder.finish(None)
}

/// Decodes a capture whole, byte by byte, and split in two at every point.
fn decode_every_way(name: &str) -> (Reply, Outcome) {
    let bytes = fs::read(data(&format!("captures/{name}.http"))).unwrap();
    let whole = decode([&bytes[..]]);
    assert_eq!(decode(bytes.chunks(1)), whole, "{name}");
    for at in 1..bytes.len() {
        assert_eq!(decode([&bytes[..at], &bytes[at..]]), whole, "{name} split at {at}");
    }
    whole
}

#[test]
fn generations_decode_at_every_split() {
    // The text, its chunks, the finish reason, and the input, output and cached tokens.
    for (name, text, chunks, reason, usage) in [
        ("vllm/chat_nonstream", "Hugging Face:", 0, "stop", [34, 5, 0]),
        ("vllm/chat_stream", "Hugging Face:", 4, "stop", [34, 5, 0]),
        ("vllm/chat_stream_cached", "I'm sorry", 3, "length", [351, 3, 256]),
        ("vllm/completions_stream", " Paris. Paris is a city known for", 8, "length", [5, 8, 0]),
        ("vllm/completions_stream_multibyte", "🦀🦀🦀", 3, "length", [24, 9, 0]),
        ("vllm/completions_stream_token_ids", " Paris. Paris is", 4, "length", [5, 4, 0]),
        ("llama.cpp/chat_nonstream", "Hugging Face:", 0, "stop", [34, 5, 33]),
        ("llama.cpp/chat_stream", "Hugging Face:", 4, "stop", [34, 5, 0]),
        ("llama.cpp/chat_stream_cached", "I'm sorry", 3, "length", [351, 3, 350]),
        (
            "llama.cpp/completions_stream",
            " Paris. Paris is the largest city in",
            8,
            "length",
            [5, 8, 0],
        ),
        ("llama.cpp/completions_stream_multibyte", "🦀🦀🦀", 3, "length", [24, 9, 0]),
        ("llama.cpp/completions_stream_token_ids", " Paris. Paris is", 4, "length", [5, 4, 4]),
        ("llama.cpp/unknown_model", "Hugging", 2, "length", [34, 2, 33]),
    ] {
        let (reply, outcome) = decode_every_way(name);
        assert_eq!(
            (outcome, reply.finish_reason.as_deref()),
            (Outcome::Succeeded, Some(reason)),
            "{name}"
        );
        assert_eq!(reply.text.unwrap().answer, text, "{name}");
        assert_eq!(
            reply.timeline.chunks().filter(|chunk| chunk.kind.is_output()).count(),
            chunks,
            "{name}"
        );
        assert_eq!(
            [reply.usage.input, reply.usage.output, reply.usage.cached],
            usage.map(Some),
            "{name}"
        );
    }
}

#[test]
fn errors_keep_their_cause_and_message_at_every_split() {
    for (name, cause, opening) in [
        ("vllm/error_context_overflow", Cause::ContextOverflow, "This model's maximum context"),
        ("vllm/unknown_model", Cause::HttpStatus, "The model `no-such-model`"),
        ("llama.cpp/error_context_overflow", Cause::ContextOverflow, "request (5031 tokens)"),
    ] {
        let Outcome::Failed(failure) = decode_every_way(name).1 else { panic!("{name} passed") };
        assert!(failure.cause == cause && failure.message.starts_with(opening), "{failure:?}");
    }
}

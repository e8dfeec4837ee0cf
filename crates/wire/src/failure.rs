//! Reads a server's error, in any of the shapes that servers give it.

use serde_json::Value;
use tokendyno_record::{Cause, Failure};

const OVERFLOW_PHRASES: [&str; 8] = [
    "context length",
    "maximum context",
    "context_length_exceeded",
    "prompt is too long",
    "exceed_context_size",
    "maximum allowed length",
    "maximum model length",
    "must have less than",
];

/// `status` is absent for an error inside a reply that began as a success.
pub(crate) fn from_server(status: Option<u16>, body: &[u8]) -> Failure {
    let body = String::from_utf8_lossy(body);
    let json: Value = serde_json::from_str(&body).unwrap_or_default();
    let message = ["/error/message", "/error", "/message", "/detail"]
        .iter()
        .find_map(|path| json.pointer(path)?.as_str())
        .unwrap_or(body.trim());
    let lowercase = body.to_lowercase();
    let cause = match status {
        Some(429 | 503 | 529) => Cause::Overloaded,
        _ if OVERFLOW_PHRASES.iter().any(|phrase| lowercase.contains(phrase)) => {
            Cause::ContextOverflow
        }
        Some(_) => Cause::HttpStatus,
        None => Cause::ServerError,
    };
    Failure::new(cause, message)
}

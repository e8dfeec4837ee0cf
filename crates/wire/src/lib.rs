//! HTTP/1.1, server-sent events and each API's JSON. Bytes and their arrival time go in, and facts
//! come out. Nothing here does I/O, so every decoder can be fed every split of its input.

#![warn(missing_docs)]

pub mod backoff;
mod envelope;
mod failure;
mod generation;
mod http;
mod messages;
mod number_lists;
mod openai;
mod pooling;
mod protocol;
mod reply;
mod request;
mod responses;
mod sse;
mod typed;

pub use pooling::{check_results, expected_results};
pub use protocol::ImagePart;
pub use reply::{Progress, ReplyDecoder};
pub use request::{HttpRequest, RequestParams, RequestWriter, cap_in};

/// Bytes that break a protocol or a limit.
#[derive(Debug, PartialEq)]
struct Malformed(String);

impl Malformed {
    fn new(problem: impl Into<String>) -> Self {
        Self(problem.into())
    }
}

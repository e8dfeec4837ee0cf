//! Failed requests as aiperf describes and counts them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use tokendyno_record::{Cause, Failure, Outcome, Record};

/// Errors whose messages all differ must not fill the summary.
const MAX_KINDS_OF_ERROR: usize = 1000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ErrorDetails {
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<u16>,
    #[serde(rename = "type")]
    kind: String,
    message: String,
}

impl ErrorDetails {
    /// aiperf lists a request that it cancelled on purpose among the errors.
    pub fn of_record(record: &Record) -> Option<Self> {
        match &record.outcome {
            Outcome::Failed(failure) => Some(Self::of(failure, record.reply.http_status)),
            _ => record.was_abandoned().then(|| Self {
                code: Some(499),
                kind: "RequestCancellationError".into(),
                message: "The request was cancelled on purpose.".into(),
            }),
        }
    }

    fn of(failure: &Failure, status: Option<u16>) -> Self {
        let code = status.filter(|status| !(200..300).contains(status));
        let phrase =
            code.and_then(|code| http::StatusCode::from_u16(code).ok()?.canonical_reason());
        Self {
            code,
            kind: phrase.map_or_else(|| format!("{:?}", failure.cause), Into::into),
            message: failure.message.clone(),
        }
    }
}

#[derive(Default)]
pub struct ErrorCounts(BTreeMap<ErrorDetails, u64>);

impl ErrorCounts {
    pub fn add(&mut self, mut details: ErrorDetails) {
        if self.0.len() >= MAX_KINDS_OF_ERROR && !self.0.contains_key(&details) {
            details.message.clear();
        }
        *self.0.entry(details).or_default() += 1;
    }

    /// The summary's `error_summary`, with the commonest first.
    pub fn to_json(&self) -> Value {
        let mut errors = Vec::from_iter(&self.0);
        errors.sort_by_key(|(_, count)| Reverse(**count));
        let entry = |(details, count)| json!({ "error_details": details, "count": count });
        errors.into_iter().map(entry).collect()
    }
}

pub fn has_overflowed(record: &Record) -> bool {
    matches!(&record.outcome, Outcome::Failed(failure) if failure.cause == Cause::ContextOverflow)
}

//! The client's timing error, against a server's own account of when each chunk left.

use std::collections::HashMap;

use serde::Serialize;
use tokendyno_record::{Error, Outcome, RunDirectory};

use crate::{Distribution, Samples};

/// In milliseconds, without sign, for each request or gap on its own.
#[derive(Serialize)]
pub struct TimingError {
    pub ttft: Option<Distribution>,
    pub itl: Option<Distribution>,
    /// The gaps as the server made them.
    pub true_itl: Option<Distribution>,
}

impl TimingError {
    /// `sent` has, by request id, the nanoseconds from its arrival to each chunk.
    pub fn of(run: &RunDirectory, sent: &HashMap<String, Vec<u64>>) -> Result<Self, Error> {
        let (mut records, [mut ttft, mut itl, mut true_itl]) =
            (run.records()?, <[Samples; 3]>::default());
        while let Some(record) = records.read()? {
            let Some(truth) =
                sent.get(&record.request.id).filter(|_| record.outcome == Outcome::Succeeded)
            else {
                continue;
            };
            let seen = record.reply.timeline.chunks().filter(|chunk| chunk.kind.is_output());
            let pairs = Vec::from_iter(seen.map(|chunk| chunk.at_ns).zip(truth.iter().copied()));
            ttft.add_some(pairs.first().map(|(seen, truth)| seen.abs_diff(*truth)));
            for [before, after] in pairs.array_windows() {
                itl.add((after.0 - before.0).abs_diff(after.1 - before.1));
                true_itl.add(after.1 - before.1);
            }
        }
        Ok(Self {
            ttft: ttft.milliseconds(),
            itl: itl.milliseconds(),
            true_itl: true_itl.milliseconds(),
        })
    }
}

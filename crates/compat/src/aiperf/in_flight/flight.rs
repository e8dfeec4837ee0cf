//! What one request adds to the load, from its send to its end.

use serde::{Deserialize, Serialize};
use tokendyno_record::{Outcome, Record};

/// What adds up over the requests in flight. Rates are tokens a second.
#[derive(Clone, Copy)]
pub enum Quantity {
    Requests,
    Prefills,
    Decodes,
    PrefillRate,
    /// It changes with every chunk.
    DecodeRate,
    /// The rate of a prefill, and then that of a whole reply.
    TotalRate,
    Tokens,
}

use Quantity::*;

/// An amount of each [`Quantity`].
pub type Share = [f64; Tokens as usize + 1];

/// The times and lengths of a request. One that failed has no output, and only takes a place.
#[derive(Debug, Serialize, Deserialize)]
pub struct Flight {
    pub start_ns: u64,
    pub end_ns: u64,
    /// The time of each read that held output, and the number of its chunks.
    pub reads: Vec<(u64, u32)>,
    pub input: u32,
    pub output: u32,
}

impl Flight {
    pub fn of(record: &Record, (input, output): (Option<u32>, Option<u32>)) -> Self {
        let (start_ns, end_ns) = (record.times.start_ns(), record.times.ended_ns);
        let reads = record.reply.timeline.output_reads();
        let reads = reads.take_while(|_| record.outcome == Outcome::Succeeded);
        Self {
            start_ns,
            end_ns,
            reads: reads.map(|(at_ns, chunks)| ((start_ns + at_ns).min(end_ns), chunks)).collect(),
            input: input.unwrap_or(0),
            output: output.unwrap_or(0),
        }
    }

    /// The number of its chunks after the first.
    pub fn gaps(&self) -> u32 {
        self.reads.iter().map(|(_, chunks)| chunks).sum::<u32>().saturating_sub(1)
    }

    /// Each time at which its share changes, and the share from then on.
    ///
    /// The first chunk holds one token, and the others hold equal parts of the rest. Only if no
    /// reply of the run has a second chunk does aiperf spread the tokens evenly over the reply.
    pub fn into_steps(self, run_has_gaps: bool) -> impl Iterator<Item = (u64, Share)> {
        let (gaps, output) = (f64::from(self.gaps()), f64::from(self.output));
        let Self { start_ns, end_ns, reads, input, .. } = self;
        let (input, later_tokens) = (f64::from(input), (output - 1.0).max(0.0));
        let first_ns = reads.first().map(|(at_ns, _)| *at_ns);
        let sent = first_ns.map_or(share([(Requests, 1.0)]), |first_ns| {
            let prefill = rate(input, first_ns - start_ns);
            let rates = [(PrefillRate, prefill), (TotalRate, prefill)];
            share([(Requests, 1.0), (Prefills, 1.0), (Tokens, input)].into_iter().chain(rates))
        });
        let even_rate = rate(later_tokens, end_ns - first_ns.unwrap_or(end_ns));
        let tokens_per_read = later_tokens / (reads.len() as f64 - 1.0);
        let decoding = (0..reads.len()).scan(0.0, move |chunks_so_far, index| {
            let (at_ns, chunks) = reads[index];
            *chunks_so_far += f64::from(chunks);
            let (decode_rate, generated) = if !run_has_gaps {
                (even_rate, output)
            } else if gaps == 0.0 || output == 0.0 {
                (0.0, 0.0)
            } else {
                let until_next = reads.get(index + 1).map_or(0, |(next_ns, _)| next_ns - at_ns);
                let generated = 1.0 + later_tokens * (*chunks_so_far - 1.0) / gaps;
                (rate(tokens_per_read, until_next), generated)
            };
            let held = [(Requests, 1.0), (Decodes, 1.0), (Tokens, input + generated)];
            let rates = [(DecodeRate, decode_rate), (TotalRate, even_rate)];
            Some((at_ns, share(held.into_iter().chain(rates))))
        });
        [(start_ns, sent)].into_iter().chain(decoding).chain([(end_ns, Share::default())])
    }
}

fn rate(tokens: f64, time_ns: u64) -> f64 {
    if time_ns == 0 { 0.0 } else { tokens * 1e9 / time_ns as f64 }
}

fn share(amounts: impl IntoIterator<Item = (Quantity, f64)>) -> Share {
    let mut share = Share::default();
    amounts.into_iter().for_each(|(quantity, amount)| share[quantity as usize] = amount);
    share
}

use tokendyno_plan::{TraceSource, Workload};

use crate::{Corpus, Error, MAX_INPUT_TOKENS};

/// What is sent, in token counts and times. It needs no tokenizer, so the two load side by side.
pub enum Dataset {
    Synthetic { input_tokens: u32, output_tokens: u32 },
    Traces(Corpus),
}

impl Dataset {
    /// Reads and checks all of it.
    pub fn load(workload: &Workload, seed: u64) -> Result<Self, Error> {
        match workload {
            Workload::Synthetic { input_tokens, .. } if input_tokens.get() > MAX_INPUT_TOKENS => {
                Err(Error::OutOfRange(format!("--input-tokens can be at most {MAX_INPUT_TOKENS}")))
            }
            Workload::Synthetic { input_tokens, output_tokens } => Ok(Self::Synthetic {
                input_tokens: input_tokens.get(),
                output_tokens: output_tokens.get(),
            }),
            Workload::Traces { source: TraceSource::Weka { path }, replay } => {
                Corpus::read(path, replay).map(Self::Traces)
            }
            Workload::Traces { source: TraceSource::Generated { traces, scale }, replay } => {
                Corpus::generate(traces.get(), *scale, seed, replay).map(Self::Traces)
            }
        }
    }

    pub fn corpus(&self) -> Option<&Corpus> {
        match self {
            Self::Synthetic { .. } => None,
            Self::Traces(corpus) => Some(corpus),
        }
    }

    /// The most tokens that one request needs, input and output, before any chat template.
    pub fn longest_context(&self) -> u64 {
        let context = |input: u32, output: u32| u64::from(input) + u64::from(output);
        match self {
            Self::Synthetic { input_tokens, output_tokens } => {
                context(*input_tokens, *output_tokens)
            }
            Self::Traces(corpus) => {
                let contexts =
                    corpus.turns().map(|turn| context(turn.input_tokens, turn.max_tokens));
                contexts.max().unwrap_or_default()
            }
        }
    }
}

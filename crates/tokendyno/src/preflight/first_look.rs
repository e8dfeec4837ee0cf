//! A run of which nothing was said but where the server is. It must give figures, however slow that is.

use std::num::NonZeroU32;
use std::time::Duration;

use tokendyno_plan::{NO_TOKENIZER, Plan, Seconds, Workload};
use tokendyno_record::{Check, CheckStatus};
use tokendyno_report::{figure, whole};

use super::generation::Pace;
use super::{Checklist, Loaded, Order, Ready, prepare_again, prepare_with};

/// Requests that would take longer are shortened, until they take about half of it.
const MAX_REQUEST_TIME: Duration = Duration::from_secs(6);
const MIN_INPUT_TOKENS: u32 = 32;
const MIN_OUTPUT_TOKENS: u32 = 8;
/// What the probes take beyond this comes off the run's duration, but never more than half of it.
const USUAL_PREFLIGHT: Duration = Duration::from_secs(3);

/// The lengths that the user left to us.
#[derive(Clone, Copy)]
pub struct FirstLook {
    pub chooses_input: bool,
    pub chooses_output: bool,
}

impl FirstLook {
    pub(super) fn prepare(self, order: &Order) -> Result<Ready, Checklist> {
        let loaded = &mut Loaded::default();
        let ready = prepare_with(order, loaded).or_else(|list| {
            let order = without_tokenizer(order, &list).ok_or(list)?;
            prepare_with(&order, loaded)
        })?;
        let mut plan = ready.stored.plan.clone();
        let Some(note) = ready.pace.and_then(|pace| self.fit(&mut plan, pace)) else {
            return Ok(ready);
        };
        let mut ready = prepare_again(&Order { plan, ..order.clone() }, &ready, loaded)?;
        ready.stored.findings.push(note.clone());
        ready.stored.checks.push(Check {
            name: "first look".into(),
            status: CheckStatus::Warning,
            detail: note,
        });
        Ok(ready)
    }

    /// Fits the plan to a slow server, and says what it did.
    fn fit(self, plan: &mut Plan, pace: Pace) -> Option<String> {
        let Workload::Synthetic(lengths) = &mut plan.workload else { return None };
        let (mut input, mut output) = (lengths.input_tokens.get(), lengths.output_tokens?.get());
        let prefix = lengths.prefix_tokens;
        let time = |input: u32, output: u32| {
            [pace.per_input_token * input.saturating_add(prefix), pace.per_output_token * output]
        };
        let whole_time = |input, output| time(input, output).into_iter().sum::<Duration>();
        let (given, estimate) = ((input, output), whole_time(input, output));
        if estimate <= MAX_REQUEST_TIME {
            return None;
        }
        while whole_time(input, output) > MAX_REQUEST_TIME / 2 {
            let [prefill, decode] = time(input, output);
            let can_cut_output = self.chooses_output && output > MIN_OUTPUT_TOKENS;
            if self.chooses_input
                && input > MIN_INPUT_TOKENS
                && (prefill >= decode || !can_cut_output)
            {
                input /= 2;
            } else if can_cut_output {
                output /= 2;
            } else {
                break;
            }
        }
        (lengths.input_tokens, lengths.output_tokens) =
            (NonZeroU32::new(input)?, NonZeroU32::new(output));
        let (duration, stop) = (plan.stop.duration?.get(), &mut plan.stop);
        let spent = pace.probe.saturating_sub(USUAL_PREFLIGHT).min(duration / 2);
        stop.duration = Some(Seconds::whole((duration - spent).as_secs()));
        // The first request must be able to end, even if the probe's time was all overhead.
        let longest = whole_time(input, output).max(pace.probe);
        stop.grace = Seconds::whole(stop.grace.get().max(2 * longest).as_secs());
        let finding = format!(
            "A request of {} tokens in and {} out would take about {} s here",
            whole(given.0.into()),
            whole(given.1.into()),
            figure(estimate.as_secs_f64())
        );
        Some(if (input, output) == given {
            format!("{finding}, so few will finish; try a lower --input-tokens or --output-tokens.")
        } else {
            format!(
                "{finding}, so this first look sends {input} in and {output} out; choose others with --input-tokens and --output-tokens."
            )
        })
    }
}

/// The same order with the server's counts in place of a tokenizer, if only that is missing.
fn without_tokenizer(order: &Order, list: &Checklist) -> Option<Order> {
    let mut relaxed = order.clone();
    relaxed.plan.tokenizer = NO_TOKENIZER.into();
    let can_go_on = order.plan.tokenizer.is_empty()
        && !order.probes.no_preflight
        && list.failures().all(|check| check.name == "tokenizer")
        && relaxed.plan.faults().is_empty();
    can_go_on.then_some(relaxed)
}

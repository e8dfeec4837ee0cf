//! What is gathered of the warm-up and of the measurement, from a first reading of the records.

use std::ops::Range;

use anyhow::Result;
use tokendyno_record::{Outcome, Phase, Record};

use super::aggregate::Aggregate;
use super::artifacts::ExportContext;
use super::errors::has_overflowed;
use super::figures::Figure;
use super::in_flight::{Flight, Flights, InFlight};
use super::metrics::token_counts;
use super::slices::Slices;

type SortKey = (u64, u64, u32, u32);

pub struct Phases {
    pub warmup: PhaseTotals,
    pub profiling: PhaseTotals,
}

pub struct PhaseTotals {
    /// Its requests, in the order in which they were due.
    order: Vec<SortKey>,
    /// What its rates are divided by. Without it, that is the span of its successes.
    window_s: Option<f64>,
    /// Empty until the second reading.
    pub aggregate: Aggregate,
    pub in_flight: InFlight,
}

impl Phases {
    /// Also tells `slices` which records to expect.
    pub fn survey(context: &ExportContext, slices: &mut Option<Slices>) -> Result<Self> {
        let empty = || Flights::new(&context.artifacts.folder).map(|flights| (Vec::new(), flights));
        let (mut warmup, mut profiling, mut records) = (empty()?, empty()?, context.run.records()?);
        while let Some(record) = records.read()? {
            let is_measured = record.request.phase == Phase::Profiling;
            let (order, flights) = if is_measured { &mut profiling } else { &mut warmup };
            order.push(sort_key(&record));
            if is_exported(&record, context) {
                slices.iter_mut().for_each(|slices| slices.expect(&record));
                flights.add(&Flight::of(&record, token_counts(&record, &context.stored.plan)))?;
            }
        }
        let has_gaps = warmup.1.has_gaps() || profiling.1.has_gaps();
        let totals = |(mut order, flights): (Vec<_>, Flights), window: Range<u64>| {
            order.sort_unstable();
            let window_s = Some(window.end.saturating_sub(window.start) as f64 / 1e9);
            let (aggregate, in_flight) = (Aggregate::default(), flights.over(window, has_gaps));
            PhaseTotals { order, window_s, aggregate, in_flight }
        };
        // The pause between the phases is ours, and so no part of the warm-up.
        let warming = warmup.1.span();
        // A run that was cut short has no records of the requests that filled its last moments.
        let end_ns = if context.is_complete { context.window.end } else { profiling.1.span().end };
        let mut profiling = totals(profiling, context.window.start..end_ns);
        profiling.window_s = profiling.window_s.filter(|_| context.is_complete);
        Ok(Self { warmup: totals(warmup, warming), profiling })
    }

    pub fn of(&mut self, record: &Record) -> &mut PhaseTotals {
        match record.request.phase {
            Phase::Warmup => &mut self.warmup,
            Phase::Profiling => &mut self.profiling,
        }
    }
}

impl PhaseTotals {
    /// The record's number within the phase, from 0.
    pub fn number_of(&self, record: &Record) -> usize {
        self.order.partition_point(|earlier| *earlier < sort_key(record))
    }

    pub fn figures(self) -> Result<Vec<Figure>> {
        let mut figures = self.aggregate.figures(self.window_s);
        figures.extend(self.in_flight.finish()?);
        Ok(figures)
    }
}

fn sort_key(Record { request, times, .. }: &Record) -> SortKey {
    (times.due_ns, request.session, request.branch, request.turn)
}

/// aiperf drops what was cancelled and, under a scenario, measured requests that overflowed.
pub fn is_exported(record: &Record, context: &ExportContext) -> bool {
    let skips_overflows =
        context.stored.scenario.is_some() && record.request.phase == Phase::Profiling;
    match &record.outcome {
        Outcome::Succeeded => true,
        Outcome::Failed(_) => !(skips_overflows && has_overflowed(record)),
        Outcome::Cancelled => record.was_abandoned(),
    }
}

//! aiperf's figures that are weighted by time: `effective_*`, `active_*` and `tokens_in_flight`.
//!
//! They need every chunk in the order of time, whereas records are in the order of their ends. The
//! requests wait in a file, and each is in memory only while it is in flight.

mod curves;
mod flight;
#[cfg(test)]
mod tests;
mod time_weighted;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;

use curves::Curves;
pub use flight::Flight;
use flight::Share;
use tokendyno_record::files::Spill;

use super::figures::Figure;

/// The requests of one phase, in any order.
pub struct Flights {
    spill: Spill,
    /// When each started, and where it is in the file.
    places: Vec<(u64, Range<u64>)>,
    last_end_ns: u64,
    has_gaps: bool,
}

impl Flights {
    pub fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self { spill: Spill::new(folder)?, places: Vec::new(), last_end_ns: 0, has_gaps: false })
    }

    pub fn add(&mut self, flight: &Flight) -> io::Result<()> {
        self.has_gaps |= flight.gaps() > 0;
        self.last_end_ns = self.last_end_ns.max(flight.end_ns);
        self.places.push((flight.start_ns, self.spill.put(flight)?));
        Ok(())
    }

    /// Whether any reply has a second chunk.
    pub fn has_gaps(&self) -> bool {
        self.has_gaps
    }

    /// From the first start to the last end.
    pub fn span(&self) -> Range<u64> {
        self.places.iter().map(|(start_ns, _)| *start_ns).min().unwrap_or(0)..self.last_end_ns
    }

    pub fn over(mut self, window: Range<u64>, run_has_gaps: bool) -> InFlight {
        self.places.sort_unstable_by_key(|(start_ns, _)| Reverse(*start_ns));
        InFlight {
            is_empty: self.places.is_empty(),
            run_has_gaps,
            waiting: self,
            flying: BTreeMap::new(),
            load: Load::default(),
            left: window,
            curves: Curves::default(),
        }
    }
}

/// Walks once through the time of a phase.
pub struct InFlight {
    is_empty: bool,
    run_has_gaps: bool,
    /// The next to start is the last.
    waiting: Flights,
    /// By the time of their next step, and then by their place in the file.
    flying: BTreeMap<(u64, u64), Box<Flying>>,
    load: Load,
    /// The part of the window that is still to come.
    left: Range<u64>,
    curves: Curves,
}

struct Flying {
    share: Share,
    next_share: Share,
    later_steps: Box<dyn Iterator<Item = (u64, Share)>>,
}

impl InFlight {
    /// The figures of a slice, which must be later than the one before it.
    pub fn slice(&mut self, slice: Range<u64>) -> io::Result<Vec<Figure>> {
        let mut curves = Curves::default();
        self.advance(slice.start, None)?;
        self.advance(slice.end, Some(&mut curves))?;
        Ok(curves.figures())
    }

    /// The figures of the whole window. A phase without requests has none.
    pub fn finish(mut self) -> io::Result<Vec<Figure>> {
        self.advance(self.left.end, None)?;
        Ok(if self.is_empty { Vec::new() } else { self.curves.figures() })
    }

    fn advance(&mut self, until_ns: u64, mut slice: Option<&mut Curves>) -> io::Result<()> {
        let until_ns = until_ns.min(self.left.end);
        while self.left.start < until_ns {
            let held_until_ns = self.catch_up()?.min(until_ns);
            for curves in [&mut self.curves].into_iter().chain(slice.as_deref_mut()) {
                curves.hold(&self.load.sums, held_until_ns - self.left.start);
            }
            self.left.start = held_until_ns;
        }
        Ok(())
    }

    /// Takes every step up to the present, and returns the time of the next.
    fn catch_up(&mut self) -> io::Result<u64> {
        let (now_ns, Flights { spill, places, .. }) = (self.left.start, &mut self.waiting);
        while let Some((start_ns, place)) = places.pop_if(|(start_ns, _)| *start_ns <= now_ns) {
            let flight: Flight = serde_json::from_slice(&spill.get(&place)?)?;
            let (share, later_steps) =
                (Share::default(), Box::new(flight.into_steps(self.run_has_gaps)));
            let flying = Flying { share, next_share: share, later_steps };
            self.flying.insert((start_ns, place.start), Box::new(flying));
        }
        while let Some(due) = self.flying.first_entry().filter(|first| first.key().0 <= now_ns) {
            let ((_, place), mut flying) = due.remove_entry();
            self.load.replace(&flying.share, &flying.next_share);
            if let Some((at_ns, share)) = flying.later_steps.next() {
                (flying.share, flying.next_share) = (flying.next_share, share);
                self.flying.insert((at_ns, place), flying);
            }
        }
        let next_start = places.last().map(|(start_ns, _)| *start_ns);
        let next_step = self.flying.first_key_value().map(|((at_ns, _), _)| *at_ns);
        Ok(next_start.into_iter().chain(next_step).min().unwrap_or(u64::MAX))
    }
}

/// The shares of all requests in flight.
#[derive(Default)]
struct Load {
    sums: Share,
    /// How many requests add to each sum. With none it is 0, whatever rounding has left.
    parts: Share,
}

impl Load {
    fn replace(&mut self, old: &Share, new: &Share) {
        for (index, (&old, &new)) in old.iter().zip(new).enumerate() {
            let (sum, parts) = (&mut self.sums[index], &mut self.parts[index]);
            *parts += f64::from(new > 0.0) - f64::from(old > 0.0);
            *sum = if *parts == 0.0 { 0.0 } else { (*sum + (new - old)).max(0.0) };
        }
    }
}

//! Tells the unit of a time that counts from 1970 by its size.

/// The years 2000 to 2100. They span less than a factor of 1,000, so no two units overlap.
const DATES: std::ops::Range<f64> = 946_684_800.0..4_102_444_800.0;

#[derive(Clone, Copy)]
pub(crate) struct EpochUnit {
    pub name: &'static str,
    pub seconds: f64,
}

impl EpochUnit {
    /// The unit in which `time` is a date of this century.
    pub fn of(time: f64) -> Option<Self> {
        [("seconds", 1.0), ("milliseconds", 1e-3), ("microseconds", 1e-6), ("nanoseconds", 1e-9)]
            .into_iter()
            .find(|(_, seconds)| DATES.contains(&(time * seconds)))
            .map(|(name, seconds)| Self { name, seconds })
    }

    /// What turns times in this unit into units of `seconds`.
    pub fn conversion(self, seconds: f64) -> String {
        let (verb, factor) = match self.seconds / seconds {
            ratio @ 1.0.. => ("multiply", ratio),
            ratio => ("divide", 1.0 / ratio),
        };
        format!("{verb} the times by {}", factor as f32)
    }
}

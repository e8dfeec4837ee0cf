//! Statistics of a value that changes over time, in bounded memory.

/// Past this many values, those within 0.02% of each other are merged.
const MAX_EXACT: usize = 1 << 17;
/// A merge ignores all but the first 13 of a float's 52 bits of fraction.
const IGNORED_BITS: u32 = 39;

/// Values of 0 or more, each of which counts for as long as it was held.
#[derive(Default)]
pub struct TimeWeighted {
    /// Each value, and its time in nanoseconds.
    held: Vec<(f64, u64)>,
    left_by_last_merge: usize,
    range: Option<(f64, f64)>,
}

impl TimeWeighted {
    pub fn hold(&mut self, value: f64, time_ns: u64) {
        match self.held.last_mut() {
            _ if time_ns == 0 => return,
            Some((last, so_far)) if *last == value => *so_far += time_ns,
            _ => self.held.push((value, time_ns)),
        }
        let (min, max) = self.range.unwrap_or((value, value));
        self.range = Some((min.min(value), max.max(value)));
        if self.held.len() > MAX_EXACT.max(2 * self.left_by_last_merge) {
            self.merge();
        }
    }

    /// aiperf's statistics, which are all 0 where no time has passed.
    pub fn statistics(&mut self) -> [(&'static str, f64); 8] {
        self.sort();
        let total_ns = self.held.iter().map(|(_, time_ns)| time_ns).sum::<u64>().max(1) as f64;
        let mean_of = |term: &dyn Fn(f64) -> f64| {
            let terms = self.held.iter().map(|&(value, time_ns)| term(value) * time_ns as f64);
            terms.fold(0.0, |sum, term| sum + term) / total_ns
        };
        let percentile = |share: f64| {
            let mut so_far = 0;
            let reached = self.held.iter().find(|(_, time_ns)| {
                so_far += time_ns;
                so_far as f64 / total_ns >= share
            });
            reached.map_or(0.0, |(value, _)| *value)
        };
        let (mean, (min, max)) = (mean_of(&|value| value), self.range.unwrap_or_default());
        [
            ("avg", mean),
            ("p50", percentile(0.50)),
            ("p90", percentile(0.90)),
            ("p95", percentile(0.95)),
            ("p99", percentile(0.99)),
            ("min", min),
            ("max", max),
            ("std", mean_of(&|value| (value - mean).powi(2)).sqrt()),
        ]
    }

    /// The bits of floats that are not negative have the order of their values.
    fn sort(&mut self) {
        self.held.sort_unstable_by_key(|(value, _)| value.to_bits());
    }

    /// Neighbours become their weighted mean, so the mean of all stays exact.
    fn merge(&mut self) {
        self.sort();
        self.held.dedup_by(|(value, time_ns), (kept, kept_ns)| {
            let is_near = value.to_bits() >> IGNORED_BITS == kept.to_bits() >> IGNORED_BITS;
            if is_near {
                *kept_ns += *time_ns;
                *kept += (*value - *kept) * *time_ns as f64 / *kept_ns as f64;
            }
            is_near
        });
        self.left_by_last_merge = self.held.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_values_take_bounded_memory_and_keep_their_statistics() {
        let (mut values, count) = (TimeWeighted::default(), 1_000_000u64);
        // 7,919 has no factor in common with the count, so each value comes once.
        (0..count).for_each(|step| values.hold((count + step * 7919 % count) as f64, 3));
        assert!(values.held.len() <= MAX_EXACT);
        let stats = values.statistics().map(|(_, value)| value);
        let expected = [1_499_999.5, 1.5e6, 1.9e6, 1.95e6, 1.99e6, 1e6, 1_999_999.0, 288_675.13];
        let allowed = [1e-12, 2e-4, 2e-4, 2e-4, 2e-4, 0.0, 0.0, 1e-6];
        for ((found, expected), allowed) in stats.into_iter().zip(expected).zip(allowed) {
            assert!((found / expected - 1.0).abs() <= allowed, "{found} for {expected}");
        }
    }
}

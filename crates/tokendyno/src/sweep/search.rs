//! Finds the most load that meets the goals, by halving a range on a logarithmic scale.

use serde::{Deserialize, Serialize};

pub const MAX_POINTS: usize = 10;
/// The search ends once the best load that passed is within this ratio of one that failed.
const PRECISION: f64 = 1.04;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    Concurrency,
    Rate,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pub over: Load,
    #[serde(default = "Search::usual_from")]
    pub from: f64,
    #[serde(default = "Search::usual_to")]
    pub to: f64,
    /// The share of requests that must meet the goals.
    #[serde(default = "Search::usual_attainment")]
    pub attainment: f64,
}

impl Search {
    pub fn over(over: Load) -> Self {
        Self {
            over,
            from: Self::usual_from(),
            to: Self::usual_to(),
            attainment: Self::usual_attainment(),
        }
    }

    fn usual_from() -> f64 {
        1.0
    }

    fn usual_to() -> f64 {
        1024.0
    }

    fn usual_attainment() -> f64 {
        0.95
    }

    /// `tried` holds each load so far, and whether it passed.
    pub fn next(&self, tried: &[(f64, bool)]) -> Option<f64> {
        let failed =
            tried.iter().filter(|(_, passed)| !passed).map(|(load, _)| *load).reduce(f64::min);
        let (low, high) = (Self::best(tried).unwrap_or(self.from), failed.unwrap_or(self.to));
        let middle = (low * high).sqrt();
        let middle = if self.over == Load::Rate {
            format!("{middle:.2e}").parse().unwrap_or(middle)
        } else {
            middle.round()
        };
        let inner =
            Some(middle).filter(|&middle| low < middle && middle < high && high / low > PRECISION);
        // The ends of the range are tried only if the search runs into them.
        let candidates = inner.into_iter().chain([low, high]);
        candidates
            .filter(|_| tried.len() < MAX_POINTS && failed != Some(self.from))
            .find(|load| tried.iter().all(|(own, _)| own != load))
    }

    pub fn best(tried: &[(f64, bool)]) -> Option<f64> {
        tried.iter().filter(|(_, passed)| *passed).map(|(load, _)| *load).reduce(f64::max)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_capacity_is_found_within_5_percent(capacity in 0.0..1.0, over in prop::sample::select(&[Load::Concurrency, Load::Rate])) {
            let (search, capacity) = (Search { to: 100_000.0, ..Search::over(over) }, 0.5 * 400_000f64.powf(capacity));
            let mut tried = Vec::new();
            while let Some(load) = search.next(&tried) {
                tried.push((load, load <= capacity));
            }
            let reachable = (if over == Load::Rate { capacity } else { capacity.floor() }).min(search.to);
            let best = Search::best(&tried);
            prop_assert!(if capacity < 1.0 { best.is_none() } else { best >= Some(0.95 * reachable) && best <= Some(capacity) }, "{tried:?}");
        }
    }
}

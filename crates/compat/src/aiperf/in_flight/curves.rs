//! The curves that aiperf draws from the requests in flight, and their figures.

use super::flight::Quantity::{self, *};
use super::flight::Share;
use super::time_weighted::TimeWeighted;
use crate::aiperf::figures::Figure;
use crate::aiperf::metrics::Unit;

struct Curve {
    /// Its name and label over all of the time.
    whole: [&'static str; 2],
    /// The same, over the time in which there was one of `users`.
    active: Option<[&'static str; 2]>,
    /// With [`Unit::TokensPerSecondPerUser`], the quantity is divided by `users`.
    unit: Unit,
    quantity: Quantity,
    /// The requests that add to it.
    users: Quantity,
}

#[rustfmt::skip]
const CURVES: [Curve; 9] = [
    Curve { whole: ["effective_concurrency", "Effective Concurrency"], active: None, unit: Unit::Requests, quantity: Requests, users: Requests },
    Curve { whole: ["effective_decode_concurrency", "Effective Decode Concurrency"], active: None, unit: Unit::Requests, quantity: Decodes, users: Decodes },
    Curve { whole: ["effective_prefill_concurrency", "Effective Prefill Concurrency"], active: None, unit: Unit::Requests, quantity: Prefills, users: Prefills },
    Curve { whole: ["tokens_in_flight", "Tokens In Flight"], active: None, unit: Unit::Tokens, quantity: Tokens, users: Requests },
    Curve {
        whole: ["effective_decode_throughput", "Effective Decode Throughput"],
        active: Some(["active_decode_throughput", "Active Decode Throughput"]),
        unit: Unit::TokensPerSecond, quantity: DecodeRate, users: Decodes,
    },
    Curve {
        whole: ["effective_prefill_throughput", "Effective Prefill Throughput"],
        active: Some(["active_prefill_throughput", "Active Prefill Throughput"]),
        unit: Unit::TokensPerSecond, quantity: PrefillRate, users: Prefills,
    },
    Curve {
        whole: ["effective_total_throughput", "Effective Total Throughput"],
        active: Some(["active_total_throughput", "Active Total Throughput"]),
        unit: Unit::TokensPerSecond, quantity: TotalRate, users: Requests,
    },
    Curve {
        whole: ["effective_decode_throughput_per_user", "Effective Decode Throughput Per User"],
        active: Some(["active_decode_throughput_per_user", "Active Decode Throughput Per User"]),
        unit: Unit::TokensPerSecondPerUser, quantity: DecodeRate, users: Decodes,
    },
    Curve {
        whole: ["effective_prefill_throughput_per_user", "Effective Prefill Throughput Per User"],
        active: Some(["active_prefill_throughput_per_user", "Active Prefill Throughput Per User"]),
        unit: Unit::TokensPerSecondPerUser, quantity: PrefillRate, users: Prefills,
    },
];

/// For each curve, its values while it had users, and the nanoseconds in which it had none.
#[derive(Default)]
pub struct Curves([(TimeWeighted, u64); CURVES.len()]);

impl Curves {
    pub fn hold(&mut self, load: &Share, time_ns: u64) {
        for (curve, (values, idle_ns)) in CURVES.iter().zip(&mut self.0) {
            let (amount, users) = (load[curve.quantity as usize], load[curve.users as usize]);
            match curve.unit {
                _ if users == 0.0 => *idle_ns += time_ns,
                Unit::TokensPerSecondPerUser => values.hold(amount / users, time_ns),
                _ => values.hold(amount, time_ns),
            }
        }
    }

    pub fn figures(self) -> Vec<Figure> {
        let mut figures = Vec::new();
        for (curve, (mut values, idle_ns)) in CURVES.iter().zip(self.0) {
            let active = curve.active.map(|names| (names, values.statistics()));
            values.hold(0.0, idle_ns);
            let both = [(curve.whole, values.statistics())].into_iter().chain(active);
            figures.extend(both.map(|(names, stats)| Figure::new(names, curve.unit, stats)));
        }
        figures
    }
}

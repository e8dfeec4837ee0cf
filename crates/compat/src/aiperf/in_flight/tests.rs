use proptest::prelude::*;

use super::*;

const SECOND: u64 = 1_000_000_000;

fn walk(flights: &[Flight], window: Range<u64>) -> InFlight {
    let mut all = Flights::new(&std::env::temp_dir()).unwrap();
    flights.iter().for_each(|flight| all.add(flight).unwrap());
    let has_gaps = all.has_gaps();
    all.over(window.start * SECOND..window.end * SECOND, has_gaps)
}

/// Times are in seconds.
fn flight(time: Range<u64>, reads: &[(u64, u32)], input: u32, output: u32) -> Flight {
    let reads = reads.iter().map(|(at, chunks)| (at * SECOND, *chunks)).collect();
    Flight { start_ns: time.start * SECOND, end_ns: time.end * SECOND, reads, input, output }
}

fn stats<const N: usize>(figures: &[Figure], name: &str, stats: [&str; N]) -> [f64; N] {
    let figure = figures.iter().find(|figure| figure.name == name).unwrap();
    stats.map(|stat| figure.stat(stat).unwrap())
}

#[test]
fn each_figure_follows_the_requests_through_their_stages() {
    let flights = [
        flight(1..6, &[(3, 1), (5, 1)], 40, 5),
        flight(0..4, &[(1, 1), (2, 1), (4, 2)], 100, 13),
        flight(7..8, &[], 999, 0),
    ];
    let figures = walk(&flights, 0..10).finish().unwrap();
    for (name, expected) in [
        ("effective_concurrency", [1.0, 0.0, 1.0, 2.0]),
        ("effective_prefill_concurrency", [0.3, 0.0, 0.0, 1.0]),
        ("effective_decode_concurrency", [0.6, 0.0, 0.0, 2.0]),
        ("effective_prefill_throughput", [14.0, 0.0, 0.0, 100.0]),
        ("active_prefill_throughput", [140.0 / 3.0, 20.0, 20.0, 100.0]),
        // In seconds 1 to 5, the rates are 6, 3, 3 + 2, 2 and 0.
        ("effective_decode_throughput", [1.6, 0.0, 0.0, 6.0]),
        ("active_decode_throughput", [3.2, 0.0, 3.0, 6.0]),
        ("active_decode_throughput_per_user", [2.7, 0.0, 2.5, 6.0]),
        ("active_total_throughput", [156.0 / 7.0, 0.0, 4.0 + 4.0 / 3.0, 100.0]),
        // In seconds 0 to 5, there are 100, 141, 145, 146, 41 and 45.
        ("tokens_in_flight", [61.8, 0.0, 41.0, 146.0]),
    ] {
        let found = stats(&figures, name, ["avg", "min", "p50", "max"]);
        let agrees = found.iter().zip(expected).all(|(found, value)| (found - value).abs() < 1e-9);
        assert!(agrees, "{name}: {found:?}");
    }
}

#[test]
fn replies_of_one_chunk_are_spread_evenly_unless_another_has_more() {
    let (whole, streamed) = (|| flight(0..3, &[(1, 1)], 10, 9), flight(5..7, &[(6, 2)], 1, 2));
    for (flights, rate, tokens) in
        [(vec![whole()], 4.0, 19.0), (vec![whole(), streamed], 0.0, 10.0)]
    {
        let figures = walk(&flights, 0..7).finish().unwrap();
        assert_eq!(stats(&figures, "active_decode_throughput", ["max"]), [rate]);
        assert_eq!(stats(&figures, "tokens_in_flight", ["max"]), [tokens]);
    }
}

proptest! {
    #[test]
    fn no_token_is_lost_and_each_slice_counts_the_requests_that_cross_it(
        requests in prop::collection::vec(
            (0..20u64, prop::collection::vec((1..4u64, 1..4u32), 2..6), 1..9000u32, 1..500u32),
            1..12,
        ),
        skipped in 1..4usize,
    ) {
        let flights = Vec::from_iter(requests.iter().map(|(start, gaps, input, output)| {
            let mut at = *start;
            let reads = Vec::from_iter(gaps.iter().map(|(gap, chunks)| {
                at += gap;
                (at, *chunks)
            }));
            flight(*start..at + 1, &reads, *input, *output)
        }));
        let mut in_flight = walk(&flights, 0..40);
        for at_ns in (0..40).step_by(skipped).map(|second| second * SECOND) {
            let slice = in_flight.slice(at_ns..at_ns + SECOND).unwrap();
            let flying = flights.iter().filter(|one| (one.start_ns..one.end_ns).contains(&at_ns));
            let count = flying.count() as f64;
            prop_assert_eq!(stats(&slice, "effective_concurrency", ["min", "max"]), [count; 2]);
        }
        let figures = in_flight.finish().unwrap();
        let input: u32 = flights.iter().map(|flight| flight.input).sum();
        let output: u32 = flights.iter().map(|flight| flight.output - 1).sum();
        for (name, tokens) in [("prefill", input), ("decode", output), ("total", input + output)] {
            let [mean, min] = stats(&figures, &format!("effective_{name}_throughput"), ["avg", "min"]);
            prop_assert!((40.0 * mean - f64::from(tokens)).abs() < 1e-6 && min == 0.0);
        }
    }
}

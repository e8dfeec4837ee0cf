//! What no plan may hold, whichever flags or file it came from.

use std::time::Duration;

use crate::{Api, Plan, Seconds, Workload};

const MAX_IO_THREADS: u32 = 256;
const MIN_SCRAPE_INTERVAL: Duration = Duration::from_millis(10);

impl Plan {
    /// Each is one finding, with its remedy.
    pub fn faults(&self) -> Vec<String> {
        let is_zero = |time: Option<Seconds>| time.is_some_and(|time| time.get().is_zero());
        let is_share = |share: f64| (0.0..=1.0).contains(&share);
        let (client, warmup) = (&self.client, &self.warmup);
        let range = self.workload.replay().and_then(|replay| replay.start_range);
        let deviations = match self.workload {
            Workload::Synthetic(own) => [own.input_stddev, own.output_stddev],
            Workload::Traces { .. } => [0.0; 2],
        };
        let text_field = if self.target.api == Api::Chat { "messages" } else { "prompt" };
        let owned = [text_field, "stream"]
            .into_iter()
            .find(|name| self.target.extra_body.contains_key(*name));
        let faults = [
            (is_zero(self.stop.duration), "the duration must be more than 0".into()),
            (
                is_zero(Some(client.stall_timeout)) || is_zero(client.request_timeout),
                "a timeout must be more than 0".into(),
            ),
            (
                client.io_threads.is_some_and(|threads| threads.get() > MAX_IO_THREADS),
                format!("--io-threads can be at most {MAX_IO_THREADS}"),
            ),
            (
                self.scraping.interval.get() < MIN_SCRAPE_INTERVAL,
                "the interval of scrapes must be at least 10 ms".into(),
            ),
            (
                range.is_some_and(|range| {
                    !(is_share(range.min) && is_share(range.max) && range.min <= range.max)
                }),
                "the start ratios must be from 0 to 1, with the min no greater than the max".into(),
            ),
            (
                !is_share(self.max_failure_rate) || !self.stop.failure_share.is_none_or(is_share),
                "a share of failures must be from 0 to 1".into(),
            ),
            (
                !deviations.iter().all(|own| (0.0..1e9).contains(own)),
                "a standard deviation must be 0 or more".into(),
            ),
            (
                warmup.requests_per_lane.is_some() && warmup.duration.is_some(),
                "a warm-up goes by requests for each lane or by time; leave out one of them".into(),
            ),
            (
                owned.is_some(),
                format!(
                    "the field {:?} of the body cannot be replaced; leave it out",
                    owned.unwrap_or_default()
                ),
            ),
        ];
        faults.into_iter().filter_map(|(holds, fault)| holds.then_some(fault)).collect()
    }
}

//! Records a server's Prometheus metrics during a run. Each endpoint has a thread of its own, so
//! a slow one delays no other, and none delays the load.

mod page;

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use tokendyno_http::Pages;
use tokendyno_plan::{Plan, Secrets};
use tokendyno_record::{Error, LogWriter, Scrape};

pub use crate::page::Differ;

const TIMEOUT: Duration = Duration::from_secs(5);
/// The longest that the load waits for the first scrapes.
const MAX_FIRST_WAIT: Duration = Duration::from_secs(2);

pub struct Scraper {
    triggers: Vec<Sender<()>>,
    threads: Vec<JoinHandle<Result<(), Error>>>,
}

/// The requests that an engine is working on or has queued, if the page tells.
pub fn active_requests(page: &str) -> Option<f64> {
    const GAUGES: [&str; 5] = [
        "num_requests_running",
        "num_requests_waiting",
        "num_running_reqs",
        "num_queue_reqs",
        "requests_processing",
    ];

    let Scrape { new, changed, .. } = Differ::default().take(page);
    let counts = changed
        .into_iter()
        .filter(|(number, _)| GAUGES.iter().any(|name| new[*number as usize].name.ends_with(name)));
    counts.filter_map(|(_, count)| count).reduce(|sum, count| sum + count)
}

struct Endpoint {
    index: u32,
    url: String,
    pages: Pages,
    differ: Differ,
    /// The user named it, so it is tried even if it has never answered.
    is_named: bool,
    has_answered: bool,
    log: Arc<Mutex<LogWriter>>,
}

impl Scraper {
    /// Returns once each endpoint has been asked, so that counters have their values before any load.
    pub fn start(plan: &Plan, secrets: &Secrets, log: LogWriter) -> std::io::Result<Self> {
        let (log, interval) = (Arc::new(Mutex::new(log)), plan.scraping.interval.get());
        let (asked, all_asked) = bounded::<()>(0);
        let mut scraper = Self { triggers: Vec::new(), threads: Vec::new() };
        for (index, url) in (0..).zip(plan.metrics_urls()) {
            let is_under = |base: &dyn ToString| {
                url.strip_prefix(&base.to_string())
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            // The key is the server's, so other hosts do not get it.
            let secrets = if plan.target.urls().any(|base| is_under(base)) {
                secrets.clone()
            } else {
                Secrets::default()
            };
            let is_named = plan.scraping.urls.iter().any(|base| is_under(base));
            let roots = tokendyno_http::roots_for(url.starts_with("https"), plan.target.insecure);
            let pages = Pages::new(roots.as_deref(), secrets, TIMEOUT);
            let endpoint = Endpoint {
                index,
                url,
                pages,
                differ: Differ::default(),
                is_named,
                has_answered: false,
                log: Arc::clone(&log),
            };
            let ((trigger, triggers), asked) = (bounded(1), asked.clone());
            let thread = thread::Builder::new().name(format!("scrape-{index}"));
            scraper.threads.push(thread.spawn(move || endpoint.run(interval, &triggers, asked))?);
            scraper.triggers.push(trigger);
        }
        drop(asked);
        let _ = all_asked.recv_timeout(MAX_FIRST_WAIT);
        Ok(scraper)
    }

    /// Scrapes out of turn, and does not wait.
    pub fn scrape_now(&self) {
        self.triggers.iter().for_each(|trigger| _ = trigger.try_send(()));
    }

    /// Goes on for `settle`, and then makes the last scrapes.
    pub fn finish(self, settle: Duration) -> Result<(), Error> {
        if self.threads.iter().any(|thread| !thread.is_finished()) {
            thread::sleep(settle);
        }
        drop(self.triggers);
        self.threads
            .into_iter()
            .try_for_each(|thread| thread.join().expect("scraping does not panic"))
    }
}

impl Endpoint {
    fn run(
        mut self,
        interval: Duration,
        triggers: &Receiver<()>,
        asked: Sender<()>,
    ) -> Result<(), Error> {
        let mut is_gone = self.scrape()?;
        drop(asked);
        let mut next = Instant::now() + interval;
        while !is_gone {
            let woken = triggers.recv_deadline(next);
            is_gone = self.scrape()? || woken == Err(RecvTimeoutError::Disconnected);
            while next <= Instant::now() {
                next += interval;
            }
        }
        Ok(())
    }

    /// Returns whether to give this endpoint up.
    fn scrape(&mut self) -> Result<bool, Error> {
        let (unix, start) = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now());
        let text = self.fetch();
        let took_ns = start.elapsed().as_nanos() as u64;
        self.has_answered |= text.is_ok();
        let found = text.map_or_else(
            |error| Scrape { error: Some(error), ..Scrape::default() },
            |text| self.differ.take(&text),
        );
        let scrape =
            Scrape { endpoint: self.index, unix_ns: unix.as_nanos() as u64, took_ns, ..found };
        let mut log = self.log.lock().expect("writing does not panic");
        log.append(&scrape).and_then(|()| log.flush())?;
        Ok(!self.has_answered && !self.is_named)
    }

    fn fetch(&mut self) -> Result<String, String> {
        let checked = |(status, text): (u16, String)| match status {
            200 if page::is_prometheus(&text) => Ok(text),
            200 => Err("it is not Prometheus text".to_owned()),
            _ => Err(format!("HTTP {status}")),
        };
        let first = checked(self.pages.get(&self.url)?);
        // TensorRT-LLM has JSON at the usual place.
        let other = format!("{}/prometheus/metrics", self.url.trim_end_matches("/metrics"));
        if first.is_err()
            && !self.has_answered
            && let Ok(text) = self.pages.get(&other).and_then(checked)
        {
            self.url = other;
            return Ok(text);
        }
        first
    }
}

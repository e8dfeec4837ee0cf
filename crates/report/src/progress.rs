use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::text::{figure, whole};

const BAR_STEPS: u64 = 1000;
/// A log gets a line this often at first, and less often as the run grows long.
const FIRST_LINE_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_LINE_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default)]
pub struct Snapshot {
    pub is_warming_up: bool,
    /// Like the counts, it starts again after the warm-up.
    pub elapsed: Duration,
    /// From 0 to 1, by whichever limit is nearest.
    pub done: f64,
    pub succeeded: u64,
    pub failed: u64,
    pub in_flight: u64,
    pub output_tokens: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Progress {
    /// A bar on a terminal, and plain lines otherwise.
    #[default]
    Auto,
    Lines(Duration),
    Off,
}

/// Progress on standard error.
pub struct ProgressDisplay {
    style: Progress,
    bar: Option<ProgressBar>,
    began: Instant,
    last_line: Duration,
}

impl ProgressDisplay {
    pub fn start(style: Progress) -> Self {
        let is_capable = std::env::var_os("TERM").is_some_and(|name| name != "dumb");
        let bar =
            (style == Progress::Auto && std::io::stderr().is_terminal() && is_capable).then(|| {
                let style = ProgressStyle::with_template("{bar:16} {wide_msg}");
                ProgressBar::new(BAR_STEPS).with_style(style.expect("the template is valid"))
            });
        Self { style, bar, began: Instant::now(), last_line: Duration::ZERO }
    }

    pub fn warn(&self, message: &str) {
        let write = || _ = writeln!(std::io::stderr(), "warning: {message}");
        self.bar.as_ref().map_or_else(write, |bar| bar.suspend(write));
    }

    pub fn show(&mut self, now: &Snapshot) {
        let interval = match self.style {
            Progress::Auto => {
                (self.last_line / 6).clamp(FIRST_LINE_INTERVAL, LONGEST_LINE_INTERVAL)
            }
            Progress::Lines(interval) => interval,
            Progress::Off => return,
        };
        if let Some(bar) = &self.bar {
            bar.set_position((now.done * BAR_STEPS as f64) as u64);
            bar.set_message(describe(now));
        } else if self.began.elapsed() >= self.last_line + interval {
            self.last_line += interval;
            // A closed log must not end the run.
            let _ = writeln!(std::io::stderr(), "{}", describe(now));
        }
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}

fn describe(now: &Snapshot) -> String {
    let [succeeded, failed, in_flight] = [now.succeeded, now.failed, now.in_flight].map(whole);
    let rate = figure(now.output_tokens as f64 / now.elapsed.as_secs_f64().max(1e-3));
    let (seconds, done) = (now.elapsed.as_secs(), (now.done * 100.0).floor());
    let stage = if now.is_warming_up { "warm-up".into() } else { format!("{done:>3}%") };
    format!(
        "{stage} {seconds} s: {succeeded} ok, {failed} failed, {in_flight} in flight, {rate} tokens/s"
    )
}

//! A bar on a terminal, and plain lines elsewhere. Small files get neither.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use indicatif::{DecimalBytes, ProgressBar, ProgressFinish, ProgressStyle};

use crate::settings;

const MIN_BYTES: u64 = 1_000_000;
const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) enum Progress {
    Silent,
    Bar(ProgressBar),
    Lines { label: String, total: Option<u64>, next: Instant },
}

impl Progress {
    pub fn start(label: String, total: Option<u64>) -> Self {
        if total.is_some_and(|total| total < MIN_BYTES)
            || settings::is_on("HF_HUB_DISABLE_PROGRESS_BARS")
        {
            return Self::Silent;
        }
        if !stderr().is_terminal() {
            return Self::Lines { label, total, next: Instant::now() };
        }
        let style = ProgressStyle::with_template("{bar:16} {decimal_bytes:>10} {wide_msg}");
        let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style.expect("the template is valid"));
        Self::Bar(bar.with_message(label).with_finish(ProgressFinish::AndClear))
    }

    pub fn show(&mut self, done: u64) {
        match self {
            Self::Bar(bar) => bar.set_position(done),
            Self::Lines { label, total, next } if done >= MIN_BYTES && Instant::now() >= *next => {
                *next = Instant::now() + LINE_INTERVAL;
                let total = total.map(|total| format!(" of {}", DecimalBytes(total)));
                say(&format!(
                    "Downloading {label}: {}{}",
                    DecimalBytes(done),
                    total.unwrap_or_default()
                ));
            }
            _ => {}
        }
    }
}

pub(crate) fn say(line: &str) {
    let _ = writeln!(stderr(), "{line}");
}

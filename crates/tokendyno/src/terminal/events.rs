//! Shows a runner's events.

use std::sync::Mutex;

use tokendyno_analysis::words::span;
use tokendyno_analysis::{PointStatus, Purpose, SweepPoint};
use tokendyno_hub::Observer;
use tokendyno_report::printable;
use tokendyno_runner::{Event, Progress, Runner};

use super::progress::{ProgressDisplay, ProgressMode};
use super::{output, results};
use crate::signals;

/// What a command shows while it works.
#[derive(Clone, Copy)]
pub struct Terminal {
    pub progress: ProgressMode,
    /// What the first load sends is said before it begins.
    pub announces: bool,
    /// Standard output is kept for the result's JSON.
    pub is_json: bool,
}

struct Screen {
    terminal: Terminal,
    load: Option<ProgressDisplay>,
    /// The seconds that were left of a sweep when its latest point began.
    sweep_left_s: Option<f64>,
    is_adaptive: bool,
    downloads: Observer,
}

impl Default for Terminal {
    fn default() -> Self {
        Self { progress: ProgressMode::Auto, announces: true, is_json: false }
    }
}

impl Terminal {
    /// For work whose loads are not worth showing.
    pub const QUIET: Self = Self { progress: ProgressMode::Off, announces: false, is_json: false };

    /// A runner whose events are shown here.
    pub fn runner(self) -> Runner {
        let screen = Screen {
            terminal: self,
            load: None,
            sweep_left_s: None,
            is_adaptive: false,
            downloads: tokendyno_hub::print_downloads(),
        };
        let screen = Mutex::new(screen);
        Runner::new()
            .with_executable(std::env::current_exe().ok())
            .on_event(move |event| screen.lock().expect("printing does not panic").show(event))
    }
}

impl Screen {
    fn show(&mut self, event: Event) {
        if matches!(
            event,
            Event::Started { .. } | Event::PointStarted { .. } | Event::CaseStarted { .. }
        ) {
            signals::catch();
        }
        // What one stage has freed would otherwise stay resident while the next one grows.
        if matches!(event, Event::Check(_) | Event::Started { .. } | Event::LoadEnded) {
            mimalloc::collect(true);
        }
        match event {
            Event::Check(_) | Event::Request(_) => {}
            Event::Download(download) => (self.downloads)(download),
            Event::Started { plan, out } => {
                if std::mem::take(&mut self.terminal.announces) {
                    let mut plan = plan.clone();
                    plan.plan.stop.duration.take_if(|_| self.is_adaptive);
                    output::status(&results::announcement(&plan, out));
                }
                self.load = Some(ProgressDisplay::start(self.terminal.progress, self.sweep_left_s));
            }
            Event::Progress { totals, recent } => {
                // A search's point is far shorter than the duration that `done` counts towards.
                let done = if self.is_adaptive { totals.done.floor() } else { totals.done };
                self.load
                    .iter_mut()
                    .for_each(|load| load.show(&Progress { done, ..*totals }, recent))
            }
            Event::LoadEnded => self.load = None,
            Event::PointStarted { name, place, is_adaptive } => {
                self.is_adaptive = is_adaptive;
                let place = place
                    .map_or("of a search".into(), |(number, count)| format!("{number} of {count}"));
                output::status(&format!("Point {place}: {name}"));
            }
            Event::TimeLeft(left) => {
                self.sweep_left_s = (left.unknown_points == 0).then_some(left.server_time_s);
                output::status(&format!("  The rest of the sweep takes {left}."));
            }
            Event::ServerStarting { log } => {
                output::status(&format!(
                    "  Starting the server; its log is {}",
                    printable(&log.to_string_lossy())
                ));
            }
            // A search means these to miss as often as not.
            Event::PointFinished(
                point @ SweepPoint {
                    purpose: Some(Purpose::Scout | Purpose::Refine | Purpose::Confirm),
                    status: PointStatus::Passed | PointStatus::Failed,
                    ..
                },
            ) => {
                let outcome = match (point.status, point.slo_met) {
                    (PointStatus::Passed, _) => "met the SLO",
                    (_, Some(false)) => "missed the SLO",
                    _ => "did not hold this load",
                };
                output::status(&format!(
                    "  It {outcome}, in {}.",
                    span(point.server_time_s.unwrap_or(0.0))
                ));
            }
            Event::PointFinished(point) => {
                let why = point.finding_message.as_ref().map(|message| format!("Why: {message}"));
                let lines = [Some(point.cause.clone()).filter(|cause| !cause.is_empty()), why];
                lines
                    .iter()
                    .flatten()
                    .for_each(|line| output::status(&format!("  {}", printable(line))));
            }
            Event::CaseStarted { name, place: (number, count) } => {
                output::status(&format!("Case {number} of {count}: {}", printable(name)))
            }
            Event::CaseFinished { console: "", .. } => {}
            Event::CaseFinished { console, .. } if self.terminal.is_json => output::status(console),
            Event::CaseFinished { console, .. } => output::result(&format!("{console}\n")),
            Event::Note(note) => output::status(&printable(note)),
            Event::Warning(message) => match &self.load {
                Some(load) => load.suspend(|| output::warning(message)),
                None => output::warning(message),
            },
            Event::Error(message) => output::error_lines(message),
        }
    }
}

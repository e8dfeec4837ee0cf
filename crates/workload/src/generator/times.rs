//! When sessions start, and how their requests follow each other.

use std::sync::Arc;
use std::time::Duration;

use tokendyno_schedule::{Anchor, Edge, Graph, SessionSource};

use super::{RequestGenerator, SessionSpec};
use crate::Dataset;

impl RequestGenerator {
    /// The recorded start of each trace, counted from the first. Empty if the dataset has no times.
    pub fn arrivals(&self) -> Vec<Duration> {
        match &*self.dataset {
            Dataset::Synthetic(_) | Dataset::Prompts(_) => Vec::new(),
            // A Weka trace counts from its own start.
            Dataset::Traces(corpus) => vec![Duration::ZERO; corpus.traces().len()],
            Dataset::Log(log) => {
                let starts = log.sessions.iter().map(|session| session.rows[0].timestamp);
                let first = starts.clone().flatten().next().unwrap_or_default();
                let since_first =
                    starts.map(|start| start.unwrap_or_default().saturating_sub(first));
                since_first.map(|time| self.timing.scaled(time)).collect()
            }
        }
    }

    /// When each request of a session was recorded from its first, if that is known, and its pauses.
    pub fn recorded_times(&self, session: u64) -> (Vec<Option<Duration>>, Vec<Duration>) {
        match self.spec(session) {
            SessionSpec::Warmup => Default::default(),
            SessionSpec::Listed(entry) => {
                (Vec::new(), entry.later.iter().map(|turn| turn.pause).collect())
            }
            SessionSpec::Prompt(chat) => (Vec::new(), chat.pauses().collect()),
            SessionSpec::Trace { trace, .. } => (Vec::new(), trace.pauses().collect()),
            SessionSpec::Log { session, .. } => {
                let since_first =
                    |time: Option<Duration>| Some(time?.saturating_sub(session.rows[0].timestamp?));
                let offsets = session
                    .rows
                    .iter()
                    .map(|row| Some(self.timing.scaled(since_first(row.timestamp)?)));
                (
                    offsets.collect(),
                    session.pauses().map(|pause| self.timing.scaled(pause)).collect(),
                )
            }
        }
    }
}

/// Turns that each follow the reply before them after a pause.
fn chain(pauses: impl Iterator<Item = Duration>) -> Arc<Graph> {
    let edge = |(delay, to)| Edge { from: to - 1, to, anchor: Anchor::Ended, delay };
    let edges = Vec::from_iter(pauses.zip(1..).map(edge));
    Graph::new(edges.len() as u32 + 1, edges).expect("a chain has no cycle").into()
}

impl SessionSource for RequestGenerator {
    fn graph(&self, session: u64) -> Arc<Graph> {
        Arc::clone(match self.spec(session) {
            SessionSpec::Prompt(chat) if chat.settings.has_turns() => return chain(chat.pauses()),
            SessionSpec::Listed(entry) if !entry.later.is_empty() => {
                return chain(entry.later.iter().map(|turn| turn.pause));
            }
            SessionSpec::Warmup | SessionSpec::Listed(_) | SessionSpec::Prompt(_) => &self.single,
            SessionSpec::Trace { trace, .. } => trace.graph(),
            SessionSpec::Log { session, .. } if session.rows.len() == 1 => &self.single,
            SessionSpec::Log { log, session, .. } => return log.graph(session, self.timing).into(),
        })
    }

    fn ends_at_failure(&self) -> bool {
        self.is_mlperf()
    }

    /// Only the first session of each slot is asked, so its number is its slot's.
    fn start_point(&self, session: u64) -> Option<Duration> {
        let SessionSpec::Trace { trace, .. } = self.spec(session) else { return None };
        Some(trace.start_point(self.replay.start_range?, self.seed, session))
    }
}

//! Summaries and progress, as people read them.

mod agreement;
mod checklist;
mod console;
mod gate;
mod markup;
mod plan;
mod progress;
mod score;
mod text;

pub use agreement::render_agreement;
pub use checklist::render_checklist;
pub use console::{describe_doubts, render_summary};
pub use gate::{gate_junit, gate_markdown, render_gate};
pub use plan::describe_plan;
pub use progress::{Progress, ProgressDisplay, Snapshot};
pub use score::render_scores;
pub use text::{counted, figure, printable, whole};

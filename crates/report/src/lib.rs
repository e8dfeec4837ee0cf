//! Summaries and progress, as people read them.

mod console;
mod progress;
mod text;

pub use console::{describe_plan, render_summary};
pub use progress::{ProgressDisplay, Snapshot};
pub use text::printable;

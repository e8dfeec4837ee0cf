//! Summaries and progress, as people read them.

mod agreement;
mod console;
mod progress;
mod text;

pub use agreement::render_agreement;
pub use console::{describe_plan, render_summary};
pub use progress::{ProgressDisplay, Snapshot};
pub use text::printable;

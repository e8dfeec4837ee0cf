//! Accuracy tests. A [`Task`] makes [`Question`]s of a dataset, and a [`Grader`] marks the answers.

mod builtin;
mod folder;
mod grade;
mod pupil;
mod questions;
mod rows;
mod score;
mod task;

pub use builtin::{AISBENCH_CONFIGS, TASKS};
pub use folder::{Answer, Definition, EvalFolder, Graded};
pub use grade::{Comparison, Extraction, Grader, Mark, Reasoning};
pub use pupil::Pupil;
pub use questions::{Message, Paper, Question, Wording};
pub use score::{Disagreement, Score, Scores};
pub use task::{Protocol, Source, Task};

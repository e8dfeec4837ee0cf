//! The product as a whole, with no data from outside the repository.

mod measurement;
mod refusals;
mod runs;
mod scripted;
mod sim;
mod stored;
#[path = "../support/mod.rs"]
mod support;

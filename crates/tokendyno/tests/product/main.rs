//! The product as a whole, with no data from outside the repository.

mod agreement;
mod calibration;
mod convert;
mod evals;
mod faults;
mod gates;
mod hub;
mod manual;
mod measurement;
mod model;
mod pacing;
mod preflight;
mod profile;
mod prompts;
mod ranks;
mod refusals;
mod released;
mod reports;
mod runs;
mod scenarios;
mod scraping;
mod scripted;
mod serving;
mod sim;
mod stand_in;
mod stored;
#[path = "../support/mod.rs"]
mod support;
mod sweeps;

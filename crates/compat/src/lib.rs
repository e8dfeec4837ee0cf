//! One module for each replaced tool: its flags become a plan, and our records its files.

pub mod aiperf;
mod probes;
pub mod serving;
mod stats;

pub use probes::ProbeFlags;

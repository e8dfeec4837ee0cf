mod flags;
mod resolve;

pub use flags::Flags;

use crate::{Exit, measure};

pub fn execute(flags: Flags) -> anyhow::Result<Exit> {
    let plan = resolve::plan(&flags)?;
    let key = super::api_key(flags.server.api_key.as_deref())?;
    measure::measure(&flags.output.order(plan, key))
}

mod flags;
mod resolve;

pub use flags::Flags;

use crate::preflight::Order;
use crate::{Exit, measure};

pub fn execute(flags: Flags) -> anyhow::Result<Exit> {
    let earlier = resolve::earlier(&flags)?;
    let plan = resolve::plan(&flags, earlier.as_ref())?;
    let key = super::api_key(flags.server.api_key.as_deref())?;
    measure::measure(&Order { earlier, ..flags.output.order(plan, key) })
}

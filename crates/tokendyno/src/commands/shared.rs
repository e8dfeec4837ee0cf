//! Flags that several commands have.

use anyhow::{Context, Result, ensure};
use clap::Args;
use tokendyno_compat::ProbeFlags;
use tokendyno_plan::{
    Address, DEFAULT_URL, Hardware, NO_TOKENIZER, Plan, Route, Seconds, Secrets, Target,
};

use super::{OutputFlags, TOKENIZER_HELP};
use crate::preflight::Order;

#[derive(Args)]
#[command(next_help_heading = "Cost")]
pub struct HardwareFlags {
    /// The server's GPUs, for figures per GPU
    #[arg(long, value_name = "N")]
    pub gpus: Option<f64>,
    /// Of one GPU, in any currency, for the price of a million tokens
    #[arg(long, value_name = "PRICE", conflicts_with = "price_per_hour")]
    price_per_gpu_hour: Option<f64>,
    /// Of the whole server
    #[arg(long, value_name = "PRICE")]
    price_per_hour: Option<f64>,
}

impl HardwareFlags {
    pub fn over(&self, base: Hardware) -> Hardware {
        let given = Hardware {
            gpus: self.gpus.or(base.gpus),
            price_per_gpu_hour: self.price_per_gpu_hour,
            price_per_hour: self.price_per_hour,
        };
        if self.price_per_gpu_hour.or(self.price_per_hour).is_some() {
            given
        } else {
            Hardware { gpus: given.gpus, ..base }
        }
    }
}

/// The server, for commands whose requests are worded by a protocol.
#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct ConnectionFlags {
    /// The server's address
    #[arg(long, default_value = DEFAULT_URL)]
    pub url: String,
    /// A path in place of the API's usual one; the values of its query are never stored
    #[arg(long, value_name = "PATH")]
    route: Option<Route>,
    /// [default: the file's, or else the server's first]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    #[arg(long, value_name = "ID_OR_DIR", help = format!("{TOKENIZER_HELP}; with one, the server's counts are checked"))]
    tokenizer: Option<String>,
    /// Sent as a bearer token, and never stored
    #[arg(long, value_name = "KEY", env = "OPENAI_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// A header for each request, which replaces ours of that name; its value is never stored
    #[arg(long, short = 'H', value_name = "NAME:VALUE")]
    header: Vec<String>,
    /// Accept any certificate
    #[arg(long)]
    insecure: bool,
    /// How long the server may take to come up
    #[arg(long, value_name = "TIME")]
    wait: Option<Seconds>,
    /// The share of requests that may fail
    #[arg(long, value_name = "SHARE", value_parser = tokendyno_plan::parse::share, default_value = "5%")]
    max_failure_rate: f64,
    /// Keep each request's body in requests.jsonl
    #[arg(long)]
    save_requests: bool,
    #[command(flatten)]
    probes: ProbeFlags,
}

impl ConnectionFlags {
    pub fn order(&self, output: &OutputFlags) -> Result<Order> {
        let mut plan = Plan { max_failure_rate: self.max_failure_rate, ..Plan::default() };
        let address: Address = self.url.parse().context("--url")?;
        let route = route_of(&address, self.route.as_ref())?;
        plan.target =
            Target { route, ..Target::new(address.base, Vec::from_iter(self.model.clone())) };
        (plan.target.insecure, plan.client.save_requests) = (self.insecure, self.save_requests);
        plan.tokenizer = self.tokenizer.as_ref().map_or(Ok(NO_TOKENIZER.into()), |given| {
            tokendyno_plan::parse::tokenizer_source(given, None)
        })?;
        let secrets = Secrets::new(self.api_key.as_deref(), &self.header)?;
        Ok(Order {
            wait: self.wait.map(|time| time.get()).unwrap_or_default(),
            probes: self.probes,
            ..output.order(plan, secrets)
        })
    }
}

/// The route that `--url` ends in, or else that of `--route`.
pub fn route_of(address: &Address, flag: Option<&Route>) -> Result<Option<Route>> {
    ensure!(
        address.route.is_none() || flag.is_none(),
        "--url ends in a route, and --route gives another; leave out one of them"
    );
    Ok(address.route.as_ref().or(flag).cloned())
}

//! One module for each command: its flags, and how they become a call.

pub mod calibrate;
pub mod compare;
pub mod demo;
pub mod eval;
pub mod gate;
pub mod manual;
pub mod profile;
pub mod report;
pub mod run;
pub mod scenario;
pub mod serving;
pub mod sim;
pub mod sweep;
pub mod tokenizer;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use tokendyno_plan::{Hardware, Plan, Secrets};

use crate::measure::{self, Measured};
use crate::preflight::{self, Order};
use crate::{Exit, output};

const TOKENIZER_HELP: &str =
    "A model's folder, a hub id as [modelscope:]ORG/NAME[@REVISION], or `builtin`";

/// Where a measurement's results go.
#[derive(Args)]
#[command(next_help_heading = "Results")]
pub struct OutputFlags {
    /// The run directory [default: a new folder under ./runs]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace the run that --out already holds
    #[arg(long, requires = "out")]
    pub overwrite: bool,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

impl OutputFlags {
    fn order(&self, plan: Plan, secrets: Secrets) -> Order {
        let out = self.out.clone().unwrap_or_else(|| new_folder(Path::new("runs")));
        Order { overwrite: self.overwrite, ..Order::new(plan, secrets, out) }
    }

    fn carry_out(&self, order: &Order) -> Result<Exit> {
        let Measured { run, trouble } = measure::measure(order, preflight::prepare(order)?)?;
        output::forget_other_results(run.path(), "plan.json")?;
        let published = output::summarize(&run)
            .and_then(|summary| output::print(&run, &summary, self.json).map(|()| summary));
        Ok(trouble.map_or(published, Err).map(|summary| output::exit_for(&summary)).unwrap_or_else(
            |error| {
                output::error(&error);
                Exit::Failed
            },
        ))
    }
}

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
    fn over(&self, base: Hardware) -> Hardware {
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
    #[arg(long, default_value = tokendyno_plan::DEFAULT_URL)]
    url: String,
    /// [default: the file's, or else the server's first]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    #[arg(long, value_name = "ID_OR_DIR", help = format!("{TOKENIZER_HELP}; with one, the server's counts are checked"))]
    tokenizer: Option<String>,
    /// Sent as a bearer token, and never stored
    #[arg(long, value_name = "KEY", env = "OPENAI_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// One more header for each request; its value is never stored
    #[arg(long, short = 'H', value_name = "NAME:VALUE")]
    header: Vec<String>,
    /// Accept any certificate
    #[arg(long)]
    insecure: bool,
    /// How long the server may take to come up
    #[arg(long, value_name = "TIME")]
    wait: Option<tokendyno_plan::Seconds>,
    /// The share of requests that may fail
    #[arg(long, value_name = "SHARE", value_parser = tokendyno_plan::parse::share, default_value = "5%")]
    max_failure_rate: f64,
    /// Keep each request's body in requests.jsonl
    #[arg(long)]
    save_requests: bool,
    #[command(flatten)]
    probes: tokendyno_compat::ProbeFlags,
}

impl ConnectionFlags {
    fn order(&self, output: &OutputFlags) -> Result<Order> {
        let mut plan = Plan { max_failure_rate: self.max_failure_rate, ..Plan::default() };
        plan.target = tokendyno_plan::Target::new(
            anyhow::Context::context(self.url.parse(), "--url")?,
            Vec::from_iter(self.model.clone()),
        );
        (plan.target.insecure, plan.client.save_requests) = (self.insecure, self.save_requests);
        plan.tokenizer =
            self.tokenizer.as_ref().map_or(Ok(tokendyno_plan::NO_TOKENIZER.into()), |given| {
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

pub fn new_folder(parent: &Path) -> PathBuf {
    // Jobs that start in the same second each need their own.
    let (now, tag) = (jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), rand::random::<u16>());
    parent.join(format!("{now}-{tag:04x}"))
}

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use serde_json::json;
use tokendyno_http::Server;
use tokendyno_plan::parse::tokenizer_source;
use tokendyno_plan::{BaseUrl, DEFAULT_URL, Secrets, draw_seed};
use tokendyno_report::{printable, render_agreement};

use super::read_template;
use crate::commands::TOKENIZER_HELP;
use crate::{Exit, output, preflight, sources};

const PROMPT_BYTES: usize = 1500;

/// Compare a tokenizer's ids with a server's; exits 1 if they differ
#[derive(Args)]
pub struct Flags {
    /// The server's address
    #[arg(long, default_value = DEFAULT_URL)]
    url: String,
    /// The model [default: the server's first]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    #[arg(long, value_name = "ID_OR_DIR", help = format!("{TOKENIZER_HELP} [default: what the server names]"))]
    tokenizer: Option<String>,
    /// A branch, tag or commit of a hub id; the same as ID@REVISION
    #[arg(long, visible_alias = "revision", value_name = "REVISION", requires = "tokenizer")]
    tokenizer_revision: Option<String>,
    /// A Jinja template to use in place of the model's
    #[arg(long, value_name = "FILE")]
    chat_template: Option<PathBuf>,
    /// Sent as a bearer token, and never stored
    #[arg(long, value_name = "KEY", env = "OPENAI_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(flags: &Flags) -> Result<Exit> {
    let url: BaseUrl = flags.url.parse().context("--url")?;
    let template = read_template(flags.chat_template.as_ref())?;
    let roots = tokendyno_http::roots_for(url.is_https(), false);
    let server = Server::new(&url, &Secrets::new(flags.api_key.as_deref(), &[])?, roots.as_deref());
    let served = server.models()?;
    let model = flags.model.as_ref().or(served.first().map(|model| &model.id));
    preflight::check_listed(flags.model.as_slice(), &served)?;
    let source = match &flags.tokenizer {
        Some(given) => tokenizer_source(given, flags.tokenizer_revision.as_deref())?,
        None => sources::served_tokenizer(model, &served)?,
    };
    let tokenizer = sources::load_tokenizer(&source)?;
    let (model, prompt) = (model.map(String::as_str), generated_prompt());
    let agreement =
        tokendyno_probe::check_tokenizer(&server, model, &tokenizer, template.as_ref(), &prompt)?;
    output::result(&if flags.json {
        let explanation =
            agreement.first_difference().map(|(_, difference)| difference.cause.explanation());
        let report = json!({
            "tokenizer": source, "agrees": agreement.agrees(), "likely_cause": explanation,
            "compared": agreement.compared, "findings": agreement.findings,
        });
        format!("{report:#}\n")
    } else {
        format!("{:<18}{}\n{}", "Tokenizer", printable(&source), render_agreement(&agreement))
    });
    match agreement.agrees() {
        Some(true) => Ok(Exit::Passed),
        Some(false) => Ok(Exit::Failed),
        None => bail!(
            "{url} tells neither ids nor usage, so nothing was compared; check --url and --model"
        ),
    }
}

/// Text as prompts are cut from, and new each time, so that it shares no prefix with a run.
fn generated_prompt() -> String {
    let text = tokendyno_workload::generated_text(draw_seed());
    text[..text.floor_char_boundary(PROMPT_BYTES)].trim().into()
}

//! A dynamometer for LLM inference servers. This crate reads the flags, catches signals and
//! prints; `tokendyno_runner` does the work.

mod cli;
mod commands;
mod signals;
mod terminal;

use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::Instant;

use tokendyno_compat::serving::{INFERENCEX, VLLM};
use tokendyno_plan::Plan;
use tokendyno_runner::sweep::SweepFile;
use tokendyno_runner::{Error, Status};

use crate::cli::{Bench, Command, FileKind};
use crate::terminal::{output, results};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

static PROCESS_START: LazyLock<Instant> = LazyLock::new(Instant::now);

fn main() -> ExitCode {
    LazyLock::force(&PROCESS_START);
    // The tokenizer's own pool of threads spins, which would disturb the timing.
    // SAFETY: no other thread exists yet.
    #[allow(unsafe_code)]
    unsafe {
        std::env::set_var("FASTOKENS_BPE_THREADS", "1");
    }
    // This is quickest while there is one thread. Preflight reports a failure.
    _ = tokendyno_os::raise_file_limit();
    signals::survive_file_limit();
    let arguments = Vec::from_iter(std::env::args_os());
    // It is looked for by hand, since flags that cannot be parsed are a refusal too.
    let is_json = arguments.iter().any(|argument| argument == "--json");
    let command = cli::parse(&arguments).unwrap_or_else(|error| {
        if is_json && error.use_stderr() {
            results::error_as_json(&Error::Refused(anyhow::anyhow!(
                "{}",
                error.to_string().trim_start_matches("error: ").trim_end()
            )));
        }
        error.exit()
    });
    let status = execute(command).unwrap_or_else(|error| {
        let error = Error::from(error);
        output::error(&error);
        if is_json && !output::has_result() {
            results::error_as_json(&error);
        }
        error.status()
    });
    let is_lost = status == Status::Passed && output::result_is_lost();
    ExitCode::from(output::exit_code(if is_lost { Status::Failed } else { status }))
}

fn execute(command: Command) -> anyhow::Result<Status> {
    use commands::*;

    match command {
        Command::Demo(flags) => demo::execute(flags),
        Command::Run { flags, ranks } => run::execute(&flags, &ranks),
        Command::Sweep(flags) => sweep::sweep(&flags, None),
        Command::Check(flags) => sweep::check(&flags),
        Command::Guard(arguments) => guard::execute(&arguments.all),
        Command::Eval(flags) => eval::execute(&flags),
        Command::Gate(flags) => gate::execute(&flags),
        Command::Explain(flags) => explain::execute(&flags),
        Command::Compare(flags) => compare::execute(&flags),
        Command::History(flags) => history::execute(flags),
        Command::Calibrate(flags) => calibrate::execute(&flags),
        Command::Report(flags) => report::execute(&flags),
        Command::Scenario(flags) => scenario::execute(&flags),
        Command::Profile(arguments) => Ok(profile::execute(&arguments.all)),
        Command::BenchmarkServing(arguments) => Ok(serving::execute(&INFERENCEX, &arguments.all)),
        Command::Bench(Bench::Serve(arguments)) => Ok(serving::execute(&VLLM, &arguments.all)),
        Command::Completions { shell } => Ok(manual::completions(shell)),
        Command::Reference => Ok(manual::reference()),
        Command::Schema { file } => {
            let schema = match file {
                FileKind::Plan => Plan::schema(),
                FileKind::Sweep => SweepFile::schema(),
            };
            output::result(&format!("{:#}\n", schema.as_value()));
            Ok(Status::Passed)
        }
        Command::Tokenizer(flags) => tokenizer::execute(&flags),
        Command::Trace(command) => trace::execute(command),
        Command::Sim(flags) => sim::execute(*flags),
    }
}

//! A dynamometer for LLM inference servers.

mod commands;
mod evaluate;
mod gate;
mod measure;
mod output;
mod pacing;
mod preflight;
mod profiler;
mod ranks;
mod recorder;
mod requests;
mod signals;
mod sources;
mod sweep;
mod watch;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::Instant;

use clap::{Args, Parser, Subcommand};
use tokendyno_compat::serving::Dialect;
use tokendyno_plan::Plan;

use crate::commands::{demo, profile, report, run, scenario, serving, sim, tokenizer};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

static PROCESS_START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// A dynamometer for LLM inference servers.
///
/// Examples:
///   tokendyno demo
///   tokendyno run --url http://127.0.0.1:8000 --tokenizer ./Kimi-K2.5 \
///       --trace ./traces --concurrency 64 --duration 30m
///   tokendyno report runs/first
#[derive(Parser)]
#[command(version, verbatim_doc_comment, after_help = AFTER_HELP, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
In place of other tools, with their flags, files and exit codes:
  profile            aiperf profile
  benchmark-serving  InferenceX's benchmark_serving.py
  bench serve        vllm bench serve

Exit codes: 0 passed, 1 ran but failed its verdict, 2 refused before any load, 130 interrupted.";

#[derive(Subcommand)]
enum Command {
    Demo(demo::Flags),
    Run {
        #[command(flatten)]
        flags: Box<run::Flags>,
        #[command(flatten)]
        ranks: run::RankFlags,
    },
    /// Measure many points; the same command again resumes
    #[command(disable_help_flag = true)]
    Sweep(Arguments),
    /// Run preflight alone, for anything that `run` or `sweep` takes
    #[command(disable_help_flag = true)]
    Check(Arguments),
    #[command(hide = true, disable_help_flag = true)]
    Guard(Arguments),
    Eval(Box<commands::eval::Flags>),
    Gate(Box<commands::gate::Flags>),
    Report(report::Flags),
    Compare(commands::compare::Flags),
    Scenario(scenario::Flags),
    /// Print the JSON Schema of a plan's file
    Schema,
    /// Print a script that completes commands and flags in a shell
    Completions {
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    Reference,
    Tokenizer(Box<tokenizer::Flags>),
    Sim(Box<sim::Flags>),
    Calibrate(commands::calibrate::Flags),
    // A replaced tool's command reads its own flags, since its errors and exit codes are that tool's.
    #[command(hide = true, disable_help_flag = true)]
    Profile(Arguments),
    #[command(hide = true, disable_help_flag = true, alias = "benchmark_serving")]
    BenchmarkServing(Arguments),
    #[command(hide = true, subcommand)]
    Bench(Bench),
}

#[derive(Subcommand)]
enum Bench {
    /// In place of `vllm bench serve`
    #[command(disable_help_flag = true)]
    Serve(Arguments),
}

#[derive(Args)]
struct Arguments {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    all: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Exit {
    Passed = 0,
    Failed = 1,
    Refused = 2,
    Interrupted = 130,
}

impl Exit {
    fn of(has_passed: bool) -> Self {
        if has_passed { Self::Passed } else { Self::Failed }
    }
}

fn main() -> ExitCode {
    LazyLock::force(&PROCESS_START);
    // The tokenizer's own pool of threads spins, which would disturb the timing.
    // SAFETY: no other thread exists yet.
    #[allow(unsafe_code)]
    unsafe {
        std::env::set_var("FASTOKENS_BPE_THREADS", "1");
    }
    signals::survive_file_limit();
    let result = match Cli::parse().command {
        Command::Demo(flags) => demo::execute(flags),
        Command::Run { flags, ranks } => run::execute(*flags, &ranks),
        Command::Sweep(arguments) => commands::sweep::sweep(&arguments.all),
        Command::Check(arguments) => commands::sweep::check(&arguments.all),
        Command::Guard(arguments) => sweep::guard::execute(&arguments.all),
        Command::Eval(flags) => commands::eval::execute(&flags),
        Command::Gate(flags) => commands::gate::execute(&flags),
        Command::Compare(flags) => commands::compare::execute(&flags),
        Command::Calibrate(flags) => commands::calibrate::execute(&flags),
        Command::Report(flags) => report::execute(&flags),
        Command::Scenario(flags) => scenario::execute(&flags),
        Command::Profile(arguments) => Ok(profile::execute(&arguments.all)),
        Command::BenchmarkServing(arguments) => {
            Ok(serving::execute(Dialect::InferenceX, &arguments.all))
        }
        Command::Bench(Bench::Serve(arguments)) => {
            Ok(serving::execute(Dialect::Vllm, &arguments.all))
        }
        Command::Completions { shell } => Ok(commands::manual::completions(shell)),
        Command::Reference => Ok(commands::manual::reference()),
        Command::Schema => {
            output::result(&format!("{:#}\n", Plan::schema().as_value()));
            Ok(Exit::Passed)
        }
        Command::Tokenizer(flags) => tokenizer::execute(&flags),
        Command::Sim(flags) => sim::execute(*flags),
    };
    let exit = result.unwrap_or_else(|error| {
        output::error(&error);
        match (signals::have_come(), measure::has_sent_load()) {
            (true, _) => Exit::Interrupted,
            (_, true) => Exit::Failed,
            (_, false) => Exit::Refused,
        }
    });
    let exit = if exit == Exit::Passed && output::result_is_lost() { Exit::Failed } else { exit };
    ExitCode::from(exit as u8)
}

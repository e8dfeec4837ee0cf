//! Results go to standard output, and all else to standard error. A closed pipe ends neither.

use std::io::{ErrorKind, Write, stderr, stdout};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokendyno_analysis::Summary;
use tokendyno_eval::Scores;
use tokendyno_record::{Ending, RunDirectory, StoredPlan};
use tokendyno_report::{describe_plan, printable, render_checklist, render_summary};

use crate::Exit;
use crate::preflight::Checklist;

static RESULT_IS_LOST: AtomicBool = AtomicBool::new(false);

pub fn result(text: &str) {
    if let Err(error) = stdout().write_all(text.as_bytes()).and_then(|()| stdout().flush())
        && error.kind() != ErrorKind::BrokenPipe
        && !RESULT_IS_LOST.swap(true, Relaxed)
    {
        status(&format!(
            "error: cannot write the result to standard output: {error}; send it elsewhere"
        ));
    }
}

/// Whether standard output failed, so that a script must not take what it got for the result.
pub fn result_is_lost() -> bool {
    RESULT_IS_LOST.load(Relaxed)
}

pub fn status(text: &str) {
    let _ = writeln!(stderr(), "{text}");
}

/// Each line of the error is one finding.
pub fn error(error: &anyhow::Error) {
    if let Some(list) = error.downcast_ref::<Checklist>() {
        return status(&format!(
            "{}error: preflight failed, so no load was sent",
            render_checklist(&list.0)
        ));
    }
    format!("{error:#}").lines().for_each(|line| status(&format!("error: {}", printable(line))));
}

/// Derives a run's summary, and stores it with its report.
pub fn summarize(run: &RunDirectory) -> anyhow::Result<Summary> {
    let summary = tokendyno_analysis::summarize(run)?;
    store(run, &summary, None)?;
    Ok(summary)
}

/// Figures that cannot be stored are still worth printing.
pub fn store(run: &RunDirectory, summary: &Summary, scores: Option<&Scores>) -> anyhow::Result<()> {
    let page = tokendyno_report::run_page(&run.plan()?, summary, scores, run.path());
    warn_if_unstored(
        run.write_summary(summary).map_err(Into::into).and_then(|()| page.write(run.path())),
    );
    Ok(())
}

/// For files that `report` can make again.
pub fn warn_if_unstored<T>(written: anyhow::Result<T>) -> Option<T> {
    let warn = |error: anyhow::Error| {
        status(&printable(&format!(
            "warning: {error:#}; `tokendyno report` rebuilds it from the records"
        )))
    };
    written.map_err(warn).ok()
}

pub fn print(run: &RunDirectory, summary: &Summary, as_json: bool) -> anyhow::Result<()> {
    result(&if as_json {
        RunDirectory::file_text(summary)
    } else {
        render_summary(&run.plan()?, summary) + &places(run.path())
    });
    Ok(())
}

/// The last lines of a result.
pub fn places(folder: &Path) -> String {
    let [folder, report] =
        [folder, &folder.join("report.html")].map(|path| printable(&path.to_string_lossy()));
    format!("{:<12}{folder}\n{:<12}{report}\n", "Results", "Report")
}

/// The plan and its checklist, which holds its notes.
pub fn checked_plan(stored: &StoredPlan) -> String {
    format!(
        "{}\n{}\n",
        describe_plan(&StoredPlan { findings: Vec::new(), ..stored.clone() }),
        render_checklist(&stored.checks)
    )
}

pub fn dry_run(stored: &StoredPlan) -> Exit {
    result(&format!("{}Dry run: all that needs no server is in order.\n", checked_plan(stored)));
    Exit::Passed
}

pub fn exit_for(summary: &Summary) -> Exit {
    match (summary.ending, summary.verdict.passed) {
        (Some(Ending::Interrupted), _) => Exit::Interrupted,
        (_, true) => Exit::Passed,
        (_, false) => Exit::Failed,
    }
}

/// Once `--overwrite` has put another kind of result in a folder, `report` must not find the old one.
pub fn forget_other_results(folder: &Path, own: &str) -> std::io::Result<()> {
    let kinds = [
        &["plan.json", "summary.json", "ranks.json"][..],
        &["sweep.json", "sweep_summary.json", "sweep_summary.csv"],
        &["gate.json"],
        &["eval.json", "score.json"],
    ];
    let others = kinds.into_iter().filter(|files| files[0] != own).flatten();
    others
        .map(|name| folder.join(name))
        .filter(|file| file.is_file())
        .try_for_each(std::fs::remove_file)
}

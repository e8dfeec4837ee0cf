//! aiperf's files: their names, and what every writer needs to know of the run.

use std::fs;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokendyno_record::files::Draft;
use tokendyno_record::{Ending, RunDirectory, RunFacts, StoredPlan};

use super::Flags;
use super::flags::{ExportLevel, ServerFormat};

const MIN_SLICE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub(super) enum ArtifactFile {
    Records,
    Raw,
    SummaryJson,
    SummaryCsv,
    SlicesJson,
    SlicesCsv,
    ServerJson,
    ServerCsv,
    Console,
    Log,
    Ready,
}

/// In the order of [`ArtifactFile`]: each file's default name, and its suffix under
/// `--profile-export-prefix`.
const NAMES: [(&str, Option<&str>); 11] = [
    ("profile_export.jsonl", Some(".jsonl")),
    ("profile_export_raw.jsonl", Some("_raw.jsonl")),
    ("profile_export_aiperf.json", Some(".json")),
    ("profile_export_aiperf.csv", Some(".csv")),
    ("profile_export_aiperf_timeslices.json", Some("_timeslices.json")),
    ("profile_export_aiperf_timeslices.csv", Some("_timeslices.csv")),
    ("server_metrics_export.json", Some("_server_metrics.json")),
    ("server_metrics_export.csv", Some("_server_metrics.csv")),
    ("profile_export_console.txt", Some("_console.txt")),
    ("logs/aiperf.log", None),
    (".aiperf_results_ready.json", None),
];

/// Which of aiperf's files to write, and where.
pub struct Artifacts {
    pub(super) has_http_trace: bool,
    /// The value of `--output-artifact-dir`.
    pub folder: PathBuf,
    prefix: Option<String>,
    pub(super) level: ExportLevel,
    pub(super) slice: Option<Duration>,
    pub(super) server_formats: Vec<ServerFormat>,
    /// The name under which a hub's dataset was asked for.
    pub(super) hub_loader: Option<String>,
    pub(super) command_line: String,
}

/// A run whose measurement began, and where its files go.
pub(super) struct ExportContext<'a> {
    pub artifacts: &'a Artifacts,
    pub run: &'a RunDirectory,
    pub stored: StoredPlan,
    pub facts: RunFacts,
    /// The Unix time of 0 in the records.
    pub origin_ns: u64,
    /// The measurement and its drain, in the records' time.
    pub window: Range<u64>,
    /// It ran to its end, and was not cut short.
    pub is_complete: bool,
}

impl Artifacts {
    pub(super) fn new(
        Flags { output, command_line, .. }: &Flags,
        hub_loader: Option<String>,
    ) -> Result<Self> {
        let prefix = output.profile_export_prefix.as_deref().map(|given| {
            let stems = NAMES.iter().filter_map(|(_, suffix)| given.strip_suffix((*suffix)?));
            stems.min_by_key(|stem| stem.len()).unwrap_or(given).to_owned()
        });
        ensure!(
            prefix
                .as_ref()
                .is_none_or(|stem| !stem.is_empty() && !stem.contains(std::path::is_separator)),
            "--profile-export-prefix is the start of a file's name; give its folder with --output-artifact-dir"
        );
        let slice = output.slice_duration.map(|time| time.get());
        ensure!(
            slice.is_none_or(|slice| slice >= MIN_SLICE),
            "--slice-duration must be at least 0.01"
        );
        let (folder, level) = (output.output_artifact_dir.clone(), output.export_level);
        let given = output.server_metrics_formats.clone();
        let server_formats =
            if given.is_empty() { vec![ServerFormat::Json, ServerFormat::Csv] } else { given };
        Ok(Self {
            has_http_trace: output.export_http_trace,
            folder,
            prefix,
            level,
            slice,
            server_formats,
            hub_loader,
            command_line: command_line.clone(),
        })
    }

    fn place(&self, (usual, suffix): (&str, Option<&str>)) -> PathBuf {
        self.folder.join(
            self.prefix
                .as_ref()
                .zip(suffix)
                .map_or(usual.into(), |(prefix, suffix)| format!("{prefix}{suffix}")),
        )
    }

    pub(super) fn path(&self, file: ArtifactFile) -> PathBuf {
        self.place(NAMES[file as usize])
    }

    /// Removes an earlier run's files, which scripts would take for this run's if it failed.
    pub fn clear(&self) -> Result<()> {
        let logs = self.folder.join("logs");
        fs::create_dir_all(&logs).with_context(|| {
            format!("cannot create {}; choose another --output-artifact-dir", logs.display())
        })?;
        for path in NAMES.map(|name| self.place(name)) {
            match fs::remove_file(&path) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(error).context(format!("cannot replace {}", path.display()));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl<'a> ExportContext<'a> {
    pub fn new(
        artifacts: &'a Artifacts,
        run: &'a RunDirectory,
        ending: Option<Ending>,
    ) -> Result<Option<Self>> {
        let Some(facts) = run.facts()? else { return Ok(None) };
        let Some((origin_ns, end)) = facts.origin_unix_ns().zip(facts.end.as_ref()) else {
            return Ok(None);
        };
        let start = facts.measuring_ns.unwrap_or(end.elapsed_ns);
        Ok(Some(Self {
            artifacts,
            run,
            stored: run.plan()?,
            origin_ns,
            window: start..end.elapsed_ns.max(start + 1000),
            is_complete: ending == Some(Ending::Completed),
            facts,
        }))
    }

    pub fn create(&self, file: ArtifactFile) -> Result<Draft> {
        Draft::create(self.artifacts.path(file))
    }

    pub fn benchmark_id(&self) -> &str {
        self.stored.salt.get(..12).unwrap_or_default()
    }

    /// With its offset, so that a reader in another zone finds the same window.
    pub fn time_label(&self, at_ns: u64) -> String {
        let instant =
            jiff::Timestamp::from_nanosecond((self.origin_ns + at_ns).into()).unwrap_or_default();
        instant
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .strftime("%Y-%m-%dT%H:%M:%S%.6f%:z")
            .to_string()
    }

    /// The main settings in aiperf's shape, and all of them in ours.
    pub fn input_config(&self) -> Value {
        let (plan, scenario) = (&self.stored.plan, self.stored.scenario.as_ref());
        json!({
            "models": { "items": Value::from_iter(plan.target.models.iter().map(|name| json!({ "name": name }))) },
            "endpoint": { "urls": Vec::from_iter(plan.target.urls()), "type": plan.target.api, "streaming": plan.target.stream },
            "phases": [{ "name": "profiling", "kind": "profiling", "duration": plan.stop.duration, "concurrency": plan.concurrency() }],
            "tokenizer": { "name": plan.tokenizer },
            "scenario": scenario.map(|facts| &facts.name),
            "tokendyno": plan,
        })
    }
}

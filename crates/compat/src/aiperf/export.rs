//! Writes aiperf's files. The file that marks them as ready comes last.

use anyhow::{Context, Result};
use serde_json::json;
use tokendyno_analysis::Summary;
use tokendyno_record::RunDirectory;
use tokendyno_record::files::write_file;

use super::artifacts::{ArtifactFile, Artifacts, ExportContext};
use super::{records, server, summary};

impl Artifacts {
    /// Writes the files of a finished run, and returns warnings for the user. `opening` and
    /// `console` are the text that was printed before and after the run.
    pub fn write(
        &self,
        run: &RunDirectory,
        summary: &Summary,
        [opening, console]: [&str; 2],
    ) -> Result<Vec<String>> {
        write_file(self.path(ArtifactFile::Log), [opening, console].join("\n"))?;
        let Some(context) = ExportContext::new(self, run, summary.ending)? else {
            return Ok(Vec::new());
        };
        let failed = || {
            format!(
                "cannot write the files in {}; the run is kept in {}",
                self.folder.display(),
                run.path().display()
            )
        };
        let totals = records::export(&context).with_context(failed)?;
        if context.facts.measuring_ns.is_none() {
            return Ok(Vec::new());
        }
        summary::export(&context, summary, totals).with_context(failed)?;
        let notes = server::export(&context).with_context(failed)?;
        write_file(self.path(ArtifactFile::Console), console)?;
        write_file(
            self.path(ArtifactFile::Ready),
            json!({ "ready": true, "was_cancelled": !context.is_complete, "partial": false })
                .to_string(),
        )?;
        Ok(notes)
    }
}

//! Opens a stored sweep, and makes its summary again from its points where that is needed.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokendyno_analysis::Summary;
use tokendyno_plan::Plan;
use tokendyno_record::RunDirectory;
use tokendyno_report::printable;

use super::file::{Axes, Variant};
use super::row::{Row, Status};
use super::search::Search;
use super::table::{self, Table};
use super::{Point, Sweep, folder};
use crate::output;

/// The parts of `sweep.json` that tell which points there are.
#[derive(Deserialize)]
struct Definition {
    axes: Axes,
    repeats: u32,
    search: Option<Search>,
    variants: Vec<Labelled>,
    plan: Plan,
}

#[derive(Deserialize)]
struct Labelled {
    labels: Vec<(String, String)>,
}

/// The stored summary, or one from the points if there is none.
pub fn open(path: &Path) -> Result<Table> {
    if path.join(table::FILE).is_file() {
        Table::read(path)
    } else {
        rebuild(path, &Table::default())
    }
}

/// Likewise, but a stored summary stands only if the points' records bear it out. They may not after
/// a kill, on a full disk, after damage to them, or where an earlier release judged them wrongly.
pub fn reopen(path: &Path) -> Result<Table> {
    let stored = open(path)?;
    let is_borne_out = |cells: &Map<String, Value>| -> Result<bool> {
        let name = cells.get("point").and_then(Value::as_str).unwrap_or_default();
        let Some(summary) = summary_of(path, name)? else {
            if cells.get("succeeded").is_some_and(Value::is_number) {
                output::status(&format!(
                    "warning: the folder of the point {} is gone, so its figures cannot be checked",
                    printable(name)
                ));
            }
            return Ok(true);
        };
        let figures = [
            ("succeeded", json!(summary.requests.succeeded)),
            ("failed", json!(summary.requests.failed)),
            ("goodput_share", json!(summary.goodput.map(|good| good.share))),
        ];
        let has = |key: &str, value: &Value| cells.get(key) == Some(value);
        Ok(figures.iter().all(|(key, value)| has(key, value))
            && (summary.verdict.passed || !has("status", &json!("passed"))))
    };
    let definition = folder::stored(path)?;
    let is_search =
        definition.as_ref().is_some_and(|stored| !stored["definition"]["search"].is_null());
    let mut stands = !is_search || !stored.searches.is_empty() && stored.open_searches == 0;
    for cells in &stored.points {
        stands = stands && is_borne_out(cells)?;
    }
    if stands { Ok(stored) } else { rebuild(path, &stored) }
}

fn run_of(path: &Path, point: &str) -> Option<RunDirectory> {
    RunDirectory::open(&path.join("points").join(point)).ok()
}

fn summary_of(path: &Path, point: &str) -> Result<Option<Summary>> {
    Ok(run_of(path, point).as_ref().map(tokendyno_analysis::summarize).transpose()?)
}

/// Only `stored` knows why a point has no run.
fn rebuild(path: &Path, stored: &Table) -> Result<Table> {
    let file = path.join(folder::DEFINITION);
    let definition = folder::stored(path)?.with_context(|| {
        format!(
            "{} is missing, so the summary cannot be made from the points; restore it",
            file.display()
        )
    })?;
    let Definition { axes, repeats, search, variants, mut plan } =
        Definition::deserialize(&definition["definition"])
            .with_context(|| format!("{} is damaged; restore it", file.display()))?;
    let variants =
        variants.into_iter().map(|Labelled { labels }| Variant { labels, ..Variant::default() });
    let resolve = Box::new(|_| Err(anyhow!("a stored sweep sends no load")));
    let sweep =
        Sweep { variants: variants.collect(), axes, repeats, search, resets_cache: false, resolve };
    sweep.check_size().with_context(|| format!("{} is damaged; restore it", file.display()))?;
    let name = |point: Point| point.name(&sweep.variants[point.variant]);

    let (mut rows, mut first_error) = (Vec::new(), None);
    let mut add_row = |point: Point| {
        let row = row_of(path, point, &name(point), stored).unwrap_or_else(|error| {
            first_error.get_or_insert(error);
            Row::new(point, Status::Pending, "")
        });
        let row = search.map_or(row.clone(), |search| search.judge(row));
        rows.push(row.clone());
        row
    };
    let searches = match search {
        Some(search) => {
            plan.attainment = Some(search.attainment);
            let found = |cell: Point| search.conduct(cell, &name(cell), repeats, &mut add_row);
            sweep.cells().into_iter().map(found).collect()
        }
        None => {
            sweep.points().into_iter().for_each(|point| _ = add_row(point));
            Vec::new()
        }
    };
    first_error.map_or_else(|| Ok(Table::new(&sweep, &rows, searches, Some(&plan))), Err)
}

fn row_of(path: &Path, point: Point, name: &str, stored: &Table) -> Result<Row> {
    let cells =
        stored.points.iter().find(|cells| cells.get("point").is_some_and(|stored| stored == name));
    let text = |key: &str| cells.and_then(|cells| cells.get(key)?.as_str());
    let Some(run) = run_of(path, name) else {
        return Ok(match text("status") {
            Some("no_data") => Row::new(point, Status::NoData, text("cause").unwrap_or_default()),
            Some("skipped") => Row::new(point, Status::Skipped, text("cause").unwrap_or_default()),
            _ => Row::new(point, Status::Pending, ""),
        });
    };
    let cause = text("cause").filter(|cause| !cause.is_empty()).unwrap_or("the server ended");
    let trouble = run.path().join(folder::CUT_SHORT).exists().then_some(cause);
    Ok(Row::measured(point, output::summarize(&run)?, trouble))
}

//! Runs a sweep's points in order, and decides what is still worth trying.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use serde_json::Value;
use tokendyno_analysis::{Cost, WarningKind};
use tokendyno_plan::Plan;
use tokendyno_report::printable;

use super::folder::Folder;
use super::row::{Row, Status};
use super::search::Search;
use super::server::{self, Started};
use super::table::Table;
use super::{Point, Sweep};

use crate::preflight::{self, Checklist, Loaded, Order};
use crate::{Exit, measure, output, signals};

/// Why a point has no data. Two have the same cause if their kinds are equal.
#[derive(Clone)]
struct Trouble {
    kind: String,
    message: String,
}

impl Trouble {
    fn new(kind: &str, message: impl std::fmt::Display) -> Self {
        Self { kind: kind.into(), message: format!("{message:#}").replace('\n', "; ") }
    }

    fn of(list: Checklist) -> Self {
        Self::new(list.failures().next().map_or("", |check| &check.name), &list)
    }
}

pub struct Outcome {
    pub table: Table,
    pub exit: Exit,
    /// No point came as far as its load, so nothing was overwritten.
    pub has_kept_earlier: bool,
}

pub struct Driver<'a> {
    sweep: &'a Sweep,
    folder: Folder,
    loaded: Loaded,
    rows: Vec<Row>,
    searches: Vec<Value>,
    /// What all points share.
    plan: Option<Plan>,
    /// The variant whose turn it is, and its server.
    variant: usize,
    server: Option<Started>,
    /// What left the last point without data.
    last_trouble: Option<Trouble>,
    /// What each variant was given up for.
    given_up: Vec<Option<Trouble>>,
    stopped: Option<Trouble>,
    has_sent_load: bool,
    /// The summary could not be written.
    is_unstored: bool,
}

impl<'a> Driver<'a> {
    pub fn new(sweep: &'a Sweep, folder: Folder, loaded: Loaded) -> Self {
        let planned = if sweep.search.is_some() { Vec::new() } else { sweep.points() };
        let mut driver = Self {
            sweep,
            folder,
            loaded,
            rows: Vec::new(),
            searches: Vec::new(),
            plan: sweep.order(sweep.distinct_points()[0]).ok().map(|order| order.plan),
            variant: 0,
            server: None,
            last_trouble: None,
            given_up: vec![None; sweep.variants.len()],
            stopped: None,
            has_sent_load: false,
            is_unstored: false,
        };
        driver.rows = planned
            .into_iter()
            .map(|point| driver.earlier(point).unwrap_or(Row::new(point, Status::Pending, "")))
            .collect();
        driver
    }

    pub fn run(mut self) -> Result<Outcome> {
        self.write_table()?;
        match self.sweep.search {
            Some(search) => {
                self.sweep.cells().into_iter().for_each(|cell| self.search(search, cell))
            }
            None => {
                for index in 0..self.rows.len() {
                    if self.rows[index].status == Status::Pending {
                        let place = format!("{} of {}", index + 1, self.rows.len());
                        self.rows[index] = self.attempt(self.rows[index].point, &place);
                        self.store();
                    }
                }
            }
        }
        let table = self.table();
        let has_data = self.has_sent_load || self.rows.iter().any(|row| row.summary.is_some());
        let exit = match (signals::have_come(), table.has_passed() && !self.is_unstored, has_data) {
            (true, ..) => Exit::Interrupted,
            (_, true, _) => Exit::Passed,
            (_, _, true) => Exit::Failed,
            (_, _, false) => Exit::Refused,
        };
        Ok(Outcome { table, exit, has_kept_earlier: self.folder.holds_earlier_results() })
    }

    fn table(&self) -> Table {
        Table::new(self.sweep, &self.rows, self.searches.clone(), self.plan.as_ref())
    }

    fn write_table(&self) -> Result<()> {
        if self.folder.holds_earlier_results() {
            Ok(())
        } else {
            self.table().write(&self.folder.path)
        }
    }

    /// A folder that cannot be written stops the sweep, which still prints what it has.
    fn store(&mut self) {
        if let Err(error) = self.write_table()
            && !std::mem::replace(&mut self.is_unstored, true)
        {
            output::error(&error);
            self.stopped = Some(Trouble::new("folder", error));
        }
    }

    fn name(&self, point: Point) -> String {
        point.name(&self.sweep.variants[point.variant])
    }

    fn search(&mut self, search: Search, cell: Point) {
        let found = search.conduct(cell, &self.name(cell), self.sweep.repeats, |point| {
            let row = search
                .judge(self.earlier(point).unwrap_or_else(|| self.attempt(point, "of a search")));
            self.rows.push(row.clone());
            self.store();
            row
        });
        self.searches.push(found);
        self.store();
    }

    /// The row of a point that an earlier process finished with data.
    fn earlier(&self, point: Point) -> Option<Row> {
        let run = self.folder.finished(&self.name(point))?;
        let mut summary = tokendyno_analysis::summarize(&run).ok()?;
        summary.cost = Cost::of(&summary, self.sweep.order(point).ok()?.plan.hardware);
        output::store(&run, &summary, None).ok()?;
        let is_whole =
            summary.warnings.iter().all(|warning| warning.kind != WarningKind::RecordCount);
        (is_whole && summary.requests.succeeded > 0).then(|| Row::measured(point, summary, None))
    }

    fn attempt(&mut self, point: Point, place: &str) -> Row {
        if signals::have_come() {
            return Row::new(point, Status::Pending, "");
        }
        if let Some(trouble) = self.stopped.as_ref().or(self.given_up[point.variant].as_ref()) {
            return Row::new(
                point,
                Status::Skipped,
                format!("given up after the trouble with the {}", trouble.kind),
            );
        }
        if std::mem::replace(&mut self.variant, point.variant) != point.variant {
            (self.server, self.last_trouble) = (None, None);
        }
        output::status(&format!("Point {place}: {}", self.name(point)));
        let (row, trouble) = match self.measure(point) {
            Err(_) if signals::have_come() => return Row::new(point, Status::Pending, ""),
            Ok(measured) => measured,
            Err(trouble) => (Row::new(point, Status::NoData, &trouble.message), Some(trouble)),
        };
        if !row.cause.is_empty() {
            output::status(&format!("  {}", printable(&row.cause)));
        }
        self.weigh(trouble);
        row
    }

    /// Gives a variant up after two points in a row without data for one cause, and the sweep if no other could differ.
    fn weigh(&mut self, trouble: Option<Trouble>) {
        let before = std::mem::replace(&mut self.last_trouble, trouble.clone());
        let Some(trouble) = trouble.filter(|now| {
            now.kind == SLOW_START || before.is_some_and(|before| before.kind == now.kind)
        }) else {
            return;
        };
        let has_no_data = self
            .rows
            .iter()
            .all(|row| row.summary.as_ref().is_none_or(|own| own.requests.succeeded == 0));
        let is_the_plans =
            preflight::OF_THE_PLAN.contains(&trouble.kind.as_str()) && self.sweep.has_one_model();
        // Servers fail to start for reasons of their own, such as too little memory for one size.
        let is_repeated = !trouble.kind.starts_with("server")
            && self.given_up.iter().flatten().any(|other| other.kind == trouble.kind);
        self.stopped = Some(trouble.clone())
            .filter(|_| trouble.kind == "folder" || has_no_data && (is_the_plans || is_repeated));
        (self.given_up[self.variant], self.server) = (Some(trouble), None);
    }

    fn measure(&mut self, point: Point) -> Result<(Row, Option<Trouble>), Trouble> {
        let (name, settings) = (self.name(point), &self.sweep.variants[point.variant].server);
        let mut order = self.sweep.order(point).map_err(|error| Trouble::new("plan", error))?;
        // Whatever is in the point's folder stays until the point is ready.
        (order.out, order.overwrite, order.announces) =
            (self.folder.point(&name), true, !self.has_sent_load);
        self.connect(&mut order)?;
        let ready = preflight::prepare_with(&order, &mut self.loaded).map_err(Trouble::of)?;
        let plan = &ready.stored.plan;
        server::drain(plan, &order.secrets).map_err(|error| Trouble::new("drain", error))?;
        if settings.reset_cache.unwrap_or(self.sweep.resets_cache) {
            server::reset_cache(plan, &order.secrets)
                .map_err(|error| Trouble::new("cache reset", error))?;
        }
        if signals::have_come() {
            return Ok((Row::new(point, Status::Pending, ""), None));
        }
        let of_folder = |error| Trouble::new("folder", error);
        self.folder
            .replace_earlier_results()
            .and_then(|()| self.folder.set_aside(&name))
            .map_err(of_folder)?;
        if !std::mem::replace(&mut self.has_sent_load, true) {
            self.store();
        }
        let measured = measure::measure(&order, ready).map_err(of_folder)?;
        let (summary, measure::Measured { run, trouble }) =
            (measured.summarize().map_err(of_folder)?, measured);
        let death =
            self.server.take_if(|server| server.has_ended.load(Relaxed) && trouble.is_none());
        let death = death.map(|server| {
            let _ = std::fs::write(run.path().join(super::folder::CUT_SHORT), "");
            Trouble::new("server", format!("the server ended: {}", server.last_words()))
        });
        let trouble = death
            .or(trouble
                .map(|error| of_folder(error.context("the disk is full or cannot be written"))));
        let of_requests = summary
            .failures
            .first()
            .map(|group| format!("requests ({:?}, {:?})", group.cause, group.http_status));
        let row =
            Row::measured(point, summary, trouble.as_ref().map(|trouble| trouble.message.as_str()));
        let trouble = trouble.unwrap_or_else(|| {
            Trouble::new(of_requests.as_deref().unwrap_or("requests"), &row.cause)
        });
        Ok((row.clone(), (row.status == Status::NoData).then_some(trouble)))
    }

    /// Starts the variant's server if it has a command and none is running.
    fn connect(&mut self, order: &mut Order) -> Result<(), Trouble> {
        let variant = &self.sweep.variants[self.variant];
        self.server.take_if(|server| server.has_ended.load(Relaxed));
        if variant.has_command() && self.server.is_none() {
            let log = self.folder.log(&variant.name());
            output::status(&format!(
                "  Starting the server; its log is {}",
                printable(&log.to_string_lossy())
            ));
            let failed = |error| Trouble::new("server's start", error);
            let server = Started::new(
                &variant.server,
                &order.plan.target.url,
                log,
                &self.folder.servers_lock,
            )
            .map_err(failed)?;
            if !server
                .wait_until_ready(&variant.server, &order.plan, &order.secrets)
                .map_err(failed)?
            {
                return Err(Trouble::new(
                    SLOW_START,
                    format!(
                        "the server was not ready in time; raise ready_timeout. Its last words: {}",
                        server.last_words()
                    ),
                ));
            }
            self.server = Some(server);
        }
        if let Some(server) = &self.server {
            (order.plan.target.url, order.abandoned) =
                (server.url.clone(), Arc::clone(&server.has_ended));
        }
        Ok(())
    }
}

/// It is not tried twice, since each try costs the whole timeout.
const SLOW_START: &str = "server's slow start";

//! Many measurements from one command. Each point is a `run`, with a few flags added.

pub mod driver;
pub mod file;
pub mod folder;
pub mod guard;
pub mod rebuild;
mod row;
pub mod search;
mod server;
pub mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokendyno_plan::{DEFAULT_ATTAINMENT, Plan};
use tokendyno_record::{CheckStatus, StoredPlan};

use self::file::{Axes, Variant};
use self::search::{Load, Search};
use crate::preflight::{self, Checklist, Loaded, Order};

const MAX_POINTS: usize = 10_000;

pub struct Sweep {
    pub variants: Vec<Variant>,
    pub axes: Axes,
    pub repeats: u32,
    pub search: Option<Search>,
    pub resets_cache: bool,
    /// Makes an order from `run`'s flags with these added.
    pub resolve: Box<dyn Fn(Vec<String>) -> Result<Order>>,
}

#[derive(Clone, Copy, Default)]
pub struct Point {
    pub variant: usize,
    pub concurrency: Option<f64>,
    pub rate: Option<f64>,
    pub input_tokens: Option<f64>,
    pub output_tokens: Option<f64>,
    /// From 1.
    pub repeat: u32,
}

impl Point {
    fn at(self, load: Load, value: f64) -> Self {
        match load {
            Load::Concurrency => Self { concurrency: Some(value), ..self },
            Load::Rate => Self { rate: Some(value), ..self },
        }
    }

    /// Each one's flag, its tag in a name, and its value.
    fn settings(self) -> impl Iterator<Item = (&'static str, &'static str, f64)> {
        let all = [
            ("input-tokens", "in", self.input_tokens),
            ("output-tokens", "out", self.output_tokens),
            ("concurrency", "c", self.concurrency),
            ("rate", "rate", self.rate),
        ];
        all.into_iter().filter_map(|(flag, tag, value)| Some((flag, tag, value?)))
    }

    pub fn name(self, variant: &Variant) -> String {
        let settings = self.settings().map(|(_, tag, value)| format!("{tag}{value}"));
        let parts = [variant.name()]
            .into_iter()
            .chain(settings)
            .chain((self.repeat > 1).then(|| format!("repeat{}", self.repeat)));
        Some(Vec::from_iter(parts.filter(|part| !part.is_empty())).join("_"))
            .filter(|name| !name.is_empty())
            .unwrap_or("all".into())
    }
}

impl Sweep {
    fn check_size(&self) -> Result<()> {
        let Axes { concurrency, rate, input_tokens, output_tokens } = &self.axes;
        let sizes = [concurrency, rate, input_tokens, output_tokens].map(|axis| axis.len().max(1));
        let count = sizes
            .into_iter()
            .chain([self.variants.len(), self.repeats as usize])
            .fold(1, usize::saturating_mul);
        ensure!(
            (1..=MAX_POINTS).contains(&count),
            "a sweep has from 1 to {MAX_POINTS} points, and this one has {count}"
        );
        Ok(())
    }

    pub fn validate(&self) -> Result<()> {
        self.check_size()?;
        let Axes { concurrency, rate, .. } = &self.axes;
        let mut names = BTreeSet::new();
        for name in self.points().into_iter().map(|point| point.name(&self.variants[point.variant]))
        {
            ensure!(
                names.insert(name.clone()),
                "the point {name} is there twice; list each value once, and use --repeats"
            );
        }
        if let Some(Search { over, from, to, attainment }) = self.search {
            ensure!(
                0.0 < from && from < to && (0.0..=1.0).contains(&attainment),
                "a search needs 0 < from < to, and an attainment from 0 to 1"
            );
            ensure!(
                if over == Load::Rate { rate } else { concurrency }.is_empty(),
                "a search chooses its own loads; leave out their list"
            );
            let plan = self.order(self.cells()[0].at(over, to))?.plan;
            let stop = plan.stop;
            let count = stop.requests.or(stop.plays).map_or(f64::MAX, |own| own.get() as f64);
            ensure!(
                over == Load::Rate || count >= to,
                "{count} requests cannot fill {to} lanes; give --duration, more --requests, or a lower --search-range"
            );
            ensure!(
                !plan.decisive_limits().is_empty(),
                "a search needs latency limits; give them with --slo or --goodput, as in --slo ttft:p99:500ms,tpot:30ms"
            );
            ensure!(
                plan.attainment.is_some() || attainment == DEFAULT_ATTAINMENT,
                "the search's attainment applies to limits that have no percentile, and there is none; leave it out"
            );
        }
        Ok(())
    }

    /// The product of the variants and the axes.
    fn cells(&self) -> Vec<Point> {
        let mut cells: Vec<_> = (0..self.variants.len())
            .map(|variant| Point { variant, repeat: 1, ..Point::default() })
            .collect();
        let mut spread = |values: &[f64], field: fn(&mut Point) -> &mut Option<f64>| {
            let with = |mut cell: Point, value| (*field(&mut cell) = Some(value), cell).1;
            if !values.is_empty() {
                cells = cells
                    .iter()
                    .flat_map(|&cell| values.iter().map(move |&value| with(cell, value)))
                    .collect();
            }
        };
        spread(&self.axes.input_tokens, |point| &mut point.input_tokens);
        spread(&self.axes.output_tokens, |point| &mut point.output_tokens);
        spread(&self.axes.concurrency, |point| &mut point.concurrency);
        spread(&self.axes.rate, |point| &mut point.rate);
        cells
    }

    pub fn points(&self) -> Vec<Point> {
        self.cells()
            .into_iter()
            .flat_map(|cell| (1..=self.repeats).map(move |repeat| Point { repeat, ..cell }))
            .collect()
    }

    /// Repeats are alike, and a search stays between its ends.
    fn distinct_points(&self) -> Vec<Point> {
        match self.search {
            Some(Search { over, from, to, .. }) => self
                .cells()
                .into_iter()
                .flat_map(|cell| [from, to].map(|load| cell.at(over, load)))
                .collect(),
            None => self.cells(),
        }
    }

    pub fn order(&self, point: Point) -> Result<Order> {
        let server = &self.variants[point.variant].server;
        let mut order = (self.resolve)(
            point.settings().map(|(flag, _, value)| format!("--{flag}={value}")).collect(),
        )?;
        let target = &mut order.plan.target;
        if let Some(url) = &server.url {
            (target.url, target.more_urls) = (url.0.replace("{port}", "1").parse()?, Vec::new());
        }
        target.models =
            server.model.as_ref().map_or(target.models.clone(), |model| vec![model.0.clone()]);
        order.plan.salts_text = true;
        // In a search, goals decide each point's verdict too.
        let has_plain_limit = order.plan.goals != Default::default()
            || order.plan.slo.limits().iter().any(|limit| limit.percentile.is_none());
        if let Some(search) = self.search.filter(|_| has_plain_limit) {
            order.plan.attainment = Some(search.attainment);
        }
        order.plan.hardware.gpus = self.variants[point.variant].gpus().or(order.plan.hardware.gpus);
        Ok(order)
    }

    fn has_one_model(&self) -> bool {
        let identity = |variant: &Variant| {
            json!([variant.server.command, variant.server.model, variant.server.url])
        };
        self.variants.windows(2).all(|pair| identity(&pair[0]) == identity(&pair[1]))
    }

    /// Checks every point. Unless `offline`, a server that needs no starting is probed with each.
    pub fn check(
        &self,
        out: &Path,
        offline: bool,
        loaded: &mut Loaded,
    ) -> Result<Vec<StoredPlan>, Checklist> {
        let (mut plans, mut failures, points) =
            (Vec::new(), BTreeMap::<_, Vec<_>>::new(), self.distinct_points());
        for &point in &points {
            let (variant, mut list) = (&self.variants[point.variant], Checklist::default());
            list.require("server", server::check_program(&variant.server));
            if let Some(order) = list.require("plan", self.order(point)) {
                let offline = variant.has_command() || offline;
                match preflight::prepare_with(
                    &Order { offline, out: out.into(), overwrite: true, ..order },
                    loaded,
                ) {
                    Ok(ready) => plans.push(ready.stored),
                    Err(own) if points.len() == 1 => list.0.extend(own.0),
                    Err(own) => list.0.extend(own.failures().cloned()),
                }
            }
            if points.len() == 1 && list.has_failed() {
                return Err(list);
            }
            let is_common = list
                .failures()
                .any(|check| ["tokenizer", "dataset"].contains(&check.name.as_str()))
                && plans.is_empty()
                && self.has_one_model();
            list.0.into_iter().for_each(|check| {
                failures.entry((check.name, check.detail)).or_default().push(point.name(variant))
            });
            // Each point would take as long to find the same.
            if is_common {
                failures.values_mut().for_each(Vec::clear);
                break;
            }
        }
        let mut list = Checklist::default();
        for ((name, detail), at) in failures {
            let is_everywhere = at.is_empty() || at.len() == points.len();
            list.add(
                &name,
                CheckStatus::Failed,
                if is_everywhere { detail } else { format!("{detail}\nat {}", at.join(", ")) },
            );
        }
        if list.has_failed() { Err(list) } else { Ok(plans) }
    }

    /// All that must stay the same for a sweep to go on. What looks like a key is left out.
    pub fn definition(&self, checked: &[StoredPlan]) -> Result<Value> {
        let variants = self.variants.iter().map(|Variant { labels, server }| {
            let words = Vec::from_iter(server.command.iter().chain(&server.args).map(|word| word.0.as_str()));
            let env = server.env.iter().map(|(name, value)| (name, if tokendyno_plan::names_a_secret(name) { "…" } else { &value.0 }));
            json!({
                "labels": labels, "command": tokendyno_plan::without_keys(&words), "env": BTreeMap::from_iter(env),
                "url": server.url, "model": server.model, "reset_cache": server.reset_cache.unwrap_or(self.resets_cache),
            })
        });
        let (first, order) = (&checked[0], self.order(self.distinct_points()[0])?);
        // A search stores its attainment itself.
        let attainment = order.plan.attainment.filter(|_| self.search.is_none());
        Ok(json!({
            "axes": self.axes, "repeats": self.repeats, "search": self.search, "variants": Value::from_iter(variants),
            "scenario": order.scenario.map(|own| own.name), // A price changes no measurement.
        "plan": Plan { hardware: Default::default(), attainment, ..order.plan },
            "tokenizer_fingerprint": first.tokenizer_fingerprint, "dataset_fingerprint": first.dataset.as_ref().map(|own| &own.fingerprint),
        }))
    }
}

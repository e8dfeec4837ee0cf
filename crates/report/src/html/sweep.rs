//! A sweep's page, from `sweep_summary.json`.

use serde_json::Value;

use super::{Page, SIMULATED, Tile};
use crate::chart::Scale::{Linear, Log};
use crate::chart::{Chart, Mark};
use crate::markup::Table;
use crate::{counted, figure};

#[rustfmt::skip]
const COLUMNS: [(&str, &str, f64); 13] = [
    ("OK", "succeeded", 1.0), ("Failed", "failed", 1.0), ("Output tok/s", "output_tokens_per_s", 1.0),
    ("± 95%", "output_tokens_per_s_error", 1.0), ("In+out/GPU", "total_tokens_per_s_per_gpu", 1.0), ("Tok/s/user", "interactivity_p50", 1.0),
    ("TTFT p50", "ttft_p50_ms", 1.0), ("TTFT p99", "ttft_p99_ms", 1.0), ("TPOT p50", "tpot_p50_ms", 1.0), ("Hits, %", "cache_hit_rate", 100.0),
    ("Good, %", "goodput_share", 100.0), ("Price/1M", "price_per_million_output_tokens", 1.0), ("J/out token", "joules_per_output_token", 1.0),
];

/// The repeats of one point.
struct Cell<'a>(Vec<&'a Value>);

impl Cell<'_> {
    fn mean(&self, key: &str) -> f64 {
        let values = Vec::from_iter(self.0.iter().filter_map(|row| row[key].as_f64()));
        values.iter().sum::<f64>() / values.len() as f64
    }
}

fn text<'a>(row: &'a Value, key: &str) -> &'a str {
    row[key].as_str().unwrap_or_default()
}

fn items<'a>(summary: &'a Value, key: &str) -> &'a [Value] {
    summary[key].as_array().map_or(&[], Vec::as_slice)
}

/// Other points would put a broken server on the frontier.
fn is_sound(row: &Value) -> bool {
    row["status"] == "passed"
        || row["status"] == "failed" && row["failed"] == 0 && row["succeeded"].as_u64() > Some(0)
}

/// Points that differ only in their load, by that load.
pub(super) struct Lines<'a> {
    lines: Vec<(String, Vec<Cell<'a>>)>,
    load: &'static str,
    throughput: (&'static str, &'static str),
}

impl<'a> Lines<'a> {
    /// Each sweep comes with a prefix for its names.
    pub fn of(sweeps: &[(&str, &'a Value)]) -> Self {
        let rows = Vec::from_iter(sweeps.iter().flat_map(|(prefix, summary)| {
            items(summary, "points")
                .iter()
                .filter(|row| is_sound(row))
                .map(move |row| (*prefix, row))
        }));
        let load =
            if rows.iter().any(|own| own.1["rate"].is_number()) { "rate" } else { "concurrency" };
        let mut lines: Vec<(String, Vec<Cell>)> = Vec::new();
        for &(prefix, row) in &rows {
            let name = Some(format!("{prefix}{}", text(row, "series")))
                .filter(|name| !name.is_empty())
                .unwrap_or("server".into());
            let index = lines.iter().position(|own| own.0 == name).unwrap_or(lines.len());
            lines.extend((index == lines.len()).then(|| (name, Vec::new())));
            match lines[index].1.iter_mut().find(|cell| cell.0[0][load] == row[load]) {
                Some(cell) => cell.0.push(row),
                None => lines[index].1.push(Cell(vec![row])),
            }
        }
        lines
            .iter_mut()
            .for_each(|own| own.1.sort_by(|a, b| a.mean(load).total_cmp(&b.mean(load))));
        let has_gpus = rows.iter().all(|own| own.1["gpus"].is_number());
        Self {
            lines,
            load,
            throughput: if has_gpus {
                ("total_tokens_per_s_per_gpu", "tokens/s per GPU")
            } else {
                ("total_tokens_per_s", "tokens/s")
            },
        }
    }

    fn plot(
        &self,
        chart: &mut Chart,
        [x, y]: [&str; 2],
        scale: f64,
        is_joined: impl Fn(&[Cell], &Cell) -> bool,
    ) {
        for (colour, (name, cells)) in self.lines.iter().enumerate() {
            let place = |cell: &Cell| {
                ([cell.mean(x), cell.mean(y) * scale], text(cell.0[0], "point").to_owned())
            };
            let mut joined =
                Vec::from_iter(cells.iter().filter(|cell| is_joined(cells, cell)).map(place));
            joined.sort_by(|a, b| a.0[0].total_cmp(&b.0[0]));
            chart.add_noted(name, Mark::Line, colour, joined).add_noted(
                name,
                Mark::Beads,
                colour,
                cells.iter().map(place),
            );
        }
    }

    fn frontier(&self, title: &str, x: &str) -> Chart {
        let (y, unit) = self.throughput;
        let mut chart = Chart::new(title, ("tokens/s for each user", Linear), (unit, Linear));
        self.plot(&mut chart, [x, y], 1.0, |all, cell| {
            !all.iter().any(|other| other.mean(x) > cell.mean(x) && other.mean(y) > cell.mean(y))
        });
        chart
    }

    pub fn frontiers(&self) -> [Chart; 2] {
        [
            self.frontier("Pareto frontier, end to end at p90", "e2e_interactivity_p90"),
            self.frontier("Pareto frontier, decoding at p50", "interactivity_p50"),
        ]
    }

    pub fn against_load(&self, goals: &Value) -> Vec<Chart> {
        let panels = [
            ("Output throughput", "output_tokens_per_s", "tokens/s", 1.0, ""),
            ("TTFT p90", "ttft_p90_ms", "ms", 1.0, "ttft"),
            ("TPOT p90", "tpot_p90_ms", "ms", 1.0, "tpot"),
            ("End to end p90", "e2e_p90_ms", "ms", 1.0, "e2e"),
            ("Cache hits", "cache_hit_rate", "% of input", 100.0, ""),
            (
                "Price of a million output tokens",
                "price_per_million_output_tokens",
                "price",
                1.0,
                "",
            ),
        ];
        let panel = |(title, key, unit, scale, goal): (&str, &str, &str, f64, &str)| {
            let mut chart = Chart::new(
                title,
                (self.load, Log),
                (unit, if unit == "ms" { Log } else { Linear }),
            );
            let knees = self.lines.iter().filter_map(|(name, cells)| {
                knee(cells)
                    .map(|cell| ([cell.mean(self.load), cell.mean(key) * scale], name.clone()))
            });
            chart.add_noted("knee", Mark::Rings, 7, knees);
            self.plot(&mut chart, [self.load, key], scale, |_, _| true);
            chart.add_noted(
                "limit",
                Mark::Rule,
                3,
                goals[goal].as_f64().map(|limit| ([0.0, limit * 1e3], String::new())),
            );
            chart
        };
        panels.map(panel).into()
    }
}

/// Where throughput over latency peaks: past it, more load adds more waiting than work.
fn knee<'a>(cells: &'a [Cell<'a>]) -> Option<&'a Cell<'a>> {
    let power = |cell: &Cell| cell.mean("output_tokens_per_s") / cell.mean("e2e_mean_ms");
    let (index, cell) =
        cells.iter().enumerate().max_by(|a, b| power(a.1).total_cmp(&power(b.1)))?;
    (index + 1 < cells.len()).then_some(cell)
}

pub fn sweep_page(summary: &Value, name: &str) -> Page {
    let (rows, searches) = (items(summary, "points"), items(summary, "searches"));
    let count = |status: &str| rows.iter().filter(|row| row["status"] == status).count();
    let best = |key: &str, sign: f64| {
        rows.iter()
            .filter_map(|row| Some((row[key].as_f64().filter(|_| row["status"] == "passed")?, row)))
            .max_by(|a, b| (sign * a.0).total_cmp(&(sign * b.0)))
    };
    let has_passed = if searches.is_empty() {
        count("passed") == rows.len()
    } else {
        searches.iter().all(|own| own["best"].is_number())
    };
    let verdict = if has_passed {
        "Passed"
    } else if count("pending") + count("interrupted") > 0 {
        "Incomplete"
    } else {
        "Failed"
    };
    let mut page = Page::new(
        name,
        has_passed,
        verdict,
        &format!(
            "{} of {} have data.",
            rows.iter().filter(|row| row["succeeded"].as_u64() > Some(0)).count(),
            counted(rows.len() as u64, "point")
        ),
    );
    searches.iter().for_each(|found| page.paragraph(text(found, "finding")));
    let tiles = [
        ("Most output tokens/s", "output_tokens_per_s", 1.0),
        ("Most tokens/s per GPU", "total_tokens_per_s_per_gpu", 1.0),
        ("Most tokens/s per user", "interactivity_p50", 1.0),
        ("Least TTFT p50, ms", "ttft_p50_ms", -1.0),
        ("Least price, 1M out", "price_per_million_output_tokens", -1.0),
    ];
    page.tiles(tiles.into_iter().filter_map(|(label, key, sign)| {
        best(key, sign).map(|(value, row)| Tile {
            label: label.into(),
            value: figure(value),
            note: text(row, "point").into(),
            pointer: key,
        })
    }));
    (summary["simulated"] == true).then(|| page.warning(SIMULATED));
    let troubled = Vec::from_iter(
        rows.iter()
            .filter(|row| row["cause"] != "" && row["status"] != "skipped" && !is_sound(row)),
    );
    for alike in
        troubled.chunk_by(|a, b| a["status"] == b["status"] && a["series"] == b["series"]).take(8)
    {
        let names = Vec::from_iter(alike.iter().map(|row| text(row, "point"))).join(", ");
        page.warning((&format!("{names}: {}.", text(alike[0], "cause")), "The charts leave such points out. The same command tries again those that were cut short."));
    }
    for warning in items(summary, "warnings") {
        let places = items(warning, "points");
        let others = if places.len() > 1 {
            format!(" and {} more", places.len() - 1)
        } else {
            String::new()
        };
        page.warning((
            &format!(
                "{}{others}: {}",
                places.first().and_then(Value::as_str).unwrap_or_default(),
                text(warning, "message")
            ),
            text(warning, "remedy"),
        ));
    }

    let lines = Lines::of(&[("", summary)]);
    page.charts("Throughput against interactivity", lines.frontiers());
    page.charts("Against load", lines.against_load(&summary["goals"]));
    page.heading("Points");
    page.table(
        &table(rows),
        &Vec::from_iter(rows.iter().map(|row| {
            row["succeeded"].is_number().then(|| format!("points/{}", text(row, "point")))
        })),
    );
    page.paragraph("Times are in ms. A figure with * has too few samples. The knee is where throughput over latency peaks.");
    if let repeats @ [_, ..] = items(summary, "repeats") {
        page.heading("Over repeats, with 95% intervals");
        page.table(&repeats_table(repeats), &[]);
    }
    page
}

fn table(rows: &[Value]) -> Table {
    let columns = Vec::from_iter(
        COLUMNS.iter().filter(|(_, key, _)| rows.iter().any(|row| row[key].is_number())),
    );
    let cells = |row: &Value| {
        let figures =
            columns.iter().map(|(_, key, scale)| match (row[key].as_u64(), row[key].as_f64()) {
                (Some(count), _) => crate::whole(count),
                (_, Some(value)) => {
                    figure(value * scale)
                        + if key.contains("p99") && row["succeeded"].as_u64() < Some(299) {
                            "*"
                        } else {
                            ""
                        }
                }
                _ => String::new(),
            });
        [text(row, "point").into(), text(row, "status").replace('_', " ")]
            .into_iter()
            .chain(figures)
            .collect()
    };
    Table::new(
        &Vec::from_iter(["Point", "Status"].into_iter().chain(columns.iter().map(|own| own.0))),
        rows.iter().map(cells),
    )
}

fn repeats_table(repeats: &[Value]) -> Table {
    let metrics = Vec::from_iter(
        tokendyno_analysis::METRICS
            .iter()
            .filter(|own| own.key.ends_with("mean_ms") || own.key == "output_tokens_per_s"),
    );
    let cell = |own: &Value| {
        own["value"]
            .as_f64()
            .map(|value| {
                figure(value)
                    + &own["interval"][1]
                        .as_f64()
                        .map(|high| format!(" ± {}", figure(high - value)))
                        .unwrap_or_default()
            })
            .unwrap_or_default()
    };
    let row = |own: &Value| {
        [text(own, "point").into()]
            .into_iter()
            .chain(metrics.iter().map(|metric| cell(&own["confidence"][metric.key])))
            .collect()
    };
    Table::new(
        &Vec::from_iter(["Point"].into_iter().chain(metrics.iter().map(|own| own.label))),
        repeats.iter().map(row),
    )
}

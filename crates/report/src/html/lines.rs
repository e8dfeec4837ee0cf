//! A sweep's points as lines on charts.

use serde_json::Value;

use crate::axis::Scale::{Linear, Log};
use crate::chart::{Chart, Mark};

/// The repeats of one point.
struct Cell<'a>(Vec<&'a Value>);

impl Cell<'_> {
    fn mean(&self, key: &str) -> f64 {
        let values = Vec::from_iter(self.0.iter().filter_map(|row| row[key].as_f64()));
        values.iter().sum::<f64>() / values.len() as f64
    }
}

pub(super) fn text<'a>(row: &'a Value, key: &str) -> &'a str {
    row[key].as_str().unwrap_or_default()
}

pub(super) fn items<'a>(summary: &'a Value, key: &str) -> &'a [Value] {
    summary[key].as_array().map_or(&[], Vec::as_slice)
}

/// Other points would put a broken server on the frontier.
pub(super) fn is_sound(row: &Value) -> bool {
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

    /// The highest mean of `key` times `sign` among points whose charted repeats passed, and its place.
    pub fn best(&self, key: &str, sign: f64) -> Option<(f64, String)> {
        let (value, Cell(rows)) = self
            .lines
            .iter()
            .flat_map(|own| &own.1)
            .filter(|cell| cell.0.iter().all(|row| row["status"] == "passed"))
            .map(|cell| (cell.mean(key), cell))
            .filter(|own| own.0.is_finite())
            .max_by(|a, b| (sign * a.0).total_cmp(&(sign * b.0)))?;
        let repeats =
            if rows.len() > 1 { format!(", mean of {}", rows.len()) } else { String::new() };
        Some((value, format!("{}{repeats}", text(rows[0], "point"))))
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_lucky_repeat_does_not_make_the_headline() {
        let points = [(1, 10), (1, 90), (2, 55), (2, 65)].map(|(lanes, speed)| {
            let point = format!("c{lanes}");
            json!({ "point": point, "status": "passed", "concurrency": lanes, "speed": speed })
        });
        let summary = json!({ "points": points });
        let lines = Lines::of(&[("", &summary)]);
        assert_eq!(lines.best("speed", 1.0), Some((60.0, "c2, mean of 2".into())));
        assert_eq!(lines.best("price", -1.0), None);
    }
}

//! The figures for each slice of time. A request belongs to the slice in which it started.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use serde_json::{Map, json};
use tokendyno_record::files::{Draft, csv_rows};
use tokendyno_record::{Phase, Record};

use super::aggregate::Aggregate;
use super::artifacts::{ArtifactFile, ExportContext};
use super::figures::to_json;
use super::in_flight::InFlight;
use super::metrics::RequestValues;

pub struct Slices {
    /// From the measurement's start to the end of its last record, in the records' time.
    window: Range<u64>,
    origin_ns: u64,
    length_ns: u64,
    /// Slices not yet written, and how many of their requests are still to come.
    open: BTreeMap<u64, (u64, Option<Box<Aggregate>>)>,
    written: u64,
    json: Draft,
    csv: Draft,
}

impl Slices {
    pub fn new(context: &ExportContext) -> Result<Option<Self>> {
        let Some(length) = context.artifacts.slice else { return Ok(None) };
        let (mut json, mut csv) =
            (context.create(ArtifactFile::SlicesJson)?, context.create(ArtifactFile::SlicesCsv)?);
        json.write_all(b"{\"timeslices\":[")?;
        csv.write_all(b"Timeslice,Start_NS,End_NS,Metric,Unit,Stat,Value\n")?;
        let (origin_ns, length_ns) = (context.origin_ns, length.as_nanos() as u64);
        Ok(Some(Self {
            window: context.window.start..context.window.start,
            origin_ns,
            length_ns,
            open: BTreeMap::new(),
            written: 0,
            json,
            csv,
        }))
    }

    fn slice_of(
        &mut self,
        Record { request, times, .. }: &Record,
    ) -> Option<&mut (u64, Option<Box<Aggregate>>)> {
        let index = times.start_ns().saturating_sub(self.window.start) / self.length_ns;
        (request.phase == Phase::Profiling).then(|| self.open.entry(index).or_default())
    }

    /// Call it for every record before the first `add`.
    pub fn expect(&mut self, record: &Record) {
        self.window.end = self.window.end.max(record.times.ended_ns);
        self.slice_of(record).into_iter().for_each(|(missing, _)| *missing += 1);
    }

    pub fn add(
        &mut self,
        record: &Record,
        values: &RequestValues,
        in_flight: &mut InFlight,
    ) -> Result<()> {
        let Some((missing, aggregate)) = self.slice_of(record) else { return Ok(()) };
        *missing -= 1;
        aggregate.get_or_insert_default().add(record, values);
        while let Some(first) = self.open.first_entry().filter(|first| first.get().0 == 0) {
            let (index, (_, aggregate)) = first.remove_entry();
            self.write(index, *aggregate.unwrap_or_default(), in_flight)?;
        }
        Ok(())
    }

    fn write(&mut self, index: u64, aggregate: Aggregate, in_flight: &mut InFlight) -> Result<()> {
        let start = self.window.start + index * self.length_ns;
        let end = (start + self.length_ns).min(self.window.end.max(start + 1));
        let mut figures = aggregate.figures(Some((end - start) as f64 / 1e9));
        figures.extend(in_flight.slice(start..end)?);
        let (start_ns, end_ns) = (self.origin_ns + start, self.origin_ns + end);
        let mut slice = Map::from_iter([
            ("start_ns".into(), json!(start_ns)),
            ("end_ns".into(), json!(end_ns)),
        ]);
        slice.extend((end - start < self.length_ns).then(|| ("is_complete".into(), false.into())));
        slice.extend(to_json(&figures));
        self.json.write_all(if self.written == 0 { b"\n" } else { b",\n" })?;
        self.json.json(&slice)?;
        let rows = figures.iter().flat_map(|figure| {
            let head = [
                self.written.to_string(),
                start_ns.to_string(),
                end_ns.to_string(),
                figure.label.clone(),
                figure.unit.name().into(),
            ];
            let stats = figure.stats.iter().filter(|(stat, _)| stat != "count");
            stats.map(move |(stat, value)| {
                [&head[..], &[stat.clone(), format!("{value:.2}")]].concat()
            })
        });
        self.csv.write_all(&csv_rows(rows)?)?;
        self.written += 1;
        Ok(())
    }

    pub fn finish(mut self, context: &ExportContext) -> Result<()> {
        writeln!(self.json, "\n],\"input_config\":{}}}", context.input_config())?;
        self.json.finish().and(self.csv.finish())
    }
}

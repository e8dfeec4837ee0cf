//! The files with a line for each request.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokendyno_record::files::{Draft, Spill};
use tokendyno_record::{Cause, Failure, Outcome, Phase, Record};

use super::aggregate::Aggregate;
use super::artifacts::{ArtifactFile, ExportContext};
use super::figures::Figure;
use super::flags::ExportLevel;
use super::in_flight::{Flight, Flights};
use super::metrics::{ERROR_INPUT, INTER_CHUNK, METRICS, RequestValues, ms, token_counts};
use super::slices::Slices;

/// Errors whose messages all differ must not fill the summary.
const MAX_KINDS_OF_ERROR: usize = 1000;

/// What the summary needs of the records.
#[derive(Default)]
pub struct Totals {
    pub warmup: Aggregate,
    pub profiling: Aggregate,
    /// The figures that are weighted by time, for the warm-up and for the measurement.
    pub in_flight: [Vec<Figure>; 2],
    pub errors: BTreeMap<ErrorDetails, u64>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ErrorDetails {
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<u16>,
    #[serde(rename = "type")]
    kind: String,
    message: String,
}

impl ErrorDetails {
    /// aiperf lists a request that it cancelled on purpose among the errors.
    fn of_record(record: &Record) -> Option<Self> {
        match &record.outcome {
            Outcome::Failed(failure) => Some(Self::of(failure, record.reply.http_status)),
            _ => record.was_abandoned().then(|| Self {
                code: Some(499),
                kind: "RequestCancellationError".into(),
                message: "The request was cancelled on purpose.".into(),
            }),
        }
    }

    fn of(failure: &Failure, status: Option<u16>) -> Self {
        let code = status.filter(|status| !(200..300).contains(status));
        let phrase =
            code.and_then(|code| http::StatusCode::from_u16(code).ok()?.canonical_reason());
        Self {
            code,
            kind: phrase.map_or_else(|| format!("{:?}", failure.cause), Into::into),
            message: failure.message.clone(),
        }
    }
}

/// Writes the records and the timeslices, in memory that does not grow with the replies' lengths.
pub fn export(context: &ExportContext) -> Result<Totals> {
    let (mut slices, mut totals) = (Slices::new(context)?, Totals::default());
    let mut order: [Vec<_>; 2] = Default::default();
    let (folder, plan) = (&context.artifacts.folder, &context.stored.plan);
    let mut flights = [Flights::new(folder)?, Flights::new(folder)?];
    let mut records = context.run.records()?;
    while let Some(record) = records.read()? {
        let phase = record.request.phase as usize;
        order[phase].push(sort_key(&record));
        if is_exported(&record, context) {
            slices.iter_mut().for_each(|slices| slices.expect(&record));
            flights[phase].add(&Flight::of(&record, token_counts(&record, plan)))?;
        }
    }
    order.iter_mut().for_each(|keys| keys.sort_unstable());
    let has_gaps = flights.iter().any(Flights::has_gaps);
    let [warmup, measured] = flights;
    totals.in_flight[0] = warmup.over(0..context.window.start, has_gaps).finish()?;
    let mut in_flight = measured.over(context.window.clone(), has_gaps);

    let level = context.artifacts.level;
    let mut lines = (level != ExportLevel::Summary)
        .then(|| context.create(ArtifactFile::Records))
        .transpose()?;
    let mut raw = (level == ExportLevel::Raw).then(|| Raw::new(context)).transpose()?;
    let mut records = context.run.records()?;
    while let Some(record) = records.read()? {
        let is_measured = record.request.phase == Phase::Profiling;
        let aggregate = if is_measured { &mut totals.profiling } else { &mut totals.warmup };
        if !is_exported(&record, context) {
            aggregate.overflows += u64::from(record.outcome != Outcome::Cancelled);
            continue;
        }
        let values = RequestValues::new(&record, plan);
        let number = order[record.request.phase as usize]
            .partition_point(|earlier| *earlier < sort_key(&record));
        let mut line = json!({
            "metadata": metadata(&record, number, context),
            "metrics": metrics(&record, &values),
        });
        aggregate.add(&record, &values);
        if context.artifacts.has_http_trace {
            line["trace_data"] = http_trace(&record, &line["metadata"]);
        }
        if let Some(details) = ErrorDetails::of_record(&record) {
            line["error"] = json!(details);
            let message = if totals.errors.len() < MAX_KINDS_OF_ERROR
                || totals.errors.contains_key(&details)
            {
                details.message
            } else {
                String::new()
            };
            if is_measured {
                *totals.errors.entry(ErrorDetails { message, ..details }).or_default() += 1;
            }
        }
        slices.iter_mut().try_for_each(|slices| slices.add(&record, &values, &mut in_flight))?;
        lines
            .iter_mut()
            .try_for_each(|lines| lines.json(&line).and_then(|()| lines.write_all(b"\n")))?;
        raw.iter_mut().try_for_each(|raw| raw.add(&record, &line))?;
    }
    totals.in_flight[1] = in_flight.finish()?;
    lines.map(Draft::finish).transpose()?;
    slices.map(|slices| slices.finish(context)).transpose()?;
    raw.map(|raw| raw.finish(context)).transpose()?;
    Ok(totals)
}

/// Its times on the clock of `metadata`. Headers are left out, since they may hold a key.
fn http_trace(Record { times, reply, transport, .. }: &Record, metadata: &Value) -> Value {
    let since_send = |at_ns: Option<u64>| at_ns?.checked_sub(times.sent_ns?);
    let [written, answered, ended] =
        [times.written_ns, times.answered_ns, Some(times.ended_ns)].map(since_send);
    let on_clock = |offset: Option<u64>| Some(metadata["request_start_ns"].as_u64()? + offset?);
    let between = |from: Option<u64>, to: Option<u64>| Some(to?.saturating_sub(from?));
    json!({
        "trace_type": "tokendyno",
        "request_send_start_ns": on_clock(Some(0)),
        "request_send_end_ns": on_clock(written),
        "request_chunks_count": transport.writes,
        "request_bytes_total": transport.sent_bytes,
        "response_status_code": reply.http_status,
        "response_receive_start_ns": on_clock(answered),
        "response_receive_end_ns": on_clock(ended),
        "response_chunks_count": transport.reads,
        "response_bytes_total": transport.received_bytes,
        "connecting_ns": transport.connect_ns,
        "sending_ns": written,
        "waiting_ns": between(written, answered),
        "receiving_ns": between(answered, ended),
        "duration_ns": ended,
    })
}

fn sort_key(Record { request, times, .. }: &Record) -> (u64, u64, u32, u32) {
    (times.due_ns, request.session, request.branch, request.turn)
}

/// aiperf drops what was cancelled and, under a scenario, measured requests that overflowed.
fn is_exported(record: &Record, context: &ExportContext) -> bool {
    let skips_overflows =
        context.stored.scenario.is_some() && record.request.phase == Phase::Profiling;
    match &record.outcome {
        Outcome::Succeeded => true,
        Outcome::Failed(failure) => !(skips_overflows && failure.cause == Cause::ContextOverflow),
        Outcome::Cancelled => record.was_abandoned(),
    }
}

fn metadata(
    Record { request, times, .. }: &Record,
    number: usize,
    context: &ExportContext,
) -> Map<String, Value> {
    let (origin, is_measured) = (context.origin_ns, request.phase == Phase::Profiling);
    let trace = request.trace.as_ref();
    let position = trace.and_then(|trace| trace.position);
    let kind = position.map(|(_, inner)| match (inner, request.branch) {
        (Some(_), _) => "weka_subagent",
        (None, 0) => "weka_main",
        (None, _) => "weka_flat",
    });
    let phase = if is_measured { "profiling" } else { "warmup" };
    let Value::Object(mut fields) = json!({
        "session_num": number,
        "x_request_id": request.id,
        "x_correlation_id": request.conversation_id,
        "conversation_id": trace.map_or_else(|| format!("session_{:06}", request.session), |trace| trace.conversation.clone()),
        "turn_index": request.turn,
        "source_trace_id": position.and(trace).map(|trace| &trace.id),
        "source_outer_idx": position.map(|(outer, _)| outer),
        "source_inner_idx": position.and_then(|(_, inner)| inner),
        "source_kind": kind,
        "credit_issued_ns": origin + times.due_ns,
        "request_start_ns": origin + times.sent_ns.unwrap_or(times.due_ns.min(times.ended_ns)),
        "request_ack_ns": times.answered_ns.map(|answered| origin + answered),
        "request_end_ns": origin + times.ended_ns,
        "worker_id": "tokendyno",
        "record_processor_id": "tokendyno",
        "benchmark_phase": phase,
        "phase_index": is_measured.then_some(0),
        "profiling_index": is_measured.then_some(0),
        "phase_name": if !is_measured && context.stored.scenario.is_some() { "agentic.warmup" } else { phase },
        "phase_kind": phase,
        "was_cancelled": false,
        "context_overflow_skip": false,
        "agent_depth": u8::from(request.parent_conversation_id.is_some()),
        "parent_correlation_id": request.parent_conversation_id,
        "root_correlation_id": request.parent_conversation_id.as_ref().unwrap_or(&request.conversation_id),
    }) else {
        unreachable!("it is an object")
    };
    fields.retain(|_, value| !value.is_null());
    fields
}

fn metrics(record: &Record, values: &RequestValues) -> Map<String, Value> {
    let has_succeeded = record.outcome == Outcome::Succeeded;
    let known = if has_succeeded { &METRICS[..] } else { &[ERROR_INPUT] };
    let numbers = known.iter().filter_map(|metric| {
        metric.of(values).map(|value| {
            (metric, if metric.is_integer() { json!(value as u64) } else { json!(value) })
        })
    });
    let gaps = (has_succeeded && !values.gaps_ns.is_empty())
        .then(|| (&INTER_CHUNK, values.gaps_ns.iter().copied().map(ms).collect()));
    let entry = |unit: &str, value| Value::from_iter([("value", value), ("unit", unit.into())]);
    numbers
        .chain(gaps)
        .map(|(metric, value)| (metric.name.into(), entry(metric.unit.name(), value)))
        .collect()
}

/// Joins each reply to its request's body, which the run stored in another order.
struct Raw {
    spill: Spill,
    places: HashMap<String, Range<u64>>,
}

impl Raw {
    fn new(context: &ExportContext) -> Result<Self> {
        Ok(Self { spill: Spill::new(&context.artifacts.folder)?, places: HashMap::new() })
    }

    fn add(&mut self, Record { request, reply, .. }: &Record, line: &Value) -> Result<()> {
        let entry = json!({
            "metadata": line["metadata"],
            "status": reply.http_status,
            "response": reply.text,
            "error": line["error"],
        });
        self.places.insert(request.id.clone(), self.spill.put(&entry)?);
        Ok(())
    }

    fn finish(mut self, context: &ExportContext) -> Result<()> {
        let (mut file, mut bodies) = (context.create(ArtifactFile::Raw)?, context.run.bodies()?);
        while let Some(Some(saved)) = bodies.as_mut().map(|bodies| bodies.read()).transpose()? {
            if let Some(place) = self.places.remove(&saved.id) {
                write!(file, "{{\"payload\":{},", saved.body.get())?;
                file.write_all(&self.spill.get(&place)?[1..])?;
                writeln!(file)?;
            }
        }
        file.finish()
    }
}

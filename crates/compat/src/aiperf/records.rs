//! The files with a line for each request.

use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use serde_json::{Map, Value, json};
use tokendyno_record::files::{Draft, Spill};
use tokendyno_record::{Outcome, Phase, Record};

use super::artifacts::{ArtifactFile, ExportContext};
use super::errors::{ErrorCounts, ErrorDetails};
use super::flags::ExportLevel;
use super::metrics::{ERROR_INPUT, INTER_CHUNK, METRICS, RequestValues, ms};
use super::phases::{Phases, is_exported};
use super::slices::Slices;

/// What the summary needs of the records.
pub struct Totals {
    pub phases: Phases,
    /// Those of the measurement.
    pub errors: ErrorCounts,
}

/// Writes the records and the timeslices, in memory that does not grow with the replies' lengths.
pub fn export(context: &ExportContext) -> Result<Totals> {
    let (mut slices, mut errors) = (Slices::new(context)?, ErrorCounts::default());
    let mut phases = Phases::survey(context, &mut slices)?;
    let level = context.artifacts.level;
    let mut lines = (level != ExportLevel::Summary)
        .then(|| context.create(ArtifactFile::Records))
        .transpose()?;
    let mut raw = (level == ExportLevel::Raw).then(|| Raw::new(context)).transpose()?;
    let mut records = context.run.records()?;
    while let Some(record) = records.read()? {
        let phase = phases.of(&record);
        if !is_exported(&record, context) {
            phase.aggregate.skipped_overflows += u64::from(record.outcome != Outcome::Cancelled);
            continue;
        }
        let values = RequestValues::new(&record, &context.stored.plan);
        phase.aggregate.add(&record, &values);
        if let Some(slices) = &mut slices {
            slices.add(&record, &values, &mut phase.in_flight)?;
        }
        let error = ErrorDetails::of_record(&record);
        if let (Some(details), Phase::Profiling) = (&error, record.request.phase) {
            errors.add(details.clone());
        }
        let Some(lines) = &mut lines else { continue };
        let mut line = json!({
            "metadata": metadata(&record, phase.number_of(&record), context),
            "metrics": metrics(&record, &values),
        });
        if context.artifacts.has_http_trace {
            line["trace_data"] = http_trace(&record, &line["metadata"]);
        }
        if let Some(details) = error {
            line["error"] = json!(details);
        }
        lines.json(&line)?;
        lines.write_all(b"\n")?;
        raw.iter_mut().try_for_each(|raw| raw.add(&record, &line))?;
    }
    lines.map(Draft::finish).transpose()?;
    slices.map(|slices| slices.finish(context)).transpose()?;
    raw.map(|raw| raw.finish(context)).transpose()?;
    Ok(Totals { phases, errors })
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

fn metadata(record: &Record, number: usize, context: &ExportContext) -> Map<String, Value> {
    let Record { request, times, .. } = record;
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
        "request_start_ns": origin + times.start_ns(),
        "request_ack_ns": times.answered_ns.map(|answered| origin + answered),
        "request_end_ns": origin + times.ended_ns,
        "worker_id": "tokendyno",
        "record_processor_id": "tokendyno",
        "benchmark_phase": phase,
        "phase_index": is_measured.then_some(0),
        "profiling_index": is_measured.then_some(0),
        "phase_name": if !is_measured && context.stored.scenario.is_some() { "agentic.warmup" } else { phase },
        "phase_kind": phase,
        "was_cancelled": record.was_abandoned(),
        "cancellation_time_ns": record.was_abandoned().then(|| origin + times.ended_ns),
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

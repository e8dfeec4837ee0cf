//! Builds the checks' own requests, and sends them in small batches beside the load.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokendyno_engine::{BuildError, Observer, Options, RequestSource};
use tokendyno_plan::{CAP_FIELDS, Target};
use tokendyno_record::{CheckPurpose, Record, Request};
use tokendyno_schedule::{Graph, Limits, RequestId, Scheduler, SchedulerConfig, SessionSource};
use tokendyno_wire::{HttpRequest, RequestParams, RequestWriter};
use tokendyno_workload::Question;

use super::judge::{Finished, Origin};
use crate::measure::{MixedRequests, image_parts};
use crate::preflight::Load;

/// One request that the checks send.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Probe {
    pub origin: Origin,
    pub purpose: CheckPurpose,
    /// It chooses the code to ask for, and when to cancel.
    pub draw: u32,
}

/// What frees a probe's reply from the load's demands, so that it can name its code.
pub fn unconstraining_fields() -> Map<String, Value> {
    let names = [
        "response_format",
        "text",
        "output_config",
        "structured_outputs",
        "guided_json",
        "json_schema",
        "tool_choice",
        "min_tokens",
        "n",
        "stop",
    ];
    names.into_iter().map(|name| (name.into(), Value::Null)).collect()
}

pub struct ProbeSender<'a> {
    loads: &'a [Load],
    requests: &'a MixedRequests<'a>,
    options: Options,
    /// Each load's target, without what would force a probe's reply.
    targets: Vec<Target>,
    /// The most output tokens of a probe.
    pub cap: u32,
}

impl<'a> ProbeSender<'a> {
    pub fn new(
        loads: &'a [Load],
        requests: &'a MixedRequests<'a>,
        options: Options,
        cap: u32,
    ) -> Self {
        let target = |Load { plan, .. }: &Load| {
            let (mut target, dropped) = (plan.target.clone(), unconstraining_fields());
            target.extra_body.retain(|name, _| {
                !(dropped.contains_key(name)
                    || name == "ignore_eos"
                    || CAP_FIELDS.contains(&name.as_str()))
            });
            // A probe that missed is asked again, and chance must not change its answer.
            target.extra_body.insert("temperature".into(), 0.into());
            Target { ignore_eos: false, ..target }
        };
        Self { loads, requests, options, targets: loads.iter().map(target).collect(), cap }
    }

    /// Sends them evenly over `spread`, or else one after the other. Those without a code are left out.
    pub fn send(
        &self,
        probes: &[Probe],
        spread: Option<Duration>,
        wants_stop: &dyn Fn() -> bool,
    ) -> Result<Vec<(Probe, Finished)>> {
        let mut batch = Batch { requests: Mutex::default(), servers: Vec::new() };
        let mut asked = Vec::new();
        for &probe in probes {
            if let Some((request, bytes, code)) =
                self.build(probe).map_err(anyhow::Error::from_boxed)?
            {
                batch.servers.push(request.server as usize);
                asked.push((probe, request.id.clone(), code));
                batch
                    .requests
                    .get_mut()
                    .expect("it is not shared yet")
                    .push(Some((request, bytes)));
            }
        }
        let count = asked.len() as u32;
        if count == 0 {
            return Ok(Vec::new());
        }
        let config = SchedulerConfig {
            slots: spread.map_or(1, |_| count),
            ramp_up: spread.filter(|_| count > 1),
            limits: Limits { sessions: Some(count.into()), ..Limits::default() },
            ..SchedulerConfig::default()
        };
        let mut observer = Collector { records: Vec::new(), wants_stop };
        tokendyno_engine::run(
            &self.options,
            Scheduler::new(&batch, config),
            &batch,
            &mut observer,
        )?;
        let finished = observer.records.into_iter().filter_map(|record| {
            let (probe, _, code) = asked.iter_mut().find(|(_, id, _)| *id == record.request.id)?;
            let mut reply = Finished::of(&record, probe.origin, probe.purpose);
            reply.wanted = code.take();
            Some((*probe, reply))
        });
        Ok(finished.collect())
    }

    fn build(
        &self,
        Probe { origin, purpose, draw }: Probe,
    ) -> Result<Option<(Request, HttpRequest, Option<String>)>, BuildError> {
        if purpose == CheckPurpose::IdleSample {
            let (request, bytes) = self.requests.build_again(origin.load, origin.request)?;
            return Ok(Some((Request { cancel_after_ns: None, ..request }, bytes, None)));
        }
        let (Load { plan, generator, secrets, .. }, target) =
            (&self.loads[origin.load], &self.targets[origin.load]);
        let question = Question { draw, is_idle: purpose == CheckPurpose::IdleProbe };
        let Some((prompt, code)) = generator.with_question(origin.request, target.api, question)?
        else {
            return Ok(None);
        };
        let (info, identity) =
            (generator.info(origin.request), self.requests.identity(origin.load, origin.request));
        let (id, server) = (
            format!("probe-{:016x}", rand::random::<u64>()),
            generator.server(origin.request.session),
        );
        let mut fields =
            Map::from_iter(prompt.ids.as_ref().map(|ids| ("prompt".into(), json!(ids))));
        // A corrupt block may still be cached. A server that takes `ignore_eos` takes this field too.
        if purpose == CheckPurpose::RepeatedProbe && plan.target.ignore_eos {
            fields.insert("cache_salt".into(), id.as_str().into());
        }
        let params = RequestParams {
            request_id: &id,
            conversation_id: info.conversation_id,
            parent_conversation_id: info.parent_conversation_id,
            is_last_turn: info.is_last_turn,
            server,
            model: identity.model as usize,
            max_tokens: Some(self.cap),
            fields: Some(&fields),
            is_whole: false,
        };
        let bytes = RequestWriter::new(target, secrets).write_named(
            &params,
            None,
            prompt.escaped_messages(),
            &image_parts(&prompt, false),
        );
        let request = Request {
            id,
            server: server as u32,
            input_tokens: prompt.tokens(),
            max_tokens: self.cap,
            // From 0.1 to 200 ms, so that some fall within a queue, a reload or a prefill.
            cancel_after_ns: (purpose == CheckPurpose::Abort).then(|| 100_000 << (draw % 12)),
            ..identity
        };
        Ok(Some((request, bytes, Some(code))))
    }
}

struct Batch {
    requests: Mutex<Vec<Option<(Request, HttpRequest)>>>,
    servers: Vec<usize>,
}

impl SessionSource for Batch {
    fn graph(&self, _: u64) -> Arc<Graph> {
        Arc::new(Graph::single())
    }
}

impl RequestSource for Batch {
    fn build(&self, id: RequestId) -> Result<(Request, HttpRequest), BuildError> {
        let mut requests = self.requests.lock().expect("nothing panics under this lock");
        Ok(requests[id.session as usize].take().ok_or("a probe was built twice")?)
    }

    fn approximate_bytes(&self, _: RequestId) -> Option<usize> {
        None
    }

    fn server(&self, id: RequestId) -> usize {
        self.servers[id.session as usize]
    }
}

struct Collector<'a> {
    records: Vec<Record>,
    wants_stop: &'a dyn Fn() -> bool,
}

impl Observer for Collector<'_> {
    fn started(&mut self, _: Instant) {}

    fn ended(&mut self, record: Record) {
        self.records.push(record);
    }

    fn in_flight(&mut self, _: u64) {}

    fn wants_stop(&self) -> bool {
        (self.wants_stop)()
    }
}

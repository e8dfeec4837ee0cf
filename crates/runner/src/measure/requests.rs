//! Joins the workload's prompts to the wire format, for the engine.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Mutex;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokendyno_engine::BuildError;
use tokendyno_plan::{Api, CAP_FIELDS, Class, Plan, Workload};
use tokendyno_record::{LogWriter, Phase, Request, SavedBody, TracePlace};
use tokendyno_schedule::RequestId;
use tokendyno_tokenizer::Chat;
use tokendyno_wire::{HttpRequest, ImagePart, RequestParams, RequestWriter, expected_results};
use tokendyno_workload::{
    Outline, Prompt, RequestGenerator, RequestInfo, TraceInfo, images_among, texts_of,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::preflight::Load;
use crate::ranks::Shard;

type Fields = Map<String, Value>;

/// The requests of one load.
pub struct PlannedRequests<'a> {
    pub generator: &'a RequestGenerator,
    /// The engine numbers only this rank's sessions.
    pub shard: Shard,
    pub plan: &'a Plan,
    pub class: Option<&'a str>,
    writer: RequestWriter<'a>,
    /// For the rows whose class has headers of its own.
    writers_of_rows: BTreeMap<&'a str, RequestWriter<'a>>,
    pub saved: Option<&'a Mutex<LogWriter>>,
    /// What the tokenizer adds to each text to embed, or to each pair to rank.
    special_tokens: Option<u32>,
}

impl<'a> PlannedRequests<'a> {
    pub fn new(load: &'a Load, shard: Shard, saved: Option<&'a Mutex<LogWriter>>) -> Self {
        let writer = |secrets| RequestWriter::new(&load.plan.target, secrets);
        Self {
            generator: &load.generator,
            shard,
            plan: &load.plan,
            class: load.class.as_deref(),
            writer: writer(&load.secrets),
            writers_of_rows: load
                .secrets_of_rows
                .iter()
                .map(|(name, secrets)| (name.as_str(), writer(secrets)))
                .collect(),
            saved,
            special_tokens: special_tokens(load),
        }
    }

    /// The class that a request's row names, unless that is another load's name.
    fn class_of_row(&self, info: &RequestInfo) -> Option<(&'a str, &'a Class)> {
        let (name, class) = self.plan.classes.get_key_value(info.class?)?;
        Some((name, class))
    }

    /// A request's names, and its place in the load.
    pub(super) fn identity(&self, id: RequestId, info: &RequestInfo) -> Request {
        Request {
            id: self.request_id(id, info),
            conversation_id: info.conversation_id.to_string(),
            parent_conversation_id: info.parent_conversation_id.map(|id| id.to_string()),
            phase: if id.is_warmup { Phase::Warmup } else { Phase::Profiling },
            session: id.session,
            node: id.node,
            branch: info.branch,
            turn: info.turn,
            scheduled_ns: info.scheduled.map(|time| time.as_nanos() as u64),
            class: self.class_of_row(info).map(|(name, _)| name).or(self.class).map(Into::into),
            model: info.model % self.plan.target.models.len().max(1) as u32,
            trace: info.trace.as_ref().map(|trace| place(trace, info.is_last_turn)),
            ..Request::default()
        }
    }

    pub(super) fn outline(&self, id: RequestId) -> anyhow::Result<(Request, Outline)> {
        let (info, outline) = (self.generator.info(id), self.generator.outline(id)?);
        let request = Request {
            input_tokens: outline.tokens(),
            max_tokens: info.max_tokens.or_else(|| info.verbatim?.cap()).unwrap_or(0),
            ..self.identity(id, &info)
        };
        Ok((request, outline))
    }

    /// The counts of messages, of their tokens, and of their tokens in the template.
    fn count(
        &self,
        fields: Option<&Fields>,
        prompt: &Prompt,
    ) -> Result<(u32, u32, Option<u32>), BuildError> {
        let tokenizer = self.generator.pool().tokenizer();
        let field = |name| fields?.get(name);
        let given = field("messages").and_then(Value::as_array);
        let (mut messages, mut tokens) =
            (prompt.escaped_messages().len(), prompt.tokens() as usize);
        if messages == 0 && prompt.ids.is_none() {
            let texts = fields.into_iter().flat_map(texts_of);
            (messages, tokens) = (
                given.map_or(1, Vec::len),
                texts.map(|text| tokenizer.count(text)).sum::<Result<_, _>>()?,
            );
        }
        let templated = (self.plan.client.count_template && self.plan.target.api.takes_messages())
            .then(|| {
                let generated = || {
                    prompt
                        .messages()
                        .map(|(role, text)| json!({ "role": role.name(), "content": text }))
                        .collect()
                };
                let tools = field("tools").and_then(Value::as_array).cloned();
                tokenizer.encode_chat(&Chat {
                    tools,
                    ..Chat::to_answer(given.cloned().unwrap_or_else(generated))
                })
            });
        Ok((messages as u32, tokens as u32, templated.transpose()?.map(|ids| ids.len() as u32)))
    }

    /// The fields of the row and of its class, and the prompt if it goes as ids.
    fn fields(
        &self,
        id: RequestId,
        info: &RequestInfo,
        prompt: &Prompt,
    ) -> Option<Cow<'a, Fields>> {
        let mut fields = self.generator.fields(id);
        if let Some((_, class)) =
            self.class_of_row(info).filter(|(_, class)| !class.extra_body.is_empty())
        {
            fields.get_or_insert_default().to_mut().extend(class.extra_body.clone());
        }
        if let Some(ids) = &prompt.ids {
            fields.get_or_insert_default().to_mut().insert("prompt".into(), json!(ids));
        }
        let api = self.plan.target.api;
        if api == Api::Responses
            && info.verbatim.is_none_or(|verbatim| !verbatim.is_whole)
            && let Some(fields) = &mut fields
            && let Some(messages) = fields.to_mut().shift_remove("messages")
        {
            fields.to_mut().insert(api.text_field().into(), messages);
        }
        fields
    }

    fn request_id(&self, id: RequestId, info: &RequestInfo) -> String {
        match (&self.plan.target.request_id_prefix, self.generator.number(id.session)) {
            (Some(prefix), Some(number)) if id.node == 0 && !id.is_warmup => {
                format!("{prefix}{number}")
            }
            (prefix, _) => format!("{}{}", prefix.as_deref().unwrap_or_default(), info.id),
        }
    }

    /// The cap that the body has, or 0. The body is parsed only if the cap may not be the workload's.
    fn cap_sent(&self, info: &RequestInfo, fields: Option<&Fields>, bytes: &HttpRequest) -> u32 {
        let has_cap = |fields: &Map<_, _>| CAP_FIELDS.iter().any(|name| fields.contains_key(*name));
        let (target, verbatim) = (&self.plan.target, info.verbatim);
        if let Some(payload) = verbatim.filter(|verbatim| verbatim.is_whole) {
            return payload.cap().unwrap_or(0);
        }
        let has_default_cap = info.max_tokens.is_none() && target.api == Api::Messages;
        if !(has_default_cap || has_cap(&target.extra_body) || fields.is_some_and(has_cap)) {
            return info.max_tokens.unwrap_or(0);
        }
        let body: BTreeMap<String, &RawValue> =
            serde_json::from_slice(&bytes.body).unwrap_or_default();
        CAP_FIELDS.iter().find_map(|name| body.get(*name)?.get().parse().ok()).unwrap_or(0)
    }

    /// The seed chooses which measured requests are cancelled.
    fn cancel_after(&self, id: RequestId) -> Option<u64> {
        let share = self.plan.shaping.cancel_share.filter(|_| !id.is_warmup)?;
        let draw = xxh3_64_with_seed(
            &(u128::from(id.session) << 32 | u128::from(id.node)).to_le_bytes(),
            self.plan.seed,
        );
        let after = self.plan.shaping.cancel_after.map_or(0, |time| time.get().as_nanos() as u64);
        ((draw >> 11) as f64 / 2f64.powi(53) < share).then_some(after)
    }

    pub(super) fn save(&self, id: &str, bytes: &HttpRequest) -> Result<(), BuildError> {
        if let Some(log) = &self.saved {
            let line = SavedBody { id: id.into(), body: serde_json::from_slice(&bytes.body)? };
            let mut log = log.lock().expect("writing does not panic");
            log.append(&line).and_then(|()| log.flush())?;
        }
        Ok(())
    }

    pub(super) fn build(&self, id: RequestId) -> Result<(Request, HttpRequest), BuildError> {
        let (info, prompt) =
            (self.generator.info(id), self.generator.prompt(id, self.plan.target.api)?);
        let (identity, fields) = (self.identity(id, &info), self.fields(id, &info, &prompt));
        let server = self.generator.server(id.session);
        let params = RequestParams {
            request_id: &identity.id,
            conversation_id: info.conversation_id,
            parent_conversation_id: info.parent_conversation_id,
            is_last_turn: info.is_last_turn,
            server,
            model: identity.model as usize,
            max_tokens: info.max_tokens,
            fields: fields.as_deref(),
            is_whole: info.verbatim.is_some_and(|row| row.is_whole),
        };
        let writer =
            info.class.and_then(|name| self.writers_of_rows.get(name)).unwrap_or(&self.writer);
        let name = self.generator.session_name(&info);
        let leads = matches!(&self.plan.workload, Workload::Prompts(file) if file.has_images_first);
        let bytes = writer.write_named(
            &params,
            name.as_deref(),
            prompt.escaped_messages(),
            &image_parts(&prompt, leads),
        );
        let (messages, mut input_tokens, templated_tokens) =
            self.count(fields.as_deref(), &prompt)?;
        let inputs = match self.plan.target.api {
            Api::Embeddings => messages,
            Api::Rerank => messages - 1,
            _ => 0,
        };
        // A reranker reads the query once for each document.
        if self.plan.target.api == Api::Rerank {
            input_tokens =
                input_tokens.saturating_add(prompt.first_tokens().saturating_mul(inputs - 1));
        }
        let request = Request {
            server: server as u32,
            input_tokens: if self.plan.counts_tokens() { input_tokens } else { 0 },
            templated_tokens: templated_tokens
                .or(self.special_tokens.map(|each| input_tokens.saturating_add(each * inputs))),
            messages,
            inputs,
            images: prompt.images.len() as u32 + fields.as_deref().map_or(0, images_among),
            expected: expected_results(&self.plan.target, inputs),
            cancel_after_ns: self.cancel_after(id),
            max_tokens: if inputs > 0 {
                0
            } else {
                self.cap_sent(&info, fields.as_deref(), &bytes)
            },
            ..identity
        };
        Ok((request, bytes))
    }
}

/// It is known for embeddings of plain text, and for a reranker in BERT's style.
fn special_tokens(Load { plan, generator, .. }: &Load) -> Option<u32> {
    let tokenizer = generator.pool().tokenizer();
    let added = || tokenizer.encode_with_special_tokens("").ok().filter(|_| plan.counts_tokens());
    match plan.target.api {
        Api::Embeddings if !plan.target.takes_images() => Some(added()?.len() as u32),
        Api::Rerank => (added()?.first() == Some(&tokenizer.token_to_id("[CLS]")?)).then_some(3),
        _ => None,
    }
}

pub fn image_parts(prompt: &Prompt, leads: bool) -> Vec<ImagePart<'_>> {
    prompt
        .images
        .iter()
        .map(|(message, url)| ImagePart { message: *message, leads, url: url.parts() })
        .collect()
}

fn place(trace: &TraceInfo, is_last_turn: bool) -> TracePlace {
    TracePlace {
        id: trace.id.into(),
        conversation: trace.conversation.into(),
        position: trace.position.map(|position| (position.outer, position.inner)),
        is_last_turn,
        pass: trace.pass,
        hit_blocks: trace.hit_blocks,
        total_blocks: trace.total_blocks,
    }
}

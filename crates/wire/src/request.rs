//! Writes generation requests.

use std::fmt::{Display, Write};

use tokendyno_plan::{Api, ApiKey, HeaderName, Role, Target, UsageReports};

/// The bytes of one request.
#[derive(Default)]
pub struct HttpRequest {
    pub head: Vec<u8>,
    pub body: Vec<u8>,
}

/// The ids that go into a request's headers.
pub struct Identity<Id> {
    pub request: Id,
    pub session: Id,
    pub parent_session: Option<Id>,
}

/// Holds what all requests to one target share, already written out.
pub struct RequestWriter {
    api: Api,
    head: String,
    session_headers: Vec<HeaderName>,
    names_parent: bool,
    /// For each model, the body's fields up to the output cap's value.
    closings: Vec<String>,
}

impl RequestWriter {
    pub fn new(target: &Target, key: Option<&ApiKey>) -> Self {
        let accept = if target.stream { "text/event-stream" } else { "application/json" };
        let mut head = format!(
            "POST {}{} HTTP/1.1\r\nHost: {}\r\nUser-Agent: tokendyno/{}\r\nAccept: {accept}\r\n\
             Content-Type: application/json\r\n",
            target.url.path(),
            target.api.route(),
            target.url.authority(),
            env!("CARGO_PKG_VERSION"),
        );
        if let Some(key) = key {
            push_header(&mut head, "Authorization", key.authorization());
        }
        let mut session_headers = vec![target.session_headers.correlation.clone()];
        let is = |header: &HeaderName, name: &str| header.to_string().eq_ignore_ascii_case(name);
        for header in &target.session_headers.affinity {
            if !session_headers.iter().any(|listed| is(listed, &header.to_string())) {
                session_headers.push(header.clone());
            }
        }
        Self {
            api: target.api,
            head,
            names_parent: session_headers.iter().any(|header| is(header, "X-Dynamo-Session-ID")),
            session_headers,
            closings: target.models.iter().map(|model| closing(target, model)).collect(),
        }
    }

    /// Each message's text is already escaped for JSON. `model` indexes the target's models.
    pub fn write<'a>(
        &self,
        identity: &Identity<impl Display>,
        model: usize,
        messages: impl Iterator<Item = (Role, &'a [u8])> + Clone,
        max_tokens: u32,
    ) -> HttpRequest {
        let closing = &self.closings[model];
        let size: usize = messages.clone().map(|(_, text)| text.len() + 40).sum();
        let mut body = Vec::with_capacity(size + closing.len() + 32);
        let mut push = |parts: &[&[u8]]| parts.iter().for_each(|part| body.extend_from_slice(part));
        match self.api {
            Api::Chat => {
                push(&[br#"{"messages":["#]);
                for (index, (role, text)) in messages.enumerate() {
                    let comma: &[u8] = if index == 0 { b"" } else { b"," };
                    let role = role.name().as_bytes();
                    push(&[comma, br#"{"role":""#, role, br#"","content":""#, text, br#""}"#]);
                }
                push(&[b"]"]);
            }
            Api::Completions => {
                push(&[br#"{"prompt":""#]);
                messages.for_each(|(_, text)| push(&[text]));
                push(&[b"\""]);
            }
        }
        push(&[closing.as_bytes(), max_tokens.to_string().as_bytes(), b"}"]);

        let mut head = String::with_capacity(self.head.len() + 320);
        head.push_str(&self.head);
        push_header(&mut head, "X-Request-ID", &identity.request);
        for name in &self.session_headers {
            push_header(&mut head, name, &identity.session);
        }
        if let Some(parent) = identity.parent_session.as_ref().filter(|_| self.names_parent) {
            push_header(&mut head, "X-Dynamo-Parent-Session-ID", parent);
        }
        push_header(&mut head, "Content-Length", body.len());
        head.push_str("\r\n");
        HttpRequest { head: head.into_bytes(), body }
    }
}

fn push_header(head: &mut String, name: impl Display, value: impl Display) {
    write!(head, "{name}: {value}\r\n").expect("writing to memory cannot fail");
}

fn closing(target: &Target, model: &str) -> String {
    let model = serde_json::Value::from(model);
    let usage = match target.usage {
        _ if !target.stream => "",
        UsageReports::None => "",
        UsageReports::Final => r#","stream_options":{"include_usage":true}"#,
        UsageReports::Running => {
            r#","stream_options":{"include_usage":true,"continuous_usage_stats":true}"#
        }
    };
    let ignore_eos = if target.ignore_eos { r#","ignore_eos":true"# } else { "" };
    let cap = match target.api {
        Api::Chat => "max_completion_tokens",
        Api::Completions => "max_tokens",
    };
    format!(r#","model":{model},"stream":{}{usage}{ignore_eos},"{cap}":"#, target.stream)
}

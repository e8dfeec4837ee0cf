//! Calls to the server under test. Like the load itself, they follow no redirect, and use no proxy but the plan's.

use std::time::Duration;

use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use serde_json::Value;
use tokendyno_plan::{Api, BaseUrl, Secrets, Target};
use ureq::http::Response;
use ureq::{Agent, Body, RequestBuilder};

const LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// A cold server compiles kernels for its first generation.
const POST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_MESSAGE_CHARS: usize = 200;

/// Why a call to the server gave no answer that says anything about the route.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The connection could not be opened, or broke.
    #[error("cannot reach {url}: {cause}; check --url, and that the server is up")]
    Unreachable {
        /// The server's base address.
        url: String,
        /// The network's error, in words.
        cause: String,
    },
    /// No reply came within the call's time limit.
    #[error("cannot reach {url}: {cause}; check --url, and that the server is up")]
    TimedOut {
        /// The server's base address.
        url: String,
        /// Which time limit passed, in words.
        cause: String,
    },
    /// The server's TLS certificate was not accepted.
    #[error(
        "cannot trust {url}: {cause}; to trust your own authority, set SSL_CERT_FILE to its certificate, or else give --insecure"
    )]
    Untrusted {
        /// The server's base address.
        url: String,
        /// What is wrong with the certificate.
        cause: String,
    },
    /// The server answered with status 401.
    #[error("{url} answers 401 Unauthorized; give a valid key with --api-key or OPENAI_API_KEY")]
    Unauthorized {
        /// The server's base address.
        url: String,
    },
    /// A proxy answered with status 407.
    #[error(
        "cannot reach {url}: the proxy wants a login, or refused the one that it got; give --proxy http://USER:PASSWORD@HOST:PORT"
    )]
    ProxyLogin {
        /// The server's base address, and the proxy's.
        url: String,
    },
    /// The server answered with status 429, 502 to 504 or 529, so a later call may work.
    #[error("{url} is not ready: it answers {said}; try again when it is")]
    Busy {
        /// The server's base address.
        url: String,
        /// The status and the start of the body, without the API key.
        said: String,
    },
}

/// An entry of `/v1/models`.
#[derive(Debug, Deserialize)]
pub struct ServedModel {
    /// The name that a request's `model` field must have.
    pub id: String,
    /// The server's name for its owner, by which vLLM and `sim` are recognised.
    pub owned_by: Option<String>,
    /// Where the server loaded it from.
    pub root: Option<String>,
    /// Left as JSON, so that a field of an odd type does not hide the whole list.
    #[serde(flatten)]
    details: Value,
}

/// Where a model's entry may tell how many tokens a prompt and its reply can have together.
const CONTEXT_LIMITS: [&str; 5] = [
    // vLLM and SGLang
    "/max_model_len",
    // llama.cpp, whose `n_ctx_train` is no limit
    "/meta/n_ctx",
    // Dynamo and Groq
    "/context_window",
    // OpenRouter, Together and Fireworks
    "/context_length",
    // Mistral
    "/max_context_length",
];

impl ServedModel {
    /// In tokens, if the server tells. A limit of 0 is one that it does not know.
    pub fn context_limit(&self) -> Option<u64> {
        CONTEXT_LIMITS
            .iter()
            .find_map(|place| self.details.pointer(place)?.as_u64().filter(|&limit| limit > 0))
    }
}

/// A reply that shows whether the server supports the call.
pub enum Answer {
    /// The body of a success, as it came. A caller that shows a part of it must remove the secrets.
    Json(Value),
    /// Any other reply, even one whose status is a success.
    Other {
        /// Its HTTP status.
        status: u16,
        /// The status and the start of the body, without the API key.
        said: String,
    },
}

/// A blocking client for one server under test. Each call opens a new connection.
pub struct Server {
    url: BaseUrl,
    proxy: Option<BaseUrl>,
    secrets: Secrets,
    agent: Agent,
}

impl Server {
    /// Every call carries `secrets`. Without `roots`, any certificate is accepted.
    pub fn new(
        url: &BaseUrl,
        secrets: &Secrets,
        roots: Option<&[CertificateDer<'static>]>,
    ) -> Self {
        Self::through(None, url, secrets, roots)
    }

    fn through(
        proxy: Option<&BaseUrl>,
        url: &BaseUrl,
        secrets: &Secrets,
        roots: Option<&[CertificateDer<'static>]>,
    ) -> Self {
        // Calls are few, and a kept connection could have gone stale between them.
        let config = crate::direct(roots).max_idle_connections(0);
        let agent = crate::forward::agent(config, &url.to_string(), proxy, secrets);
        Self { url: url.clone(), proxy: proxy.cloned(), secrets: secrets.clone(), agent }
    }

    /// One of `target`'s servers.
    pub fn of(url: &BaseUrl, target: &Target, secrets: &Secrets) -> Self {
        let secrets =
            if target.api == Api::Messages { secrets.for_messages_api() } else { secrets.clone() };
        let roots = crate::roots_for(url.is_https(), target.insecure);
        Self::through(target.proxy.as_ref(), url, &secrets, roots.as_deref())
    }

    /// The entries of `/v1/models`. The list is empty if the server does not have that route.
    pub fn models(&self) -> Result<Vec<ServedModel>, Error> {
        let request = self.agent.get(format!("{}/v1/models", self.url));
        Ok(match self.read(self.prepare(request, &[], LIST_TIMEOUT).call())? {
            Answer::Json(list) => Vec::deserialize(&list["data"]).unwrap_or_default(),
            Answer::Other { .. } => Vec::new(),
        })
    }

    /// A list with no model is a front end that has no workers yet. A refused key is for preflight to report.
    pub fn is_ready(&self) -> bool {
        let request = self.agent.get(format!("{}/v1/models", self.url));
        match self.read(self.prepare(request, &[], LIST_TIMEOUT).call()) {
            Ok(Answer::Json(list)) => {
                list["data"].as_array().is_none_or(|models| !models.is_empty())
            }
            Err(Error::Unreachable { .. } | Error::TimedOut { .. } | Error::Busy { .. }) => false,
            _ => true,
        }
    }

    /// What vLLM's `/version` reports. `None` for any other reply.
    pub fn version(&self) -> Option<String> {
        let request = self.agent.get(format!("{}/version", self.url));
        let Ok(Answer::Json(reply)) = self.read(self.prepare(request, &[], LIST_TIMEOUT).call())
        else {
            return None;
        };
        reply["version"].as_str().map(|version| self.secrets.redact_output(version))
    }

    /// Posts JSON to `route` under the base address, and waits up to 60 s for the reply.
    pub fn post(&self, route: &str, body: &Value) -> Result<Answer, Error> {
        let request = self.agent.post(format!("{}{route}", self.url));
        let request = self.prepare(request, &[("Content-Type", "application/json")], POST_TIMEOUT);
        self.read(request.send(body.to_string()))
    }

    fn prepare<B>(
        &self,
        request: RequestBuilder<B>,
        headers: &[(&str, &str)],
        timeout: Duration,
    ) -> RequestBuilder<B> {
        let request = request.config().timeout_global(Some(timeout)).build();
        self.secrets
            .headers_over(headers)
            .into_iter()
            .fold(request, |request, (name, value)| request.header(name, value))
    }

    fn read(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Answer, Error> {
        let route = self.proxy.as_ref().map(|proxy| format!(" through the proxy {proxy}"));
        let url = format!("{}{}", self.url, route.unwrap_or_default());
        let mut response = response.map_err(|error| {
            let (url, cause) = (url.clone(), crate::explain(&error));
            match error {
                _ if crate::is_untrusted(&error) => Error::Untrusted { url, cause },
                ureq::Error::Timeout(_) => Error::TimedOut { url, cause },
                _ => Error::Unreachable { url, cause },
            }
        })?;
        // A 403 can come from a key that may generate but not list, so it decides nothing.
        let status = response.status();
        if status == 401 {
            return Err(Error::Unauthorized { url });
        }
        if status == 407 {
            return Err(Error::ProxyLogin { url });
        }
        let body = response.body_mut().read_to_vec().unwrap_or_default();
        let json =
            if body.is_empty() { Some(Value::Null) } else { serde_json::from_slice(&body).ok() };
        if let Some(json) = json.filter(|_| status.is_success()) {
            return Ok(Answer::Json(json));
        }
        let said = self.secrets.redact(&String::from_utf8_lossy(&body));
        let said: String = said.trim().chars().take(MAX_MESSAGE_CHARS).collect();
        let said = format!("HTTP {} {said}", status.as_u16()).trim_end().into();
        // These say nothing of whether the server has the route.
        match status.as_u16() {
            429 | 502..=504 | 529 => Err(Error::Busy { url, said }),
            _ => Ok(Answer::Other { status: status.as_u16(), said }),
        }
    }
}

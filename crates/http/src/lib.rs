//! Unmeasured HTTP calls, and the roots that TLS trusts.

use std::time::Duration;

use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use tokendyno_plan::{ApiKey, BaseUrl};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {url}: {cause}; check --url, and that the server is up")]
    Unreachable { url: BaseUrl, cause: String },
    #[error(
        "cannot trust {url}: {cause}; to trust your own authority, set SSL_CERT_FILE to its certificate"
    )]
    Untrusted { url: BaseUrl, cause: String },
    #[error("{url} answers 401 Unauthorized; give a valid key with --api-key or OPENAI_API_KEY")]
    Unauthorized { url: BaseUrl },
}

/// The system's root certificates, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
pub fn system_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// An entry of `/v1/models`.
#[derive(Debug, Deserialize)]
pub struct ServedModel {
    pub id: String,
    pub owned_by: Option<String>,
    /// Where the server loaded it from.
    pub root: Option<String>,
    max_model_len: Option<u64>,
    meta: Option<LlamaCppMeta>,
}

#[derive(Debug, Deserialize)]
struct LlamaCppMeta {
    n_ctx: Option<u64>,
}

impl ServedModel {
    pub fn context_limit(&self) -> Option<u64> {
        self.max_model_len.or(self.meta.as_ref().and_then(|meta| meta.n_ctx))
    }
}

/// The server's models. The list is empty if the server does not tell.
pub fn list_models(
    url: &BaseUrl,
    key: Option<&ApiKey>,
    roots: &[CertificateDer<'static>],
) -> Result<Vec<ServedModel>, Box<Error>> {
    #[derive(Deserialize)]
    struct List {
        data: Vec<ServedModel>,
    }

    let roots = RootCerts::from(roots.iter().map(|root| Certificate::from_der(root).to_owned()));
    // Like the load itself, this goes to the given address and nowhere else.
    #[allow(deprecated)]
    let agent = ureq::Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(TIMEOUT))
        .user_agent(concat!("tokendyno/", env!("CARGO_PKG_VERSION")))
        .tls_config(
            TlsConfig::builder()
                .root_certs(roots)
                .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
                .build(),
        )
        .build()
        .new_agent();
    let mut request = agent.get(format!("{url}/v1/models"));
    if let Some(key) = key {
        request = request.header("Authorization", key.authorization());
    }
    let mut response = request.call().map_err(|error| {
        let (url, cause) = (url.clone(), error.to_string().trim_start_matches("io: ").to_owned());
        if cause.contains("certificate") {
            Error::Untrusted { url, cause }
        } else {
            Error::Unreachable { url, cause }
        }
    })?;
    // A 403 can come from a key that may generate but not list, so it decides nothing.
    if response.status() == 401 {
        return Err(Error::Unauthorized { url: url.clone() }.into());
    }
    let body = response.body_mut().read_to_vec().unwrap_or_default();
    Ok(serde_json::from_slice::<List>(&body).map(|list| list.data).unwrap_or_default())
}

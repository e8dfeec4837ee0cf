//! Unmeasured HTTP calls, and the roots that TLS trusts.

#![warn(missing_docs)]

mod forward;
mod page;
mod proxy;
mod server;
mod web;

pub use page::Pages;
pub use proxy::variable_for;
use rustls::pki_types::CertificateDer;
pub use server::{Answer, Error, ServedModel, Server};
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
pub use web::{Credentials, Fetched, Web, WebError};

/// The system's root certificates, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
pub fn system_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// The roots to check a server against. Absent if it is not to be checked.
pub fn roots_for(is_https: bool, insecure: bool) -> Option<Vec<CertificateDer<'static>>> {
    (!insecure).then(|| if is_https { system_roots() } else { Vec::new() })
}

/// The ciphers for TLS. ring has no post-quantum key exchange, but unlike aws-lc it builds quickly and anywhere.
#[allow(deprecated)]
pub fn crypto_provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Settings under which a request goes to its address and nowhere else.
fn direct(roots: Option<&[CertificateDer<'static>]>) -> ConfigBuilder<AgentScope> {
    let (insecure, roots) = (roots.is_none(), roots.unwrap_or_default());
    let roots = RootCerts::from(roots.iter().map(|root| Certificate::from_der(root).to_owned()));
    let provider = crypto_provider();
    let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider);
    ureq::Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent(concat!("tokendyno/", env!("CARGO_PKG_VERSION")))
        .tls_config(tls.disable_verification(insecure).build())
}

/// The cause of a failed call, in words.
fn explain(error: &ureq::Error) -> String {
    match (error, tls_error(error)) {
        (_, Some(rustls::Error::InvalidMessage(_))) => {
            "it does not speak TLS, so its address may start with http://".into()
        }
        (_, Some(cause)) if cause.to_string().contains("CaUsedAsEndEntity") => {
            "its certificate is marked as an authority's, which a server's must not be".into()
        }
        (ureq::Error::Protocol(cause), _) => {
            format!("its reply is not HTTP/1.1 ({cause}), so its address may start with https://")
        }
        (ureq::Error::Io(cause), _) => cause.to_string(),
        (other, _) => other.to_string(),
    }
}

fn tls_error(error: &ureq::Error) -> Option<&rustls::Error> {
    match error {
        ureq::Error::Rustls(cause) => Some(cause),
        ureq::Error::Io(cause) => cause.get_ref().and_then(|inner| inner.downcast_ref()),
        _ => None,
    }
}

/// Whether a call failed on a certificate that we do not trust.
fn is_untrusted(error: &ureq::Error) -> bool {
    matches!(error, ureq::Error::Tls(_))
        || matches!(tls_error(error), Some(rustls::Error::InvalidCertificate(_)))
}

//! HTTPS, from one PEM file.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

pub(crate) fn acceptor(pem: &Path) -> Result<TlsAcceptor, crate::Error> {
    config(pem).map(|config| Arc::new(config).into()).map_err(|cause| {
        crate::Error::Config(format!(
            "cannot use {} for --tls: {cause}; give a PEM file with a certificate and its private key",
            pem.display()
        ))
    })
}

fn config(pem: &Path) -> Result<ServerConfig, Box<dyn Error>> {
    let chain = CertificateDer::pem_file_iter(pem)?.collect::<Result<Vec<_>, _>>()?;
    if chain.is_empty() {
        return Err("it has no certificate".into());
    }
    let key = PrivateKeyDer::from_pem_file(pem).map_err(|_| "it has no private key")?;
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    Ok(ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?)
}

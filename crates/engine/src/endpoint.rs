use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokendyno_plan::BaseUrl;

use crate::Error;

/// Where connections go. The name is looked up once, so that no request waits for DNS.
#[derive(Clone)]
pub struct Endpoint {
    pub(crate) address: SocketAddr,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
}

impl Endpoint {
    /// `roots` are the certificates to trust if the URL is https. Without them, any certificate is accepted.
    pub fn resolve(
        url: &BaseUrl,
        roots: Option<&[CertificateDer<'static>]>,
    ) -> Result<Self, Error> {
        let host = url.host();
        let address = choose_address(host, url.port())
            .map_err(|cause| Error::Resolve { host: host.into(), cause })?;
        let tls = url.is_https().then(|| tls_settings(host, roots)).transpose();
        Ok(Self { address, tls: tls.map_err(|cause| Error::Tls { host: host.into(), cause })? })
    }

    pub(crate) fn start_tls(&self) -> io::Result<Option<Box<ClientConnection>>> {
        let Some((config, name)) = &self.tls else { return Ok(None) };
        let session = ClientConnection::new(Arc::clone(config), name.clone());
        Ok(Some(Box::new(session.map_err(io::Error::other)?)))
    }
}

/// `localhost` often has an IPv6 address on which nothing listens, so several are tried in turn.
fn choose_address(host: &str, port: u16) -> io::Result<SocketAddr> {
    let addresses: Vec<_> = (host, port).to_socket_addrs()?.collect();
    let answers = |address: &&SocketAddr| {
        addresses.len() == 1 || TcpStream::connect_timeout(address, Duration::from_secs(2)).is_ok()
    };
    let chosen = addresses.iter().find(answers).or(addresses.first());
    chosen.copied().ok_or_else(|| io::Error::other("it has no address"))
}

fn tls_settings(
    host: &str,
    roots: Option<&[CertificateDer<'static>]>,
) -> Result<(Arc<ClientConfig>, ServerName<'static>), String> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.unwrap_or_default().iter().cloned());
    // ring has no post-quantum key exchange, but unlike aws-lc it builds quickly and anywhere.
    #[allow(deprecated)]
    let provider = rustls::crypto::ring::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_root_certificates(store)
        .with_no_client_auth();
    if roots.is_none() {
        config.dangerous().set_certificate_verifier(Arc::new(AnyCertificate(algorithms)));
    }
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    let name = ServerName::try_from(host.to_owned()).map_err(|error| error.to_string())?;
    Ok((Arc::new(config), name))
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        verify_tls12_signature(message, own, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        verify_tls13_signature(message, own, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

//! TLS to an ingress or a proxy, checked by host name against the system's CAs, as a browser would.

use std::{io, sync::Arc, time::Duration};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
};

use super::{Io, within};
use crate::{
    identity::tls::default_provider,
    message::{Address, Code, Reason},
};

const DEADLINE: Duration = Duration::from_secs(15);

pub async fn connect(io: Box<dyn Io>, server: &Address, code: Code) -> Result<Box<dyn Io>, Reason> {
    let handshake = async {
        let name = ServerName::try_from(server.host().to_owned())
            .map_err(|_| format!("no TLS certificate can name {}; use a DNS name or an IP address", server.host()))?;
        // Read on each dial, so that a CA installed after a failure is used without a restart.
        let config = tokio::task::spawn_blocking(config).await.map_err(|error| error.to_string())??;
        match tokio_rustls::TlsConnector::from(config).connect(name, io).await {
            Ok(stream) => Ok(Box::new(stream) as Box<dyn Io>),
            Err(error) => Err(format!("TLS to {server} failed ({error}); {}", remedy(&error))),
        }
    };
    within(DEADLINE, code, handshake, |late| {
        format!("{server} did not finish the TLS handshake in {late}; check that it serves TLS, and the path's MTU")
    })
    .await
}

fn config() -> Result<Arc<ClientConfig>, String> {
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    let provider = Arc::new(default_provider());
    let verifier =
        WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build().map_err(|_| {
            let cause = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
            format!(
                "found no CA certificates for TLS{cause}; install ca-certificates, or name a PEM file in SSL_CERT_FILE"
            )
        })?;
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("the provider has the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(SlowClockVerifier(verifier)))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

fn remedy(error: &io::Error) -> &'static str {
    use CertificateError::{Expired, ExpiredContext, NotValidForName, NotValidForNameContext};
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "dial it by a name that its certificate holds"
        }
        Some(Error::InvalidCertificate(Expired | ExpiredContext { .. })) => {
            "renew its certificate, or correct this machine's clock"
        }
        Some(Error::InvalidCertificate(_)) => {
            "add the CA that signed its certificate to the system's, or name that CA in SSL_CERT_FILE; for a \
             controller's own port, write HOST:PORT with no scheme"
        }
        _ => "check that it serves TLS on that port; a plain ingress is ws://, and a plain proxy http://",
    }
}

/// Takes a certificate from the future as proof that this machine's clock is behind, and checks it as of its first
/// moment. Otherwise a site that boots in 1970 could never reach the root, which is where it learns the time.
#[derive(Debug)]
struct SlowClockVerifier(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for SlowClockVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        mut now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        loop {
            match self.0.verify_server_cert(leaf, rest, name, ocsp, now) {
                // Time only moves forward, to a date in one of finitely many certificates, so this ends.
                Err(Error::InvalidCertificate(CertificateError::NotValidYetContext { not_before, .. }))
                    if not_before > now =>
                {
                    now = not_before;
                }
                verdict => return verdict,
            }
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

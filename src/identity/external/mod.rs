//! TLS to servers outside the fleet: Kubernetes API servers, their identity providers, ingresses and proxies.
//!
//! Their certificates are whatever people have made, and work with kubectl or curl. Rustls's own verifier holds them to
//! the stricter rules of the public web: it takes no server certificate that is marked as a CA, as `openssl req -x509`
//! makes them, and none of X.509 version 1. So [`chain`] applies the rules of Go's crypto/x509, which kubectl uses.

pub mod chain;
mod fault;
mod names;
mod own_certificate;
mod p521;
mod signature;
#[cfg(test)]
mod tests;
mod verifier;

use std::{io, sync::Arc};

use rustls::{ClientConfig, pki_types::ServerName, sign::SingleCertAndKey};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsConnector, client::TlsStream};

use self::{chain::Roots, verifier::Verifier};
pub use self::{fault::explain, own_certificate::OwnCertificate};
use super::tls::default_provider;

/// Decides the remedies that errors give, and the few rules in which the kinds differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServerKind {
    /// A server that a kubeconfig names, or the proxy on the way to it.
    Kubernetes,
    /// The one that a kubeconfig's `auth-provider` names. Its rules are those of [`Self::Kubernetes`].
    IdentityProvider,
    /// A registry of images, its token service or its storage. Its rules are those of [`Self::Kubernetes`].
    Registry,
    /// Any other web server, with the flag that takes its CA. Its rules are those of [`Self::Kubernetes`].
    Web(&'static str),
    /// An ingress or a proxy on the way to a parent. What only curl accepts is accepted too, and so is a certificate
    /// that is not valid yet: a site that boots in 1970 learns the time from the root, so it must be able to get there.
    Ingress,
}

impl ServerKind {
    /// Where a user gives this server's CA.
    fn authority_field(self) -> &'static str {
        match self {
            Self::IdentityProvider => "idp-certificate-authority",
            Self::Registry => "--ca-file",
            Self::Web(flag) => flag,
            Self::Kubernetes | Self::Ingress => "certificate-authority",
        }
    }
}

/// Who may vouch for a server.
pub enum Authorities<'a> {
    /// The system's CAs, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    System,
    Pem(&'a str),
    /// Both, of which the system may have none.
    SystemAnd(&'a str),
    /// `insecure-skip-tls-verify`. As in Go, the server must still hold the key of the certificate that it shows.
    Unchecked,
}

#[derive(Clone)]
pub struct TlsClient {
    connector: TlsConnector,
    kind: ServerKind,
}

impl TlsClient {
    /// May block on the system's certificates.
    pub fn new(kind: ServerKind, authorities: Authorities, own: Option<&OwnCertificate>) -> Result<Self, String> {
        let given = |text| {
            Roots::new(certificates(text))
                .ok_or_else(|| format!("its {} {}", kind.authority_field(), no_certificate(text)))
        };
        let roots = match authorities {
            Authorities::System => Some(system_roots()?),
            Authorities::Pem(text) => Some(given(text)?),
            Authorities::SystemAnd(text) => Some(given(text)?.and(system_roots().ok())),
            Authorities::Unchecked => None,
        };
        let mut provider = default_provider();
        provider.kx_groups.push(&p521::KeyExchange);
        let verifier = Verifier { kind, roots, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .expect("the provider has the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match own {
            Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own.key.clone()))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Self { connector: Arc::new(config).into(), kind })
    }

    /// The error is a cause and a remedy, in which "it" is the server.
    pub async fn connect<T>(&self, name: ServerName<'static>, io: T) -> Result<TlsStream<T>, String>
    where
        T: AsyncRead + AsyncWrite + Unpin,
    {
        let explained = |error: io::Error| {
            explain(&error, self.kind).unwrap_or_else(|| format!("{error}; {}", fault::not_tls_remedy(self.kind)))
        };
        self.connector.connect(name, io).await.map_err(explained)
    }
}

/// Says what a text holds in place of a CA's certificate, and the remedy.
pub fn check_authorities(text: &str) -> Result<(), &'static str> {
    Roots::new(certificates(text)).map(drop).ok_or_else(|| no_certificate(text))
}

fn system_roots() -> Result<Roots, String> {
    let found = rustls_native_certs::load_native_certs();
    Roots::new(found.certs.iter().map(|der| der.to_vec())).ok_or_else(|| {
        // A PEM error prints the bytes of the line that it stumbled on.
        let unreadable =
            found.errors.iter().find(|error| matches!(error.kind, rustls_native_certs::ErrorKind::Io { .. }));
        let cause = unreadable.map(|error| format!(" ({error})")).unwrap_or_default();
        format!("found no CA certificates for TLS{cause}; install ca-certificates, or name a PEM file in SSL_CERT_FILE")
    })
}

/// The whole blocks of a PEM text. As in Go, a damaged one is skipped, like any text between them.
fn blocks(text: &str) -> impl Iterator<Item = pem::Pem> {
    let starts_line = |at: &usize| text[..*at].chars().next_back().is_none_or(|c| matches!(c, '\n' | '\r'));
    let starts: Vec<_> = text.match_indices("-----BEGIN ").map(|(at, _)| at).filter(starts_line).collect();
    (0..starts.len()).filter_map(move |index| {
        pem::parse(&text[starts[index]..starts.get(index + 1).copied().unwrap_or(text.len())]).ok()
    })
}

fn certificates(text: &str) -> impl Iterator<Item = Vec<u8>> {
    blocks(text).filter(|block| block.tag() == "CERTIFICATE").map(pem::Pem::into_contents)
}

/// What a text holds in place of a certificate, and the remedy.
fn no_certificate(text: &str) -> &'static str {
    if text.contains("-----BEGIN CERTIFICATE-----") {
        "holds a certificate that is damaged or cut short; copy it again"
    } else if text.contains("PRIVATE KEY-----") {
        "holds a private key, and no certificate; give the certificate there"
    } else if text.contains("CERTIFICATE REQUEST-----") {
        "holds a request for a certificate; give the certificate that the CA made from it"
    } else {
        "holds no PEM certificate; give one that starts with -----BEGIN CERTIFICATE-----, in base64 once if it is \
         inline (`openssl x509 -inform der` converts a binary one)"
    }
}

//! Why TLS to a server failed, in words, with the remedy. Rustls's own texts are names of enum variants.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError, Error};
use x509_parser::{time::ASN1Time, x509::X509Name};

use super::ServerKind;
use crate::text;
use x509_parser::certificate::X509Certificate;

/// What is wrong with the certificates that a server showed.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("its certificate is not valid X.509")]
    Unreadable,
    #[error("its certificate comes from {issuer}, which is not trusted")]
    UnknownIssuer { issuer: String },
    #[error("its certificate comes from {issuer}, but not from the trusted CA of that name, which has another key")]
    OtherIssuer { issuer: String },
    #[error("its certificate is for {held}, and not for {wanted}")]
    Name { wanted: String, held: String },
    #[error("its certificate names no host in a subjectAltName")]
    NoNames { wanted: String },
    #[error("the certificate of {certificate} expired on {end}")]
    Expired { certificate: String, end: ASN1Time },
    #[error("the certificate of {certificate} is not valid before {start}")]
    NotValidYet { certificate: String, start: ASN1Time },
    #[error("the certificate of {certificate} is not for servers")]
    NotForServers { certificate: String },
    #[error("{certificate} has signed a certificate, but is not a CA")]
    NotAnAuthority { certificate: String },
    #[error("the CA {certificate} allows at most {most} CAs below it")]
    PathLength { certificate: String, most: u32 },
    #[error("the name constraints of the CA {certificate} do not allow {name}")]
    NameConstraint { certificate: String, name: String },
    #[error("the certificate of {certificate} has an extension that is damaged, or is critical and unknown")]
    Extension { certificate: String },
    #[error("the certificate of {certificate} is signed with {algorithm}, which is weak or not supported")]
    Algorithm { certificate: String, algorithm: String },
    #[error("the certificate of {certificate} has {key}")]
    Key { certificate: String, key: String },
    #[error("it shows too many certificates or names to check")]
    TooManyCertificates,
    #[error("its handshake is not signed with the key of its certificate")]
    NotItsKey,
}

impl Fault {
    /// How near a search for a chain came, when it ended with this.
    pub fn closeness(&self) -> u8 {
        match self {
            Self::UnknownIssuer { .. } => 0,
            Self::OtherIssuer { .. } => 1,
            Self::Algorithm { .. } | Self::Key { .. } => 2,
            _ => 3,
        }
    }

    fn remedy(&self, kind: ServerKind) -> String {
        let remedy = match (self, kind) {
            (Self::UnknownIssuer { .. } | Self::OtherIssuer { .. }, ServerKind::Ingress) => {
                "add that CA to the system's, or name it in SSL_CERT_FILE; for a controller's own port, write \
                 HOST:PORT with no scheme"
            }
            (Self::UnknownIssuer { .. } | Self::OtherIssuer { .. }, ServerKind::Registry) => {
                "give that CA to `registry add` with --ca-file"
            }
            (Self::UnknownIssuer { .. } | Self::OtherIssuer { .. }, ServerKind::Web(flag)) => {
                return format!("give that CA with {flag}");
            }
            (Self::UnknownIssuer { .. } | Self::OtherIssuer { .. }, _) => {
                return format!(
                    "copy the cluster's kubeconfig again, or add that CA to its {}",
                    kind.authority_field()
                );
            }
            (Self::Name { .. }, ServerKind::Kubernetes) => "use one of its names in server, or in tls-server-name",
            (Self::Name { .. }, _) => "dial it by a name that its certificate holds",
            (Self::NoNames { wanted }, _) => return format!("issue it again with {wanted} there"),
            (Self::Expired { .. }, _) => "renew it, or correct this machine's clock",
            (Self::NotValidYet { .. }, _) => "correct this machine's clock, or that of the CA",
            (Self::NotForServers { .. }, _) => "issue it again with the extended key usage serverAuth",
            (Self::NotAnAuthority { .. }, _) => "issue its own again with CA:TRUE and the key usage keyCertSign",
            (Self::PathLength { .. } | Self::NameConstraint { .. }, _) => {
                "issue the server's certificate within those limits, or from another CA"
            }
            (Self::Extension { .. }, _) => "issue it again without that extension; `openssl x509 -text` lists them",
            (Self::Algorithm { .. }, _) => "issue it again with SHA-256",
            (Self::Key { .. }, _) => return format!("issue it again with a key that is {USABLE_KEYS}"),
            (Self::TooManyCertificates, _) => "have it send only its own certificate and the CAs above that",
            (Self::Unreadable | Self::NotItsKey, _) => {
                "check the server's certificate and key, and what lies on the way"
            }
        };
        remedy.to_owned()
    }
}

/// A subject or an issuer, as people know it.
pub fn title(name: &X509Name) -> String {
    let known_as = name.iter_common_name().chain(name.iter_organization()).find_map(|part| part.as_str().ok());
    known_as.map_or_else(|| "(no name)".into(), |known_as| format!("\"{:.100}\"", text::line(known_as)))
}

pub fn not_tls_remedy(kind: ServerKind) -> &'static str {
    match kind {
        ServerKind::Kubernetes | ServerKind::IdentityProvider => {
            "check that it serves TLS on that port; a plain server or proxy is http://"
        }
        ServerKind::Web(_) => "check that it serves TLS on that port",
        ServerKind::Registry => "check that it serves TLS on that port; add a plain registry with --plain-http",
        ServerKind::Ingress => {
            "check that it serves TLS on that port; a plain ingress is ws://, and a plain proxy http://"
        }
    }
}

/// The cause and the remedy, if the error is one of TLS. In TLS 1.3 a server refuses a client's certificate only after
/// the handshake, so an error from a later read may be one too.
pub fn explain(error: &io::Error, kind: ServerKind) -> Option<String> {
    let error = error.get_ref()?.downcast_ref::<Error>()?;
    if let Error::InvalidCertificate(CertificateError::Other(other)) = error
        && let Some(fault) = other.0.downcast_ref::<Fault>()
    {
        return Some(format!("{fault}; {}", fault.remedy(kind)));
    }
    let client_remedy = match kind {
        ServerKind::Kubernetes | ServerKind::IdentityProvider => {
            "give the user a current client-certificate from a CA that it trusts"
        }
        ServerKind::Web(_) => "have it ask for none",
        ServerKind::Registry => "have it take a password instead",
        ServerKind::Ingress => "have it ask for none, since a site proves itself inside the tunnel",
    };
    Some(match error {
        Error::InvalidMessage(_) => format!("its answer is not TLS; {}", not_tls_remedy(kind)),
        Error::AlertReceived(Alert::CertificateRequired) => format!("it demands a client certificate; {client_remedy}"),
        Error::AlertReceived(
            Alert::BadCertificate
            | Alert::UnsupportedCertificate
            | Alert::CertificateRevoked
            | Alert::CertificateExpired
            | Alert::CertificateUnknown
            | Alert::UnknownCA,
        ) => format!("it refuses the client certificate, or the lack of one; {client_remedy}"),
        Error::AlertReceived(Alert::UnrecognisedName) => "it serves no such name; dial it by one that it serves".into(),
        Error::AlertReceived(Alert::ProtocolVersion | Alert::HandshakeFailure | Alert::InsufficientSecurity)
        | Error::PeerIncompatible(_) => {
            "it shares no TLS version or cipher with us, or demands a client certificate; have it offer TLS 1.3, or 1.2 \
             with ECDHE and AES-GCM or ChaCha20"
                .into()
        }
        other => format!("it broke the connection off ({other}); look in its log for the cause"),
    })
}

pub fn malformed(certificate: &X509Certificate) -> Fault {
    Fault::Extension { certificate: title(certificate.subject()) }
}

pub const USABLE_KEYS: &str = "RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519";

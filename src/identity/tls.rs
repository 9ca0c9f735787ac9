//! TLS 1.3 between members, checked by the fleet's CA and never by host name.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible, ServerConfig,
    SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime},
    server::{
        ClientHello, NoServerSessionStorage, ResolvesServerCert,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::{Certificate, Key, Member, Trust, trust::parse_chain};
use crate::message::{Code, KeyId, Reason};

/// The process's one crypto provider, with every suite, for TLS with servers outside the fleet.
pub fn default_provider() -> CryptoProvider {
    rustls::crypto::aws_lc_rs::default_provider()
}

/// For TLS within the fleet. Both ends prefer the same key exchange, so that no handshake needs a second round trip.
pub fn provider() -> Arc<CryptoProvider> {
    use rustls::crypto::aws_lc_rs::{cipher_suite, kx_group};
    // AES-128 is the fastest where there is hardware for it, and as strong as the P-256 keys beside it.
    let cipher_suites = vec![
        cipher_suite::TLS13_AES_128_GCM_SHA256,
        cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        cipher_suite::TLS13_AES_256_GCM_SHA384,
    ];
    // A client makes a key in the first group for each dial, so that is the cheapest, and one that every release takes.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
    Arc::new(CryptoProvider { cipher_suites, kx_groups, ..default_provider() })
}

fn certified(key: &Key, chain: &[Certificate]) -> Arc<CertifiedKey> {
    let der = PrivateKeyDer::Pkcs8(key.pair().serialized_der().into());
    let signer = rustls::crypto::aws_lc_rs::sign::any_ecdsa_type(&der).expect("a `Key` is P-256");
    Arc::new(CertifiedKey::new(chain.iter().map(Certificate::to_tls).collect(), signer))
}

/// What a dialler knows of the fleet that it expects.
#[derive(Clone)]
pub enum Anchor {
    Trust(Trust),
    /// From a token, before enrolment.
    Pin(KeyId),
}

impl Anchor {
    /// The trust to judge a server's chain by. For a pin, that is the pinned CA, which must be in the chain.
    pub fn resolve(&self, chain: &[CertificateDer<'_>]) -> Result<Trust, Reason> {
        match self {
            Self::Trust(trust) => Ok(trust.clone()),
            Self::Pin(pin) => {
                let pinned = parse_chain(chain)?.into_iter().find(|ca| ca.key.id() == *pin);
                let missing = || Reason::new(Code::OTHER_FLEET, "it does not have the CA that the token names");
                Ok(Trust::new(vec![pinned.ok_or_else(missing)?]))
            }
        }
    }
}

/// Checks a server's chain in the handshake. Of a client it checks only that it holds its key, and leaves the chain to
/// the caller, who can then say why it is refused, which a TLS alert cannot.
struct Verifier {
    anchor: Option<Anchor>,
    /// The CAs that a client is told its certificate should come from. None means any.
    hints: Vec<DistinguishedName>,
    provider: Arc<CryptoProvider>,
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Verifier")
    }
}

macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.provider.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chain: Vec<_> = std::iter::once(leaf).chain(rest).cloned().collect();
        match self.anchor.as_ref().map(|anchor| anchor.resolve(&chain)?.identify(&chain)) {
            Some(Ok(_)) => Ok(ServerCertVerified::assertion()),
            _ => Err(CertificateError::UnknownIssuer.into()),
        }
    }

    handshake_signatures!();
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    handshake_signatures!();
}

/// For one dial. `member` is `None` for a site that comes to enrol.
pub fn client(anchor: Anchor, member: Option<&Member>) -> Arc<ClientConfig> {
    let provider = provider();
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("the provider has TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { anchor: Some(anchor), hints: Vec::new(), provider }));
    let mut config = match member {
        Some(member) => builder
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified(member.key(), &member.chain())))),
        None => builder.with_no_client_auth(),
    };
    // A resumed session would skip the certificates, which may have been renewed or removed since.
    config.resumption = Resumption::disabled();
    Arc::new(config)
}

fn server_with(certificates: Arc<dyn ResolvesServerCert>, hints: Vec<DistinguishedName>) -> Arc<ServerConfig> {
    let provider = provider();
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("the provider has TLS 1.3")
        .with_client_cert_verifier(Arc::new(Verifier { anchor: None, hints, provider }))
        .with_cert_resolver(certificates);
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Arc::new(config)
}

/// Keeps the last chain with its key, which is slow to parse.
struct Current(Member, Mutex<Option<(Vec<Certificate>, Arc<CertifiedKey>)>>);

impl fmt::Debug for Current {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.name().fmt(f)
    }
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (chain, mut last) = (self.0.chain(), self.1.lock());
        last.take_if(|(shown, _)| *shown != chain);
        Some(last.get_or_insert_with(|| (chain.clone(), certified(self.0.key(), &chain))).1.clone())
    }
}

/// For the tunnel. It lets any client in: the caller must pass the chain to [`Trust::identify`] and [`Trust::admit`].
pub fn tunnel_server(member: &Member) -> Arc<ServerConfig> {
    server_with(Arc::new(Current(member.clone(), Mutex::default())), Vec::new())
}

/// For the operator API. It too lets any client in, and the caller must judge the chain.
pub fn api_server(key: &Key, chain: &[Certificate]) -> Arc<ServerConfig> {
    // Unless it is told whose certificate is wanted, a browser asks its user to pick among all that they have.
    let subject = |ca: &Certificate| {
        x509_parser::parse_x509_certificate(&ca.to_tls()).ok().map(|(_, ca)| ca.subject().as_raw().to_vec().into())
    };
    let hints = chain.iter().skip(1).filter_map(subject).collect();
    server_with(Arc::new(SingleCertAndKey::from(certified(key, chain))), hints)
}

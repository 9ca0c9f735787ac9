//! A certificate and key that somebody else issued, in every form that kubectl reads: a kubeconfig's, or `--api-cert`.

use std::sync::Arc;

use rustls::{
    ServerConfig,
    pki_types::{PrivateKeyDer, ServerName},
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::{asn1_rs::FromDer, time::ASN1Time, x509::SubjectPublicKeyInfo};

use super::{
    ServerKind, blocks, certificates, chain, default_provider, fault::USABLE_KEYS, names, no_certificate,
    signature::unusable_key,
};

pub struct OwnCertificate {
    pub(super) key: Arc<CertifiedKey>,
    end: ASN1Time,
}

impl OwnCertificate {
    /// Whether the certificate is any good is for the peer to judge. An error calls the two by the names that are given,
    /// and never quotes the key.
    pub fn load(certificate: &str, key: &str, [certificate_name, key_name]: [&str; 2]) -> Result<Self, String> {
        let provider = default_provider();
        let all: Vec<_> = certificates(certificate).collect();
        let leaf = all.first().and_then(|der| chain::parse(der));
        let leaf = leaf.ok_or_else(|| format!("its {certificate_name} {}", no_certificate(certificate)))?;
        if let Some(key) = unusable_key(leaf.public_key(), provider.signature_verification_algorithms.all) {
            return Err(format!("its {certificate_name} has {key}; issue it again with a key that is {USABLE_KEYS}"));
        }

        let key = private_key(key).map_err(|fault| format!("its {key_name} {fault}"))?;
        let foreign = format!(
            "its {key_name} is not the key of its {certificate_name}; give the pair that belongs together, \
                       with its own certificate before any CA's"
        );
        let key = provider.key_provider.load_private_key(key).map_err(|_| {
            format!("its {key_name} is damaged, or of another type than its {certificate_name}; copy both again")
        })?;
        let public = key.public_key();
        let public = public.as_deref().and_then(|der| SubjectPublicKeyInfo::from_der(der).ok());
        if public.is_none_or(|(_, public)| public.subject_public_key.data != leaf.public_key().subject_public_key.data)
        {
            return Err(foreign);
        }
        let end = leaf.validity().not_after;
        Ok(Self { key: Arc::new(CertifiedKey::new(all.into_iter().map(Into::into).collect(), key)), end })
    }

    /// Whether it is for this DNS name or IP address.
    pub fn holds(&self, host: &str) -> bool {
        let (leaf, host) = (chain::parse(&self.key.cert[0]), ServerName::try_from(host).ok());
        leaf.zip(host).is_some_and(|(leaf, host)| names::check_holds(&leaf, &host, ServerKind::Kubernetes).is_ok())
    }

    /// The first host that it is for, leaving out wildcards.
    pub fn first_host(&self) -> Option<String> {
        names::hosts(&chain::parse(&self.key.cert[0])?).into_iter().find(|host| !host.starts_with('*'))
    }

    /// A server like `other`, which shows this certificate.
    pub fn serve(&self, other: &ServerConfig) -> Arc<ServerConfig> {
        let mut config = other.clone();
        config.cert_resolver = Arc::new(SingleCertAndKey::from(self.key.clone()));
        Arc::new(config)
    }

    /// When it expired, if it has.
    pub fn expired(&self) -> Option<String> {
        (self.end < ASN1Time::now()).then(|| self.end.to_string())
    }
}

/// As in Go, the first block whose label ends in PRIVATE KEY counts, and its content tells its form. Talos, for one,
/// writes PKCS #8 under the label ED25519 PRIVATE KEY.
fn private_key(text: &str) -> Result<PrivateKeyDer<'static>, &'static str> {
    let damaged = "is damaged or cut short; copy it again";
    let Some(block) = blocks(text).find(|block| block.tag().ends_with("PRIVATE KEY")) else {
        return Err(if text.contains("PRIVATE KEY-----") {
            damaged
        } else {
            "holds no PEM private key; give one that starts with -----BEGIN PRIVATE KEY-----, in base64 once if it is \
             inline"
        });
    };
    if block.tag() == "ENCRYPTED PRIVATE KEY" || block.headers().get("DEK-Info").is_some() {
        return Err("is encrypted with a passphrase; decrypt it with `openssl pkey -in KEY -out PLAIN`");
    }
    block.into_contents().try_into().map_err(|_| damaged)
}

//! A kubeconfig's client certificate and key, in every form that kubectl reads.

use std::sync::Arc;

use rustls::{pki_types::PrivateKeyDer, sign::CertifiedKey};
use x509_parser::{asn1_rs::FromDer, time::ASN1Time, x509::SubjectPublicKeyInfo};

use super::{
    blocks, certificates, chain, default_provider, fault::USABLE_KEYS, no_certificate, signature::unusable_key,
};

pub struct ClientCertificate {
    pub(super) key: Arc<CertifiedKey>,
    end: ASN1Time,
}

impl ClientCertificate {
    /// Whether the certificate is any good is for the server to judge. An error never quotes the key.
    pub fn load(certificate: &str, key: &str) -> Result<Self, String> {
        let provider = default_provider();
        let all: Vec<_> = certificates(certificate).collect();
        let leaf = all.first().and_then(|der| chain::parse(der));
        let leaf = leaf.ok_or_else(|| format!("its client-certificate {}", no_certificate(certificate)))?;
        if let Some(key) = unusable_key(leaf.public_key(), provider.signature_verification_algorithms.all) {
            return Err(format!("its client-certificate has {key}; issue it again with a key that is {USABLE_KEYS}"));
        }

        let key = private_key(key).map_err(|fault| format!("its client-key {fault}"))?;
        let foreign = "its client-key is not the key of its client-certificate; give the pair that belongs together, \
                       with the user's own certificate before any CA's";
        let key = provider.key_provider.load_private_key(key).map_err(|_| {
            "its client-key is damaged, or of another type than its client-certificate; copy both again".to_owned()
        })?;
        let public = key.public_key();
        let public = public.as_deref().and_then(|der| SubjectPublicKeyInfo::from_der(der).ok());
        if public.is_none_or(|(_, public)| public.subject_public_key.data != leaf.public_key().subject_public_key.data)
        {
            return Err(foreign.into());
        }
        let end = leaf.validity().not_after;
        Ok(Self { key: Arc::new(CertifiedKey::new(all.into_iter().map(Into::into).collect(), key)), end })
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

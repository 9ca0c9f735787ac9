//! ECDSA P-256 keys: the one kind that rustls, kubectl and browsers all take.

use std::sync::Arc;

use aws_lc_rs::{
    digest,
    encoding::{AsDer, EcPrivateKeyRfc5915Der},
    signature::{ECDSA_P256_SHA256_ASN1, ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, UnparsedPublicKey},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::message::{
    KeyId,
    codec::{self, Malformed},
};

/// Bytes from the operating system's generator, for secrets and nonces.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the operating system gives random bytes");
    bytes
}

/// `N` random bytes as text that is safe in a URL and a cookie.
pub fn random_text<const N: usize>() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(random::<N>())
}

/// What a signature is for. It is signed too, so that one made for one purpose is good for no other.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    RouteAdvertisement,
    Proof,
    CertificateRequest,
    TrustBundle,
    Time,
}

impl Purpose {
    fn bind(self, message: &[u8]) -> Vec<u8> {
        let purpose = match self {
            Self::RouteAdvertisement => "pointer",
            Self::Proof => "proof",
            Self::CertificateRequest => "petition",
            Self::TrustBundle => "statement",
            Self::Time => "time",
        };
        [b"clustercontroller ", purpose.as_bytes(), b"\0", message].concat()
    }
}

/// A value kept as the bytes that were signed, so that extensions which this release skips still verify.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Signed {
    pub body: Bytes,
    pub signature: Bytes,
}

impl Signed {
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Malformed> {
        codec::decode(&self.body)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("not an ECDSA P-256 private key in PEM")]
pub struct KeyError;

/// A key in either PEM form as an `EC PRIVATE KEY`, for a kubeconfig. Java's Kubernetes clients take any other for RSA.
pub fn sec1_pem(key: &[u8]) -> Result<String, KeyError> {
    let der = PrivateKeyDer::from_pem_slice(key).map_err(|_| KeyError)?;
    let pair = EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_ASN1_SIGNING, der.secret_der());
    let sec1: EcPrivateKeyRfc5915Der = pair.map_err(|_| KeyError)?.private_key().as_der().map_err(|_| KeyError)?;
    Ok(to_pem("EC PRIVATE KEY", sec1.as_ref()))
}

pub(super) fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&pem::Pem::new(label, der), pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

/// A private key. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Key(Arc<rcgen::KeyPair>);

impl Key {
    pub fn generate() -> Self {
        Self(Arc::new(
            rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
                .expect("the operating system gives random bytes"),
        ))
    }

    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        let pair = rcgen::KeyPair::from_pkcs8_pem_and_sign_algo(pem, &rcgen::PKCS_ECDSA_P256_SHA256);
        pair.map(|pair| Self(Arc::new(pair))).map_err(|_| KeyError)
    }

    pub fn to_pem(&self) -> String {
        self.0.serialize_pem()
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(Bytes::copy_from_slice(self.0.public_key_raw()))
    }

    pub(super) fn pair(&self) -> &rcgen::KeyPair {
        &self.0
    }

    pub(super) fn sign(&self, purpose: Purpose, value: &impl Serialize) -> Signed {
        self.sign_encoded(purpose, codec::encode(value))
    }

    pub(super) fn sign_encoded(&self, purpose: Purpose, body: Bytes) -> Signed {
        let signature = rcgen::SigningKey::sign(self.pair(), &purpose.bind(&body));
        Signed { body, signature: signature.expect("the operating system gives random bytes").into() }
    }
}

/// An uncompressed point.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublicKey(pub(super) Bytes);

impl PublicKey {
    pub fn id(&self) -> KeyId {
        let mut id = [0; 16];
        id.copy_from_slice(&digest::digest(&digest::SHA256, &self.0).as_ref()[..16]);
        KeyId(id)
    }

    pub(super) fn verifies(&self, purpose: Purpose, signed: &Signed) -> bool {
        self.verifies_raw(&purpose.bind(&signed.body), &signed.signature)
    }

    pub(super) fn verifies_raw(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &self.0).verify(message, signature).is_ok()
    }
}

impl rcgen::PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

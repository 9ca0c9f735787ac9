//! Checks signatures with the crypto provider's algorithms, and names those that it lacks.

use rustls::pki_types::SignatureVerificationAlgorithm;
use x509_parser::{
    asn1_rs::{Any, FromDer},
    certificate::X509Certificate,
    objects::{oid_registry, oid2sn},
    public_key::PublicKey,
    x509::SubjectPublicKeyInfo,
};

use super::fault::{Fault, title};

pub type Algorithm = &'static dyn SignatureVerificationAlgorithm;

const RSA_BITS: std::ops::RangeInclusive<usize> = 2048..=8192;

/// The content of each element of a DER sequence.
pub fn elements(sequence: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Any::from_der(sequence).map_or(&[][..], |(_, whole)| whole.data);
    std::iter::from_fn(move || {
        let (after, element) = Any::from_der(rest).ok()?;
        rest = after;
        Some(element.data)
    })
}

fn suits(algorithm: Algorithm, key: &SubjectPublicKeyInfo) -> bool {
    elements(key.raw).next() == Some(algorithm.public_key_alg_id().as_ref())
}

/// None if none of the algorithms is for this kind of key.
pub fn is_valid(
    mut algorithms: impl Iterator<Item = Algorithm>,
    key: &SubjectPublicKeyInfo,
    message: &[u8],
    signature: &[u8],
) -> Option<bool> {
    let algorithm = algorithms.find(|algorithm| suits(*algorithm, key))?;
    Some(algorithm.verify_signature(&key.subject_public_key.data, message, signature).is_ok())
}

pub fn check_issued(child: &X509Certificate, issuer: &X509Certificate, all: &[Algorithm]) -> Result<(), Fault> {
    check_key(issuer, all)?;
    let used = elements(child.as_raw()).nth(1);
    let mut matching = all.iter().copied().filter(|it| used == Some(it.signature_alg_id().as_ref())).peekable();
    if matching.peek().is_none() {
        let algorithm = oid2sn(&child.signature_algorithm.algorithm, oid_registry()).unwrap_or("an unknown algorithm");
        return Err(Fault::Algorithm { certificate: title(child.subject()), algorithm: algorithm.to_owned() });
    }
    match is_valid(matching, issuer.public_key(), child.tbs_certificate.as_ref(), &child.signature_value.data) {
        Some(true) => Ok(()),
        _ => Err(Fault::OtherIssuer { issuer: title(child.issuer()) }),
    }
}

pub fn check_key(certificate: &X509Certificate, all: &[Algorithm]) -> Result<(), Fault> {
    match unusable_key(certificate.public_key(), all) {
        Some(key) => Err(Fault::Key { certificate: title(certificate.subject()), key }),
        None => Ok(()),
    }
}

/// Describes the key, if no algorithm takes it.
pub fn unusable_key(key: &SubjectPublicKeyInfo, all: &[Algorithm]) -> Option<String> {
    let is_known = all.iter().any(|algorithm| suits(*algorithm, key));
    match key.parsed() {
        Ok(PublicKey::RSA(rsa)) if is_known => {
            let bits = x509_parser::num_bigint::BigUint::from_bytes_be(rsa.modulus).bits() as usize;
            (!RSA_BITS.contains(&bits)).then(|| format!("an RSA key of {bits} bits"))
        }
        _ if is_known => None,
        Ok(PublicKey::EC(_)) => Some("an EC key whose curve is unusual, or spelled out in place of named".into()),
        Ok(PublicKey::DSA(_)) => Some("a DSA key".into()),
        _ => Some("a key of an unusual type".into()),
    }
}

//! Asking the root for a certificate, through relays that learn no secret and can alter nothing.

use aws_lc_rs::hmac;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Certificate, Key, PublicKey, Token, TokenSecret, Trust,
    key::{Purpose, Signed},
    trust::MAX_CHAIN,
};
use crate::message::{ClusterName, Code, Reason, codec};

/// Goes before the token's id in a dry run. An older root would skip a new field and spend a use; this way it only
/// finds no such token.
const DRY_RUN: &str = "dry-run:";

#[derive(Serialize, Deserialize)]
struct Body {
    name: ClusterName,
    key: PublicKey,
    token_id: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct SignedRequest {
    body: Signed,
    /// An HMAC of the body under the token's secret, and empty in a renewal.
    token_proof: Bytes,
}

/// A certificate request whose sender is proven to hold `key`. Replaying one only gets that same key another
/// certificate.
pub struct CertificateRequest {
    pub name: ClusterName,
    pub key: PublicKey,
    /// `None` asks for a renewal.
    pub token_id: Option<String>,
    /// Only asks whether it would be granted.
    pub is_dry_run: bool,
    signed: SignedRequest,
}

fn token_key(secret: &TokenSecret) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret)
}

impl CertificateRequest {
    pub fn sign(name: &ClusterName, key: &Key, token: Option<&Token>) -> Bytes {
        Self::sign_with_id(name, key, token, token.map(|token| token.id.clone()))
    }

    pub fn sign_dry_run(name: &ClusterName, key: &Key, token: &Token) -> Bytes {
        Self::sign_with_id(name, key, Some(token), Some(format!("{DRY_RUN}{}", token.id)))
    }

    fn sign_with_id(name: &ClusterName, key: &Key, token: Option<&Token>, token_id: Option<String>) -> Bytes {
        let body = key.sign(Purpose::CertificateRequest, &Body { name: name.clone(), key: key.public(), token_id });
        let proof =
            token.map(|token| Bytes::copy_from_slice(hmac::sign(&token_key(&token.secret), &body.body).as_ref()));
        codec::encode(&SignedRequest { body, token_proof: proof.unwrap_or_default() })
    }

    pub fn open(bytes: &[u8]) -> Result<Self, Reason> {
        let signed: SignedRequest = codec::decode(bytes)?;
        let Body { name, key, token_id } = signed.body.read()?;
        if !key.verifies(Purpose::CertificateRequest, &signed.body) {
            return Err(Reason::new(Code::PROTOCOL, "the request for a certificate is not signed by its own key"));
        }
        let tried = token_id.as_deref().and_then(|id| id.strip_prefix(DRY_RUN)).map(str::to_owned);
        Ok(Self { name, key, is_dry_run: tried.is_some(), token_id: tried.or(token_id), signed })
    }

    pub fn proves(&self, secret: &TokenSecret) -> bool {
        hmac::verify(&token_key(secret), &self.signed.body.body, &self.signed.token_proof).is_ok()
    }
}

/// The root's reply to a certificate request that it granted. The site checks it against the CA that it already trusts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Issued {
    pub certificate: Certificate,
    /// The fleet's latest CAs, oldest first.
    pub authorities: Vec<Certificate>,
}

impl Issued {
    /// It must fit a handshake, in which the site has already followed the CAs as far as its parent knows them.
    pub fn new(certificate: Certificate, lineage: &[Certificate]) -> Self {
        Self { certificate, authorities: lineage[lineage.len().saturating_sub(MAX_CHAIN)..].to_vec() }
    }

    /// Checks that the certificate comes from the fleet's CA and is for `name` and `key`, as relays have handled it.
    pub fn verify(self, name: &ClusterName, key: &Key, trust: &Trust) -> Result<Certificate, Reason> {
        trust.follow(&self.authorities);
        let peer = trust.identify_certificate(&self.certificate, &[])?;
        if peer.cluster_name()? != *name || self.certificate.key != key.public() {
            return Err(Reason::new(Code::PROTOCOL, "the certificate that came back is for another name or key"));
        }
        Ok(self.certificate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::Authority;

    #[test]
    fn a_relay_learns_no_secret_and_can_change_nothing() {
        let token = Token::generate(&Authority::generate(), None);
        let signed = CertificateRequest::sign(&"shop".parse().unwrap(), &Key::generate(), Some(&token));
        assert!(CertificateRequest::open(&signed).unwrap().proves(&token.secret));
        assert!(!CertificateRequest::open(&signed).unwrap().proves(&[0; 16]));
        assert!(!signed.windows(16).any(|window| window == token.secret));
        for at in 0..signed.len() {
            let mut altered = signed.to_vec();
            altered[at] ^= 1;
            assert!(
                !CertificateRequest::open(&altered).is_ok_and(|cert_request| cert_request.proves(&token.secret)),
                "byte {at}"
            );
        }
    }
}

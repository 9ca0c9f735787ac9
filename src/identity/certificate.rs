//! The fleet's X.509 certificates: a name in the common name, and a role in the organisation.

use bytes::Bytes;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};

use super::{PublicKey, key::to_pem};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Authority,
    Cluster,
    /// A person or program that calls the operator API.
    User,
    /// The serving side of the operator API.
    Api,
}

impl Role {
    pub(super) fn organisation(self) -> &'static str {
        match self {
            Self::Authority => "clustercontroller:authority",
            Self::Cluster => "clustercontroller:cluster",
            Self::User => "clustercontroller:user",
            Self::Api => "clustercontroller:api",
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("not a certificate of a clustercontroller fleet")]
pub struct CertificateError;

/// A parsed certificate. Parsing proves nothing: [`Trust`](super::Trust) judges it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Bytes", into = "Bytes")]
pub struct Certificate {
    der: Bytes,
    signed_part: Bytes,
    signature: Bytes,
    pub name: String,
    pub role: Role,
    pub key: PublicKey,
    /// Unix seconds. Only a cluster's certificate has the true time here, and nothing is refused for being early.
    pub issued: u64,
    pub expires: u64,
}

impl Certificate {
    pub fn from_der(der: Bytes) -> Result<Self, CertificateError> {
        let (_, parsed) = x509_parser::parse_x509_certificate(&der).map_err(|_| CertificateError)?;
        let subject = parsed.subject();
        let name = subject.iter_common_name().next().and_then(|name| name.as_str().ok()).ok_or(CertificateError)?;
        let organisation = subject.iter_organization().next().and_then(|name| name.as_str().ok());
        let role = [Role::Authority, Role::Cluster, Role::User, Role::Api]
            .into_iter()
            .find(|role| Some(role.organisation()) == organisation)
            .ok_or(CertificateError)?;
        let seconds = |time: x509_parser::time::ASN1Time| u64::try_from(time.timestamp()).unwrap_or(0);
        Ok(Self {
            signed_part: der.slice_ref(parsed.tbs_certificate.as_ref()),
            signature: Bytes::copy_from_slice(&parsed.signature_value.data),
            name: name.to_owned(),
            role,
            key: PublicKey(Bytes::copy_from_slice(&parsed.public_key().subject_public_key.data)),
            issued: seconds(parsed.validity().not_before),
            expires: seconds(parsed.validity().not_after),
            der: der.clone(),
        })
    }

    /// Every certificate in a PEM text, in order.
    pub fn from_pem(pem: &str) -> Result<Vec<Self>, CertificateError> {
        CertificateDer::pem_slice_iter(pem.as_bytes())
            .map(|der| Self::from_der(Bytes::copy_from_slice(&der.map_err(|_| CertificateError)?)))
            .collect()
    }

    pub fn to_pem(&self) -> String {
        to_pem("CERTIFICATE", &self.der)
    }

    pub(super) fn der(&self) -> &Bytes {
        &self.der
    }

    pub(super) fn to_tls(&self) -> CertificateDer<'static> {
        self.der.to_vec().into()
    }

    pub(super) fn is_signed_by(&self, issuer: &Self) -> bool {
        issuer.role == Role::Authority && issuer.key.verifies_raw(&self.signed_part, &self.signature)
    }
}

impl TryFrom<Bytes> for Certificate {
    type Error = CertificateError;

    fn try_from(der: Bytes) -> Result<Self, CertificateError> {
        Self::from_der(der)
    }
}

impl From<Certificate> for Bytes {
    fn from(certificate: Certificate) -> Self {
        certificate.der
    }
}

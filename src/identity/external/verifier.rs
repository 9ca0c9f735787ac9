//! The one verifier that rustls is given for servers outside the fleet.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, UnixTime},
};

use super::{
    ServerKind,
    chain::{self, Demand, Roots},
    fault::Fault,
    signature,
};

#[derive(Debug)]
pub struct Verifier {
    pub kind: ServerKind,
    /// None if the kubeconfig has turned the check off.
    pub roots: Option<Roots>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        CertificateError::Other(OtherError(Arc::new(fault))).into()
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = chain::parse(leaf).ok_or(Fault::Unreadable)?;
        signature::check_key(&leaf, self.algorithms.all)?;
        if let Some(roots) = &self.roots {
            let now = now.as_secs().try_into().unwrap_or(i64::MAX);
            chain::verify(&leaf, rest, roots, &Demand { name, now, kind: self.kind, algorithms: self.algorithms.all })?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = chain::parse(leaf).ok_or(Fault::Unreadable)?;
        // In TLS 1.2 a scheme does not fix the curve, so it stands for several algorithms.
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = schemes.flat_map(|(_, algorithms)| algorithms.iter().copied());
        match signature::is_valid(algorithms, leaf.public_key(), message, signed.signature()) {
            Some(true) => Ok(HandshakeSignatureValid::assertion()),
            _ => Err(Fault::NotItsKey.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = chain::parse(leaf).ok_or(Fault::Unreadable)?;
        verify_tls13_signature_with_raw_key(message, &leaf.public_key().raw.into(), signed, &self.algorithms)
            .map_err(|_| Fault::NotItsKey.into())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

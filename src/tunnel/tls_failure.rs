//! Why the fleet's own TLS failed, in words. Rustls's texts for this are the names of its enum variants.

use std::io::{self, ErrorKind};

use rustls::{AlertDescription, CertificateError, Error, InvalidMessage};

use crate::{
    message::{Code, Reason},
    text,
};

const NOT_TLS: &str = "the peer answered with something other than TLS";

/// What the peer did, without a remedy.
pub fn cause(error: &io::Error) -> String {
    let cause = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(Error::InvalidMessage(InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion)) => {
            NOT_TLS
        }
        Some(Error::AlertReceived(AlertDescription::ProtocolVersion) | Error::PeerIncompatible(_)) => {
            "the peer does not speak TLS 1.3 with a cipher that we share"
        }
        Some(Error::AlertReceived(alert)) => {
            return format!("the peer refused the handshake, with the TLS alert {}", u8::from(*alert));
        }
        Some(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "the peer's certificate is not from this fleet"
        }
        Some(Error::InvalidCertificate(_) | Error::NoCertificatesPresented) => {
            "the peer has not proved that it holds a certificate"
        }
        Some(_) => "what the peer sent breaks the rules of TLS, or was changed on the way",
        None if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
            "the peer closed the connection during the handshake"
        }
        None => return text::causes(error),
    };
    cause.into()
}

/// After this failure, a dial goes on to find out which protocol the peer does speak.
pub fn not_tls() -> Reason {
    let remedy = "check that the address is a controller's --tunnel-listen, and write that of an HTTP ingress as ws://";
    Reason::new(Code::TLS, format!("TLS failed: {NOT_TLS}; {remedy}"))
}

pub(super) fn reason(error: &io::Error) -> Reason {
    match (error.get_ref().and_then(|cause| cause.downcast_ref()), cause(error)) {
        (Some(Error::InvalidCertificate(CertificateError::UnknownIssuer)), _) => Reason::new(
            Code::OTHER_FLEET,
            "the parent belongs to another fleet than this site's token or identity; check the address, or use a token \
             from that fleet's root with an empty data folder, as also after over 30 rotations of its CA. If an \
             ingress ends TLS there, write the address as wss://",
        ),
        (Some(Error::AlertReceived(AlertDescription::UnknownCA)), _) => Reason::new(
            Code::OTHER_FLEET,
            "the caller's token or identity is from another fleet; give it a token from this fleet's root",
        ),
        (_, cause) if cause == NOT_TLS => not_tls(),
        (_, cause) => Reason::new(
            Code::TLS,
            format!(
                "TLS failed: {cause}; check that both ends are tunnels of enrolled clustercontrollers, and if an ingress \
                 ends TLS between them, write the parent's address as wss://"
            ),
        ),
    }
}

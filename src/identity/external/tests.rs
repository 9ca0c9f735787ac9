//! What a real server cannot be made to show. The process tests compare everything else with kubectl and curl.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DnType, IsCa, KeyPair};
use rustls::{
    ServerConfig, SupportedProtocolVersion,
    pki_types::{CertificateDer, PrivateKeyDer},
    sign::CertifiedKey,
    version::{TLS12, TLS13},
};

use super::*;

fn authority(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["hub.test".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn key() -> KeyPair {
    KeyPair::generate().unwrap()
}

async fn handshake(
    authorities: Authorities<'_>,
    chain: Vec<CertificateDer<'static>>,
    key: &KeyPair,
    version: &'static SupportedProtocolVersion,
) -> Result<(), String> {
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    let shown = CertifiedKey::new(chain, default_provider().key_provider.load_private_key(key).unwrap());
    let server = ServerConfig::builder_with_provider(default_provider().into()).with_protocol_versions(&[version]);
    let server = server.unwrap().with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(shown)));
    let (near, far) = tokio::io::duplex(1 << 20);
    let client = TlsClient::new(ServerKind::Kubernetes, authorities, None).unwrap();
    let accept = tokio_rustls::TlsAcceptor::from(Arc::new(server)).accept(far);
    tokio::join!(client.connect("hub.test".try_into().unwrap(), near), accept).0.map(drop)
}

#[tokio::test]
async fn a_server_must_hold_the_key_of_the_certificate_that_it_shows() {
    let own = key();
    let certificate = authority("hub").self_signed(&own).unwrap();
    let (pem, chain) = (certificate.pem(), vec![certificate.der().clone()]);
    for version in [&TLS12, &TLS13] {
        for is_checked in [true, false] {
            let authorities = || if is_checked { Authorities::Pem(&pem) } else { Authorities::Unchecked };
            handshake(authorities(), chain.clone(), &own, version).await.unwrap();
            let refusal = handshake(authorities(), chain.clone(), &key(), version).await.unwrap_err();
            assert!(refusal.contains("not signed with the key of its certificate"), "{refusal}");
        }
    }
}

#[tokio::test]
async fn a_certificate_that_was_changed_after_it_was_signed_is_refused() {
    let (ca, own) = (CertifiedIssuer::self_signed(authority("ca"), key()).unwrap(), key());
    let der = authority("hub").signed_by(&own, &ca).unwrap().der().to_vec();
    let pem = ca.pem();
    handshake(Authorities::Pem(&pem), vec![der.clone().into()], &own, &TLS13).await.unwrap();
    for at in 0..der.len() {
        let mut changed = der.clone();
        changed[at] ^= 1;
        let outcome = handshake(Authorities::Pem(&pem), vec![changed.into()], &own, &TLS13).await;
        assert!(outcome.is_err(), "byte {at} of {} does not count", der.len());
    }
}

#[tokio::test]
async fn certificates_that_all_vouch_for_each_other_end_the_search() {
    let (own, trusted) = (key(), authority("ca").self_signed(&key()).unwrap().pem());
    let chain = (0..30).map(|_| authority("hub").self_signed(&own).unwrap().der().clone()).collect();
    let refusal = handshake(Authorities::Pem(&trusted), chain, &own, &TLS13).await.unwrap_err();
    assert!(refusal.contains("too many certificates"), "{refusal}");
}

#[tokio::test]
async fn a_limit_that_cannot_be_read_is_not_lifted() {
    let name_constraints = (30, vec![0x30, 4, 0xa1, 2, 5, 0]);
    for (last_arc, content) in [name_constraints, (15, vec![5, 0]), (37, vec![5, 0])] {
        let mut params = authority("ca");
        params.custom_extensions.push(CustomExtension::from_oid_content(&[2, 5, 29, last_arc], content));
        let (ca, own) = (CertifiedIssuer::self_signed(params, key()).unwrap(), key());
        let chain = vec![authority("hub").signed_by(&own, &ca).unwrap().der().clone()];
        let refusal = handshake(Authorities::Pem(&ca.pem()), chain, &own, &TLS13).await.unwrap_err();
        assert!(refusal.contains("extension that is damaged"), "{last_arc}: {refusal}");
    }
}

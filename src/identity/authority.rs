//! The fleet's CA, which only roots hold: it issues certificates, and signs trust bundles and the time.

use std::time::Duration;

use aws_lc_rs::digest;
use bytes::Bytes;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyUsagePurpose, SanType,
};
use time::OffsetDateTime;

use super::{Certificate, Key, PublicKey, Role, TrustBundle, clock::Time, key::Purpose, random, trust::MAX_CHAIN};
use crate::message::{ClusterName, KeyId, SealKey, codec};

/// The name in every certificate of the operator API, so that credentials keep working when its address changes.
pub const API_SERVER_NAME: &str = "clustercontroller";
/// Every name directly below it is in those certificates too, and stands for one cluster's Kubernetes API.
pub const CLUSTER_DOMAIN: &str = "cluster.clustercontroller";
/// RFC 6761 keeps this name from ever being a host's.
const NO_HOST: &str = "invalid";
/// The last second that X.509 can write, which stands for no expiry.
const NEVER: u64 = 253_402_300_799;

/// The TLS server name that stands for a cluster. It is a hash, because a wildcard covers one label of up to 63
/// characters in which case does not count, and because a server name crosses the network in clear.
pub fn cluster_server_name(cluster: &ClusterName) -> String {
    let hash = digest::digest(&digest::SHA256, cluster.as_str().as_bytes());
    format!("{}.{CLUSTER_DOMAIN}", crate::text::hex(&hash.as_ref()[..16]))
}

#[derive(Debug, thiserror::Error)]
#[error("the fleet's CA certificates and key do not belong together")]
pub struct AuthorityError;

#[derive(Clone)]
pub struct Authority {
    /// Every CA that the fleet has had, oldest first, each signed by the one before. Never empty.
    lineage: Vec<Certificate>,
    key: Key,
}

fn params(name: &str, role: Role, issued: u64, expires: u64) -> CertificateParams {
    let date = |seconds: u64| OffsetDateTime::UNIX_EPOCH + Duration::from_secs(seconds.min(NEVER));
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, role.organisation());
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(random::<16>().to_vec().into());
    (params.not_before, params.not_after) = (date(issued), date(expires));
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    // RFC 5280 requires it, and Python from 3.13 on refuses a chain without it.
    params.use_authority_key_identifier_extension = true;
    match role {
        Role::Authority => {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        }
        // Curl and Node.js take the common name for a host's if there is no other, and a site could choose the API's.
        Role::Cluster => params.subject_alt_names = vec![SanType::DnsName(NO_HOST.try_into().expect("it is ASCII"))],
        Role::User => params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth],
        Role::Api => params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth],
    }
    params
}

fn ca_params(key: &Key) -> CertificateParams {
    params(&format!("fleet CA {}", crate::text::hex(&key.public().id().0[..8])), Role::Authority, 0, NEVER)
}

fn sign(params: &CertificateParams, subject: &PublicKey, issuer: &Key) -> Certificate {
    let signed = params.signed_by(subject, &Issuer::new(ca_params(issuer), issuer.pair()));
    let der = Bytes::copy_from_slice(signed.expect("every field was built here").der());
    Certificate::from_der(der).expect("it has a name and a role")
}

impl Authority {
    /// Starts a new fleet.
    pub fn generate() -> Self {
        let key = Key::generate();
        Self { lineage: vec![sign(&ca_params(&key), &key.public(), &key)], key }
    }

    pub fn from_parts(lineage: Vec<Certificate>, key: Key) -> Result<Self, AuthorityError> {
        let whole = lineage.windows(2).all(|pair| pair[1].is_signed_by(&pair[0]));
        if whole && lineage.last().is_some_and(|current| current.key == key.public()) {
            Ok(Self { lineage, key })
        } else {
            Err(AuthorityError)
        }
    }

    /// A successor signed by this CA, so that whoever trusts this one can follow.
    pub fn rotate(&self) -> Self {
        let key = Key::generate();
        let successor = sign(&ca_params(&key), &key.public(), &self.key);
        Self { lineage: [&self.lineage[..], &[successor]].concat(), key }
    }

    pub fn lineage(&self) -> &[Certificate] {
        &self.lineage
    }

    /// The current CA as a certificate that signs itself, for a client to trust. OpenSSL follows a chain until it finds
    /// such a one, so the lineage's own, which the CA before it signed, would need that retired CA to be trusted too.
    pub fn trust_anchor(&self) -> Certificate {
        match &self.lineage[..] {
            [first] => first.clone(),
            _ => sign(&ca_params(&self.key), &self.key.public(), &self.key),
        }
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The first CA's key, which names the fleet through every rotation.
    pub fn fleet_id(&self) -> KeyId {
        self.lineage[0].key.id()
    }

    /// `now` is the time since the Unix epoch, here and below.
    pub fn issue_cluster(&self, name: &ClusterName, key: &PublicKey, now: Duration, ttl: Duration) -> Certificate {
        sign(&params(name.as_str(), Role::Cluster, now.as_secs(), now.saturating_add(ttl).as_secs()), key, &self.key)
    }

    pub fn issue_user(&self, name: &str, key: &PublicKey, now: Duration, ttl: Duration) -> Certificate {
        sign(&params(name, Role::User, 0, now.saturating_add(ttl).as_secs()), key, &self.key)
    }

    /// A new key for the operator API, and its chain for the fleet's own names and `hosts` (DNS names or IP addresses).
    /// It needs no expiry, as the key never leaves the memory of a process that holds the CA's.
    pub fn issue_api(&self, hosts: &[String]) -> (Key, Vec<Certificate>) {
        let key = Key::generate();
        let mut params = params(API_SERVER_NAME, Role::Api, 0, NEVER);
        params.subject_alt_names = [API_SERVER_NAME, &format!("*.{CLUSTER_DOMAIN}")]
            .into_iter()
            .chain(hosts.iter().map(String::as_str))
            .filter_map(|host| match host.parse() {
                Ok(ip) => Some(SanType::IpAddress(ip)),
                Err(_) => host.try_into().ok().map(SanType::DnsName),
            })
            .collect();
        let leaf = sign(&params, &key.public(), &self.key);
        (key, std::iter::once(leaf).chain(self.lineage.iter().rev().cloned()).take(MAX_CHAIN).collect())
    }

    pub fn sign_bundle(&self, bundle: &TrustBundle) -> Bytes {
        codec::encode(&self.key.sign(Purpose::TrustBundle, bundle))
    }

    /// `serial` is the current trust bundle's, and `nonce` that of the site which asked, if one did. Only release 0.1.0
    /// gives no `seal_key`.
    pub fn sign_time(&self, serial: u64, now: Duration, nonce: Option<u64>, seal_key: Option<SealKey>) -> Bytes {
        let (unix_millis, mut body) = (u64::try_from(now.as_millis()).unwrap_or(u64::MAX), Vec::new());
        codec::append_extended(&Time { serial, unix_millis, nonce }, seal_key, &mut body);
        codec::encode(&self.key.sign_encoded(Purpose::Time, body.into()))
    }
}

//! Looks for a chain from a server's certificate to a trusted one, by the rules of Go's crypto/x509.
//!
//! Any trusted certificate ends a chain: a root, an intermediate, or the server's own. As in Go, its dates, usages and
//! constraints count like those of the others, and its own signature does not.

use std::collections::HashSet;

use rustls::pki_types::{CertificateDer, ServerName};
use x509_parser::{
    asn1_rs::FromDer, certificate::X509Certificate, extensions::ParsedExtension, oid_registry as oid, x509::X509Version,
};

use super::{
    ServerKind,
    fault::{Fault, malformed, title},
    names,
    signature::{self, Algorithm},
};

/// Go's bound on the work that one server can cause. It also bounds the depth of the search.
const MAX_SIGNATURE_CHECKS: usize = 100;

/// Never empty.
#[derive(Debug)]
pub struct Roots(Vec<Root>);

#[derive(Debug)]
struct Root {
    /// Kept apart so that a handshake parses only the roots that it may need.
    subject: Vec<u8>,
    der: Vec<u8>,
}

impl Roots {
    /// Skips what is not a certificate.
    pub fn new(certificates: impl Iterator<Item = Vec<u8>>) -> Option<Self> {
        let root = |der: Vec<u8>| {
            let subject = parse(&der)?.subject().as_raw().to_vec();
            Some(Root { subject, der })
        };
        Some(Self(certificates.filter_map(root).collect())).filter(|roots| !roots.0.is_empty())
    }

    pub fn and(mut self, more: Option<Self>) -> Self {
        self.0.extend(more.into_iter().flat_map(|more| more.0));
        self
    }
}

pub fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    let (rest, certificate) = X509Certificate::from_der(der).ok()?;
    let is_whole = rest.is_empty() && certificate.signature_value.unused_bits == 0;
    (is_whole && certificate.signature_algorithm == certificate.tbs_certificate.signature).then_some(certificate)
}

/// What a chain must be good for.
pub struct Demand<'a> {
    pub name: &'a ServerName<'a>,
    /// Seconds since 1970.
    pub now: i64,
    pub kind: ServerKind,
    pub algorithms: &'a [Algorithm],
}

pub fn verify(leaf: &X509Certificate, rest: &[CertificateDer], roots: &Roots, demand: &Demand) -> Result<(), Fault> {
    if roots.0.iter().any(|root| root.der == leaf.as_raw()) {
        return check_chain(&[leaf], demand);
    }
    let shown: Vec<_> = rest.iter().filter_map(|der| parse(der)).collect();
    let issuers: HashSet<_> = shown.iter().chain([leaf]).map(|certificate| certificate.issuer().as_raw()).collect();
    let wanted = roots.0.iter().filter(|root| issuers.contains(root.subject.as_slice()));
    let trusted: Vec<_> = wanted.filter_map(|root| parse(&root.der)).collect();
    Search { trusted: &trusted, shown: &shown, demand, checks_left: MAX_SIGNATURE_CHECKS }.extend(&[leaf])
}

struct Search<'a> {
    trusted: &'a [X509Certificate<'a>],
    shown: &'a [X509Certificate<'a>],
    demand: &'a Demand<'a>,
    checks_left: usize,
}

impl<'a> Search<'a> {
    /// Tries each issuer of the chain's last certificate. The error is that of the attempt which came closest.
    fn extend(&mut self, chain: &[&'a X509Certificate<'a>]) -> Result<(), Fault> {
        let child = *chain.last().expect("a chain starts with the server's certificate");
        let mut closest = None::<Fault>;
        let candidates = self.trusted.iter().map(|it| (it, true)).chain(self.shown.iter().map(|it| (it, false)));
        for (issuer, is_trusted) in candidates {
            let is_in_chain = || chain.iter().any(|link| link.as_raw() == issuer.as_raw());
            if issuer.subject().as_raw() != child.issuer().as_raw() || is_in_chain() {
                continue;
            }
            self.checks_left = self.checks_left.checked_sub(1).ok_or(Fault::TooManyCertificates)?;
            let longer = [chain, &[issuer]].concat();
            let outcome = signature::check_issued(child, issuer, self.demand.algorithms)
                .and_then(|()| if is_trusted { check_chain(&longer, self.demand) } else { self.extend(&longer) });
            let Err(fault) = outcome else { return Ok(()) };
            if closest.as_ref().is_none_or(|closest| fault.closeness() > closest.closeness()) {
                closest = Some(fault);
            }
        }
        Err(closest.unwrap_or_else(|| Fault::UnknownIssuer { issuer: title(child.issuer()) }))
    }
}

/// Everything but the signatures, of a chain that runs from the server's certificate to a trusted one.
fn check_chain(chain: &[&X509Certificate], demand: &Demand) -> Result<(), Fault> {
    let starts = chain.iter().map(|certificate| certificate.validity().not_before.timestamp());
    let now = match demand.kind {
        ServerKind::Kubernetes | ServerKind::IdentityProvider | ServerKind::Registry | ServerKind::Web(_) => demand.now,
        // A certificate from the future shows that the clock is behind, by at least that much.
        ServerKind::Ingress => starts.fold(demand.now, i64::max),
    };
    for (depth, certificate) in chain.iter().enumerate() {
        check_extensions(certificate)?;
        check_dates(certificate, now)?;
        if depth > 0 {
            check_authority(certificate, depth - 1, depth + 1 == chain.len(), demand.kind)?;
            names::check_constraints(certificate, &chain[..depth], demand.name)?;
        }
        let usage = certificate.extended_key_usage().map_err(|_| malformed(certificate))?;
        if usage.is_some_and(|usage| !usage.value.server_auth && !usage.value.any) {
            return Err(Fault::NotForServers { certificate: title(certificate.subject()) });
        }
    }
    names::check_holds(chain[0], demand.name, demand.kind)
}

/// No extension may come twice, and none that could restrict the certificate may go unread.
fn check_extensions(certificate: &X509Certificate) -> Result<(), Fault> {
    let mut seen = HashSet::new();
    let all_read = certificate.extensions().iter().all(|extension| {
        let is_read = match extension.parsed_extension() {
            ParsedExtension::BasicConstraints(_)
            | ParsedExtension::KeyUsage(_)
            | ParsedExtension::ExtendedKeyUsage(_)
            | ParsedExtension::SubjectAlternativeName(_)
            | ParsedExtension::NameConstraints(_)
            | ParsedExtension::CertificatePolicies(_)
            | ParsedExtension::CRLDistributionPoints(_) => true,
            _ => !extension.critical && extension.oid != oid::OID_X509_EXT_BASIC_CONSTRAINTS,
        };
        is_read && seen.insert(extension.oid.as_bytes())
    });
    if all_read { Ok(()) } else { Err(malformed(certificate)) }
}

fn check_dates(certificate: &X509Certificate, now: i64) -> Result<(), Fault> {
    let (start, end) = (certificate.validity().not_before, certificate.validity().not_after);
    if now > end.timestamp() {
        Err(Fault::Expired { certificate: title(certificate.subject()), end })
    } else if now < start.timestamp() {
        Err(Fault::NotValidYet { certificate: title(certificate.subject()), start })
    } else {
        Ok(())
    }
}

/// Whether it may issue certificates, with this many intermediates between it and the server's.
fn check_authority(issuer: &X509Certificate, below: usize, is_trusted: bool, kind: ServerKind) -> Result<(), Fault> {
    let signs = issuer.key_usage().map_err(|_| malformed(issuer))?.map(|usage| usage.value.key_cert_sign());
    let constraints = issuer.basic_constraints().map_err(|_| malformed(issuer))?.map(|extension| extension.value);
    let is_ca = match constraints {
        Some(constraints) => constraints.ca,
        // Version 1 has no way to say so, and curl also takes the key usage for it. Neither will do for an
        // intermediate.
        None => is_trusted && (issuer.version() == X509Version::V1 || (kind == ServerKind::Ingress && signs.is_some())),
    };
    if !is_ca || signs == Some(false) {
        return Err(Fault::NotAnAuthority { certificate: title(issuer.subject()) });
    }
    match constraints.and_then(|constraints| constraints.path_len_constraint) {
        Some(most) if below > most as usize => Err(Fault::PathLength { certificate: title(issuer.subject()), most }),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Some public CAs are old, and encoded in ways that a strict parser refuses.
    #[test]
    fn every_ca_of_the_system_can_end_a_chain() {
        let all = rustls_native_certs::load_native_certs().certs;
        assert!(!all.is_empty(), "ca-certificates is missing; tests/run installs it");
        let algorithms = crate::identity::tls::default_provider().signature_verification_algorithms.all;
        let fault = |der: &CertificateDer| {
            let Some(root) = parse(der) else { return Some(Fault::Unreadable.to_string()) };
            let checked = check_extensions(&root)
                .and_then(|()| check_authority(&root, 0, true, ServerKind::Kubernetes))
                .and_then(|()| signature::check_key(&root, algorithms));
            // A machine may also trust a server's own certificate.
            checked.err().filter(|_| root.is_ca()).map(|fault| fault.to_string())
        };
        assert_eq!(all.iter().filter_map(fault).collect::<Vec<_>>(), [""; 0]);
    }
}

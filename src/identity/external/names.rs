//! The names that a server's certificate holds, and those that a CA may vouch for.

use std::{mem::discriminant, net::IpAddr};

use rustls::pki_types::ServerName;
use x509_parser::{
    certificate::X509Certificate,
    extensions::{GeneralName, GeneralSubtree},
    oid_registry::OID_X509_EXT_NAME_CONSTRAINTS,
};

use super::{
    ServerKind,
    fault::{Fault, malformed, title},
    signature::elements,
};
use crate::text;

const MAX_NAMES_SHOWN: usize = 8;
/// Go's bound on names times constraints.
const MAX_COMPARISONS: usize = 250_000;

fn alternative_names<'a>(certificate: &'a X509Certificate<'a>) -> Result<&'a [GeneralName<'a>], Fault> {
    let names = certificate.subject_alternative_name().map_err(|_| malformed(certificate))?;
    Ok(names.map_or(&[], |names| &names.value.general_names))
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let address = <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
    Some(address.ok()?.to_canonical())
}

/// A DNS name or an address, as text.
fn shown(name: &GeneralName) -> Option<String> {
    match name {
        GeneralName::DNSName(name) => Some(format!("{:.100}", text::line(name))),
        GeneralName::IPAddress(bytes) => Some(address(bytes)?.to_string()),
        _ => None,
    }
}

/// A `*` stands for the whole first label, and for nothing else.
fn matches(pattern: &str, host: &str) -> bool {
    let (pattern, host) = (pattern.strip_suffix('.').unwrap_or(pattern), host.strip_suffix('.').unwrap_or(host));
    match pattern.strip_prefix("*.").zip(host.split_once('.')) {
        Some((domain, (_, rest))) => domain.eq_ignore_ascii_case(rest),
        None => pattern.eq_ignore_ascii_case(host),
    }
}

pub fn hosts(leaf: &X509Certificate) -> Vec<String> {
    alternative_names(leaf).unwrap_or_default().iter().filter_map(shown).collect()
}

pub fn check_holds(leaf: &X509Certificate, wanted: &ServerName, kind: ServerKind) -> Result<(), Fault> {
    let names = alternative_names(leaf)?;
    let host = wanted.to_str();
    let ip = host.parse::<IpAddr>().ok().map(|ip| ip.to_canonical());
    let is_wanted = |name: &GeneralName| match name {
        GeneralName::DNSName(pattern) => ip.is_none() && matches(pattern, &host),
        GeneralName::IPAddress(bytes) => ip.is_some() && address(bytes) == ip,
        _ => false,
    };
    if names.iter().any(is_wanted) {
        return Ok(());
    }
    let mut held: Vec<_> = names.iter().filter_map(shown).take(MAX_NAMES_SHOWN + 1).collect();
    // Go ignores the common name. Curl reads the last one, if the certificate has no other name for a host.
    let common = leaf.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
    if let Some(common) = common.filter(|_| held.is_empty() && kind == ServerKind::Ingress) {
        if common == host || is_wanted(&GeneralName::DNSName(common)) {
            return Ok(());
        }
        held.extend(shown(&GeneralName::DNSName(common)));
    }
    if let Some(more) = held.get_mut(MAX_NAMES_SHOWN) {
        *more = "and more".into();
    }
    let wanted = host.into_owned();
    Err(if held.is_empty() { Fault::NoNames { wanted } } else { Fault::Name { wanted, held: held.join(", ") } })
}

/// None for the kinds of name that are not compared here, such as an email address.
fn is_within(name: &GeneralName, subtree: &GeneralName) -> Option<bool> {
    match (name, subtree) {
        (GeneralName::DNSName(name), GeneralName::DNSName(domain)) => {
            let (name, domain) = (name.trim_end_matches('.').to_ascii_lowercase(), domain.to_ascii_lowercase());
            let is_at_a_dot = |rest: &str| rest.is_empty() || rest.ends_with('.') || domain.starts_with('.');
            Some(domain.is_empty() || name.strip_suffix(&domain).is_some_and(is_at_a_dot))
        }
        (GeneralName::IPAddress(ip), GeneralName::IPAddress(range)) => {
            let (network, mask) = range.split_at(range.len() / 2);
            let agrees = |((ip, network), mask): ((&u8, &u8), &u8)| (ip ^ network) & mask == 0;
            Some(range.len() == 2 * ip.len() && ip.iter().zip(network).zip(mask).all(agrees))
        }
        _ => None,
    }
}

/// Holds the names in the certificates below `issuer` to its name constraints. So too the name that was dialled, which
/// may have matched a wildcard or a common name.
pub fn check_constraints(
    issuer: &X509Certificate,
    below: &[&X509Certificate],
    dialled: &ServerName,
) -> Result<(), Fault> {
    let Some(constraints) = issuer.name_constraints().map_err(|_| malformed(issuer))? else { return Ok(()) };
    let lists = [&constraints.value.permitted_subtrees, &constraints.value.excluded_subtrees];
    // The parser drops a list that it cannot read, which would lift its limits.
    let raw = issuer.extensions().iter().filter(|extension| extension.oid == OID_X509_EXT_NAME_CONSTRAINTS);
    if raw.flat_map(|extension| elements(extension.value)).count() != lists.iter().copied().flatten().count() {
        return Err(malformed(issuer));
    }
    let [permitted, excluded] = lists.map(|list| list.as_deref().unwrap_or_default());
    let is_unusable = |subtree: &GeneralSubtree| match subtree.base {
        // As in Go, a limit on subjects is not applied, so it must not be critical.
        GeneralName::DirectoryName(_) => constraints.critical,
        GeneralName::Invalid(..) => true,
        _ => false,
    };
    if permitted.iter().chain(excluded).any(is_unusable) {
        return Err(malformed(issuer));
    }

    let host = dialled.to_str();
    let octets = host.parse::<IpAddr>().ok().map(|ip| match ip.to_canonical() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    });
    let dialled = octets.as_deref().map_or(GeneralName::DNSName(&host), GeneralName::IPAddress);
    let mut names = vec![&dialled];
    for certificate in below {
        names.extend(alternative_names(certificate)?);
    }
    if names.len() * (permitted.len() + excluded.len()) > MAX_COMPARISONS {
        return Err(Fault::TooManyCertificates);
    }
    for name in names {
        let matches = |subtrees: &[GeneralSubtree]| -> Vec<_> {
            let alike = subtrees.iter().filter(|subtree| discriminant(&subtree.base) == discriminant(name));
            alike.map(|subtree| is_within(name, &subtree.base)).collect()
        };
        let (permits, excludes) = (matches(permitted), matches(excluded));
        let is_permitted = permits.is_empty() || permits.contains(&Some(true));
        if !is_permitted || excludes.iter().any(|matched| *matched != Some(false)) {
            let name = shown(name).unwrap_or_else(|| "a name that is not a host's".into());
            return Err(Fault::NameConstraint { certificate: title(issuer.subject()), name });
        }
    }
    Ok(())
}

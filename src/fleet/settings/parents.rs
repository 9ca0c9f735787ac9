//! Resolves the value of `parent`, which is a cluster's name or an address.

use crate::{
    fleet::{
        Refusal, Refused, Registry,
        registry::{Backend, ClusterRecord},
    },
    message::ClusterName,
    net::Address,
    tunnel::transport::ParentAddress,
};

/// Where the cluster last said that it takes enrolled children. Of several roots, that is the leader's address.
pub fn address_of(registry: &Registry, name: &ClusterName) -> Option<Address> {
    if name.is_root() {
        return registry.root_address().cloned();
    }
    registry.read().get(name).filter(|it| matches!(it.backend, Backend::Tunnel { .. }))?.address.clone()
}

/// The value as it is stored: the name of a cluster that takes children, or an address that has a colon.
pub fn resolve(registry: &Registry, value: &str, sites: &[ClusterName]) -> Result<String, Refusal> {
    let Ok(name) = value.parse::<ClusterName>() else { return with_port(value) };
    if sites == std::slice::from_ref(&name) {
        return Err(Refusal::invalid(format!("{name} cannot be its own parent; choose another")));
    }
    if address_of(registry, &name).is_some() {
        return Ok(value.to_owned());
    }
    let fault = match registry.read().get(&name) {
        Some(ClusterRecord { backend: Backend::Imported { .. }, .. }) => "it is imported; run a controller on it",
        Some(ClusterRecord { backend: Backend::Ote, .. }) => "it speaks OTE-Stack's plain protocol; enrol it",
        Some(ClusterRecord { version: None, .. }) => "it has not attached yet, so it has no address; start it",
        // A host of one word is more likely a misspelt cluster.
        None if value.contains('.') => return with_port(value),
        None if !name.is_root() => {
            let remedy = "see `clustercontroller cluster list`, or write a host as HOST:PORT";
            return Err(Refused::NotFound.because(format!("there is no cluster named {name}; {remedy}")));
        }
        _ => "it has no tunnel listener; start it with --tunnel-listen",
    };
    Err(Refusal::invalid(format!("{name} takes no children: {fault}")))
}

fn with_port(value: &str) -> Result<String, Refusal> {
    let address = value.parse::<ParentAddress>().map_err(Refusal::invalid)?;
    Ok(if value.contains(':') { value.to_owned() } else { address.to_string() })
}

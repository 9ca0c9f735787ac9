//! Ready-made identities for tests.

use std::time::Duration;

use super::{Authority, Key, Member, Trust, TrustBundle, unix_now};
use crate::message::ClusterName;

pub fn bundle(authority: &Authority, serial: u64) -> TrustBundle {
    TrustBundle { serial, authorities: authority.lineage().to_vec(), ..TrustBundle::default() }
}

pub fn member(authority: &Authority, name: &str) -> Member {
    let (name, key): (ClusterName, _) = (name.parse().unwrap(), Key::generate());
    let certificate = authority.issue_cluster(&name, &key.public(), unix_now(), Duration::from_secs(86_400));
    Member::new(name, key, certificate, Trust::new(authority.lineage().to_vec()))
}

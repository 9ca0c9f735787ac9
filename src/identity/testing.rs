//! Ready-made identities for tests.

use std::time::Duration;

use super::{Authority, Key, Member, Statement, Trust, unix_now};
use crate::message::ClusterName;

pub fn statement(authority: &Authority, serial: u64) -> Statement {
    Statement { serial, authorities: authority.lineage().to_vec(), ..Statement::default() }
}

pub fn member(authority: &Authority, name: &str) -> Member {
    let (name, key): (ClusterName, _) = (name.parse().unwrap(), Key::generate());
    let certificate = authority.issue_cluster(&name, &key.public(), unix_now(), Duration::from_secs(86_400));
    Member::new(name, key, certificate, Trust::new(authority.lineage().to_vec()))
}

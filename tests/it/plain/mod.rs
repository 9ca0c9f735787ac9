//! Real processes with plain peers that behave as the recording of OTE-Stack does.

mod children;
mod kubectl;
mod moving;
mod objects;
mod original;
pub mod peer;
mod shims;
mod sites;

use std::sync::LazyLock;

use crate::support::{Controller, Lab};

/// The Kubernetes that OTE-Stack was built for.
static LAB_1_17: LazyLock<Lab> = LazyLock::new(|| Lab::version("1.17.5"));

/// For a test that has an election already.
pub fn assert_redirects(follower: &Controller, leader: &Controller) {
    let refusal = peer::Peer::child(&follower.tunnel, "c2").err();
    assert_eq!(refusal, Some((302, format!("//{}/access/c2", leader.tunnel))));
}

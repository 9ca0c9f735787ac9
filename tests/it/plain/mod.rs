//! Real processes with plain peers that behave as the recording of OTE-Stack does.

mod children;
mod peer;
mod shims;
mod sites;

use crate::support::Controller;

/// For a test that has an election already.
pub fn assert_redirects(follower: &Controller, leader: &Controller) {
    let refusal = peer::Peer::child(&follower.tunnel, "c2").err();
    assert_eq!(refusal, Some((302, format!("//{}/access/c2", leader.tunnel))));
}

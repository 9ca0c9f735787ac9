//! Replacing the fleet's CA, and retiring the old one once no online cluster needs it.
//!
//! Retiring strands nobody, as a retired CA's certificate is still good for renewal. The wait only spares working
//! links.

use std::time::Duration;

use super::{Backend, Registry};
use crate::fleet::{
    Refusal, Refused, Timestamp,
    keys::{Ca, FOLLOW_INTERVAL},
    types::CaInfo,
};

/// Long enough for every follower to have renewed its own certificate and `admin.kubeconfig`.
const SOONEST_RETIREMENT: Duration = FOLLOW_INTERVAL.saturating_mul(2);
/// A cluster that does not renew must not keep a stolen CA alive.
const LATEST_RETIREMENT: Duration = Duration::from_secs(10 * 60);

impl Registry {
    pub async fn rotate_ca(&self) -> Result<CaInfo, Refusal> {
        self.0.term.leads()?;
        let keys = &self.0.keys;
        let mut rotated = false;
        let rotate = |ca: &Ca| {
            rotated = ca.retired + 1 == ca.generation();
            rotated.then(|| Ca { authority: ca.authority.rotate(), retired: ca.retired, since: Timestamp::now() })
        };
        keys.update(rotate).await?;
        if !rotated {
            return Err(Refused::Conflict.because(
                "the last rotation is not finished, as its old CA has not retired; that takes at most 10 minutes, \
                 so try again then",
            ));
        }
        self.update(|core| core.bundle_is_stale = true);
        self.0.writer.commit_applied().await?;
        Ok(keys.info())
    }

    pub(super) fn is_rotating(&self) -> bool {
        let CaInfo { generation, retired, .. } = self.0.keys.info();
        retired + 1 < generation
    }

    pub(in crate::fleet) async fn retire_when_due(&self, now: Timestamp) {
        let keys = &self.0.keys;
        let since = keys.info().since;
        // A clock that was set back must not put the retirement off.
        let age = now.unix().abs_diff(since.max(self.0.term.started()).unix());
        if !self.is_rotating() || age < SOONEST_RETIREMENT {
            return;
        }
        let current = keys.authority().key().public().id();
        let all_renewed = self.update(|core| {
            let has_certificate = |name: &&_| matches!(core.backend(name), Some(Backend::Tunnel { .. }));
            core.online().filter(has_certificate).all(|name| core.issuers.get(name) == Some(&current))
        });
        if all_renewed || now.unix().abs_diff(since.unix()) >= LATEST_RETIREMENT {
            // Not if another rotation has had its turn at the store first.
            let is_same = |ca: &Ca| ca.authority.key().public().id() == current;
            let retire = |ca: &Ca| is_same(ca).then(|| Ca { retired: ca.generation() - 1, ..ca.clone() });
            // A store that fails is reported by the writer, and this is tried again at the next tick.
            if keys.update(retire).await.is_ok() {
                self.update(|core| {
                    // Not cleared, as the next rotation may have begun already.
                    core.issuers.retain(|_, issuer| *issuer != current);
                    core.issuers.shrink_to_fit();
                });
            }
        }
    }
}

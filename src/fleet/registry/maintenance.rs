//! What the leader does as time passes: sign the time, retire CAs, end expired sessions and forget what is long dead.

use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior};

use super::{Core, Registry, tokens};
use crate::{
    fleet::Timestamp,
    identity::{TIME_INTERVAL, unix_now},
};

const TICK: Duration = Duration::from_secs(1);
/// By now, the clusters that were going to return after a restart have.
const SETTLED_AFTER: Duration = Duration::from_secs(60);
/// Longer than a tick, as a review looks at every cluster.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// A greater gap between this machine's date and the fleet's time means that the date was set.
const CLOCK_STEP: Duration = Duration::from_secs(5);
/// A site may take a while to see that a certificate has expired, so its key stays listed this much longer.
const REVOCATION_MARGIN: Duration = Duration::from_secs(24 * 3600);

impl Registry {
    pub(in crate::fleet) async fn maintain(self) {
        let keys = &self.0.keys;
        let trust = keys.member().trust().clone();
        let mut authority = keys.changes();
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut next_time, mut next_prune) = (Instant::now() + TIME_INTERVAL, Instant::now() + SETTLED_AFTER);
        let mut next_review = Instant::now();
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                Ok(()) = authority.changed() => self.republish_bundle(),
            }
            if self.0.term.leads().is_err() {
                continue;
            }
            let stepped = trust.time().is_none_or(|time| time.abs_diff(unix_now()) > CLOCK_STEP);
            if stepped || Instant::now() >= next_time {
                next_time = Instant::now() + TIME_INTERVAL;
                self.publish_time();
            }
            if Instant::now() >= next_prune {
                next_prune = Instant::now() + PRUNE_INTERVAL;
                self.update(|core| prune(core, self.0.term.started(), Timestamp::now()));
            }
            if Instant::now() >= next_review {
                next_review = Instant::now() + REVIEW_INTERVAL;
                self.update(|core| core.review_cut_off(Timestamp::now()));
            }
            self.0.access.end_invalid_sessions();
            self.retire_when_due(Timestamp::now()).await;
        }
    }
}

/// Sends no trust bundle: the next one is shorter, and an idle link stays idle.
fn prune(core: &mut Core, started: Timestamp, now: Timestamp) {
    core.tree.save_absent(started);
    core.tokens.prune(|token| now.since(token.info.expires) > tokens::KEPT_AFTER_EXPIRY);
    core.revoked.prune(|revocation| now.since(revocation.until) > REVOCATION_MARGIN);
}

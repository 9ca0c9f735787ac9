//! What the leader does as time passes: sign the time, retire CAs, end expired sessions and forget what is long dead.

use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior};

use super::{Fleet, Timestamp, state::State, tokens};
use crate::identity::{TIME_INTERVAL, unix_now};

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

impl Fleet {
    pub(super) async fn keep_house(self) {
        let keys = &self.0.config.keys;
        let trust = keys.member().trust().clone();
        let mut authority = keys.changes();
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut next_time, mut next_prune) = (Instant::now() + TIME_INTERVAL, Instant::now() + SETTLED_AFTER);
        let mut next_review = Instant::now();
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                Ok(()) = authority.changed() => {
                    self.change(State::restate);
                    self.0.writer.hurry();
                }
            }
            if self.leads().is_err() {
                continue;
            }
            let stepped = trust.time().is_none_or(|time| time.abs_diff(unix_now()) > CLOCK_STEP);
            if stepped || Instant::now() >= next_time {
                next_time = Instant::now() + TIME_INTERVAL;
                self.publish_time();
            }
            if Instant::now() >= next_prune {
                next_prune = Instant::now() + PRUNE_INTERVAL;
                self.change(|state| prune(state, self.0.started, Timestamp::now()));
            }
            if Instant::now() >= next_review {
                next_review = Instant::now() + REVIEW_INTERVAL;
                self.review_cut_off();
            }
            self.end_dead_sessions();
            self.retire_when_due(Timestamp::now()).await;
        }
    }
}

/// Sends no trust bundle: the next one is shorter, and an idle link stays idle.
fn prune(state: &mut State, started: Timestamp, now: Timestamp) {
    state.registry.settle(started);
    state.tokens.prune(|token| now.since(token.info.expires) > tokens::KEPT_AFTER_EXPIRY);
    state.revoked.prune(|revocation| now.since(revocation.until) > REVOCATION_MARGIN);
}

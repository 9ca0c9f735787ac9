//! Takes in all that comes up the tree. It never waits for anything but the next message.

use std::time::Duration;

use tokio::sync::mpsc;

use super::{
    Fleet, Timestamp,
    registry::Enrolled,
    state::{State, key_text},
    types,
};
use crate::{
    channel::{ClusterMessage, Up},
    identity::{Certificate, now, peek_advertisement, unix_now},
    message::{
        Claim, ClusterName, Code, Kind, Reason, Route,
        codec::Malformed,
        payload::{Conflict, Delta},
    },
};

impl Fleet {
    pub(super) async fn receive(self, mut up: mpsc::Receiver<Up>) {
        while let Some(Up(_, message)) = up.recv().await {
            let kind = message.head.kind;
            if let Err(error) = self.handle(message) {
                tracing::debug!(kind = kind.0, %error, "passed over a message that cannot be read");
            }
        }
        self.0.exchanges.clear();
    }

    fn handle(&self, message: ClusterMessage) -> Result<(), Malformed> {
        match (message.head.kind, &message.head.route) {
            (_, Route::Answer(_)) => self.0.exchanges.deliver(message),
            (Kind::ROUTES, Route::Hop) => {
                for delta in message.read::<Vec<Delta>>()? {
                    self.apply(delta)?;
                }
            }
            (Kind::ASK_TIME, Route::Report(origin)) if self.leads().is_ok() => {
                let (keys, id) = (&self.0.config.keys, message.head.id);
                let time = keys.authority().sign_time(keys.member().trust().serial(), unix_now(), Some(id));
                self.post(ClusterMessage::raw(Kind::TIME, id, Route::Notice(origin.clone()), time), message.hold);
            }
            (Kind::CERTIFICATE_REQUEST, Route::Report(origin)) => {
                let (fleet, origin) = (self.clone(), origin.clone());
                // The certificate request's hold lasts until the response is out, which bounds these tasks.
                self.spawn(async move {
                    let response = fleet.decide(&message.payload, &origin).await;
                    let reply = ClusterMessage::new(
                        Kind::CERTIFICATE_RESPONSE,
                        message.head.id,
                        Route::Notice(origin),
                        &response,
                    );
                    fleet.post(reply, message.hold);
                });
            }
            (Kind::INVENTORY_NEWS, Route::Report(origin)) => self.pull_inventory(origin),
            (Kind::PLAIN_HELLO, Route::Report(origin)) => {
                self.greet_plain(origin.clone(), message.head.id, message.read()?, message.hold);
            }
            (Kind::EDGE_REPORT, Route::Report(origin)) => self.receive_edge_report(origin.clone(), message),
            (Kind::CONFLICT, Route::Report(origin)) => self.note_conflict(origin, message.read()?),
            (kind, _) => tracing::debug!(kind = kind.0, "passed over a message that is not for this root"),
        }
        Ok(())
    }

    fn apply(&self, delta: Delta) -> Result<(), Malformed> {
        match delta {
            Delta::Attached(signed) => {
                let (claim, certificate) = peek_advertisement(&signed)?;
                let trust = self.0.config.keys.member().trust().clone();
                let issuer = || trust.identify_certificate(&certificate, &[]).ok().map(|peer| peer.credential.issuer);
                let renewed = self.is_rotating() && issuer() == trust.current_authority();
                self.change(|state| {
                    if renewed {
                        state.renewed.insert(claim.name.clone());
                    }
                    self.attach(state, claim, &certificate);
                });
            }
            Delta::Gone(cluster, reason) => {
                let below = self.change(|state| state.registry.detach(&cluster, reason.clone(), Timestamp::now()));
                if let Some(below) = below.filter(|below| *below > 0 || may_log_move(&mut self.0.state.lock())) {
                    tracing::warn!(%cluster, code = reason.code.label(), %reason, below, "a cluster went offline");
                }
            }
        }
        Ok(())
    }

    pub(super) fn review_cut_off(&self) {
        self.change(|state| {
            for (cluster, reason) in state.registry.review_cut_off(Timestamp::now()) {
                if may_log_move(state) {
                    tracing::warn!(%cluster, %reason, "a cluster that was cut off has stayed offline");
                }
            }
        });
    }

    fn attach(&self, state: &mut State, claim: Claim, certificate: &Certificate) {
        let (now, key) = (Timestamp::now(), certificate.key.id());
        let expires = Timestamp::from_unix(Duration::from_secs(certificate.expires));
        let (cluster, parent) = (claim.name.clone(), claim.parent.clone());
        if cluster.is_root() || state.revoked.contains_key(&key_text(key)) {
            return;
        }
        match state.registry.get(&cluster).filter(|record| !record.plain).map(|record| record.key) {
            Some(held) if held == key => {}
            None => {
                state.registry.detach(&cluster, Reason::new(Code::REMOVED, "an enrolled cluster has its name"), now);
                tracing::warn!(%cluster, "adopted a member that the registry lacked; give it its labels and role again");
                state.registry.insert(&cluster, Enrolled::new(key, now, expires));
            }
            // Only a restored backup leaves two good keys for one name. Requests must not reach the wrong one.
            Some(_) => {
                tracing::warn!(%cluster, "revoked a key that the registry does not hold; enrol it with --replace to keep it");
                let reason = "a cluster with another key took its route, and was revoked";
                state.registry.detach(&cluster, Reason::new(Code::CONFLICT, reason), now);
                record_conflict(state, &cluster, &parent);
                state.revoke(&cluster, key, now, expires);
                return self.0.writer.hurry();
            }
        }
        if state.registry.attach(claim, expires, now) && may_log_move(state) {
            tracing::info!(%cluster, %parent, "a cluster attached");
        }
    }

    fn note_conflict(&self, origin: &ClusterName, Conflict { name, parent }: Conflict) {
        self.change(|state| {
            // Only an ancestor can have seen both processes.
            if state.registry.path(&name).contains(&origin) && record_conflict(state, &name, &parent) {
                tracing::warn!(
                    cluster = %name, %parent,
                    "refused a second process with the same identity; empty the copy's data folder and enrol it anew"
                );
            }
        });
    }
}

pub(super) fn may_log_move(state: &mut State) -> bool {
    state.logged_moves.take("clusters that attach or go offline", now())
}

/// Says whether it is news, as a clone keeps trying.
fn record_conflict(state: &mut State, name: &ClusterName, parent: &ClusterName) -> bool {
    const REPEATED_AFTER: Duration = Duration::from_secs(10 * 60);
    let at = Timestamp::now();
    let is_news = |known: &types::Conflict| known.parent != parent.as_str() || at.since(known.at) > REPEATED_AFTER;
    if !state.registry.get(name).is_some_and(|record| record.conflict.as_ref().is_none_or(is_news)) {
        return false;
    }
    let conflict = Some(types::Conflict { at, parent: parent.to_string() });
    state.registry.edit_lazily(name).map(|record| record.conflict = conflict).is_some()
}

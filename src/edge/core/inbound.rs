//! Sorts what a parent sends: for the link itself, for this cluster, or for those below.

use std::time::Instant;

use bytes::Bytes;

use super::{Action, EdgeCore, MOVE_GRACE};
use crate::{
    channel::{ClusterMessage, Down, LinkId},
    identity::{Issued, Keyring},
    message::{
        Code, Head, Kind, Reason, Route,
        payload::{CatchUp, Challenge, NoAnswer},
    },
};

/// Each redial leaves a link to drain, and a parent must not be able to pile those up.
const MAX_LINKS_FOR_REDIAL: usize = 8;

impl<K: Keyring> EdgeCore<K> {
    /// An error ends the link.
    pub(super) fn handle_message(&mut self, link: LinkId, message: ClusterMessage, now: Instant) -> Result<(), Reason> {
        let Head { kind, id, .. } = message.head;
        match &message.head.route {
            Route::Hop => self.handle_hop(link, message, now)?,
            Route::Request(names) if names.contains(self.failover.name()) => self.deliver_or_hold(link, message, now),
            Route::Request(_) => self.handle_request(link, message, now),
            Route::Cancel => {
                self.held.retain(|(from, held, _)| (*from, held.head.id) != (link, id));
                self.owed.remove(&(link, id));
                self.actions.push_back(Action::Cancel(link, id));
                self.downs.push_back(Down::Message(link, message));
            }
            Route::Notice(name) => match (self.check_sender(link, now), name == self.failover.name()) {
                (Err(reason), _) => message.refuse(reason),
                (Ok(()), false) => self.downs.push_back(Down::Message(link, message)),
                (Ok(()), true) if kind.is_control() => self.handle_control_notice(link, message, now)?,
                (Ok(()), true) => self.deliver_or_hold(link, message, now),
            },
            Route::Answer(_) | Route::Report(_) => {
                return Err(Reason::new(Code::PROTOCOL, "the parent sent down what travels only up"));
            }
        }
        Ok(())
    }

    /// Takes a request or a notice that names this cluster.
    pub(super) fn deliver(&mut self, link: LinkId, mut message: ClusterMessage, now: Instant) {
        if matches!(message.head.route, Route::Request(_)) {
            return self.handle_request(link, message, now);
        }
        match self.open(link, &mut message).map_err(|why| why.reason).and_then(|_| self.check_fresh(now)) {
            Err(reason) => message.refuse(reason),
            Ok(()) => self.actions.push_back(Action::Notify(ClusterMessage { hold: None, ..message })),
        }
    }

    /// Requests and notices are taken only from the current parent, and from one that the cluster has only just left.
    pub(super) fn check_sender(&self, link: LinkId, now: Instant) -> Result<(), Reason> {
        let left_at = || self.parents.get(&link)?.draining_since;
        let is_allowed = self.failover.primary() == Some(link) || left_at().is_some_and(|at| now < at + MOVE_GRACE);
        if is_allowed { Ok(()) } else { Err(self.failover.moved_away()) }
    }

    /// A site that has not heard from the root for long cannot know whether its parent was removed, so it runs nothing.
    pub(super) fn check_fresh(&self, now: Instant) -> Result<(), Reason> {
        if !self.is_stale(now) {
            return Ok(());
        }
        let name = self.failover.name();
        Err(Reason::new(Code::STALE, format!("{name} has had no word from the root for 30 minutes, and waits for it")))
    }

    fn handle_hop(&mut self, link: LinkId, message: ClusterMessage, now: Instant) -> Result<(), Reason> {
        match message.head.kind {
            Kind::PATH => self.failover.handle_path(link, message.read()?, now),
            Kind::TRUST_BUNDLE => drop(self.keyring.install_bundle(message.payload)?),
            Kind::BUNDLE_DELTA => {
                // During a move, the other parent may have sent a trust bundle that this delta is not based on.
                let fits = self.keyring.apply_bundle_delta(&message.read()?);
                if !fits {
                    self.send(link, ClusterMessage::raw(Kind::ASK_TRUST_BUNDLE, 0, Route::Hop, Bytes::new()));
                }
            }
            Kind::TIME => self.handle_time(message.payload, None, now),
            Kind::NEW_HEARTBEAT => {
                let is_concerned = self.heartbeat.is_none() && self.failover.primary() == Some(link);
                if is_concerned && self.parents.len() < MAX_LINKS_FOR_REDIAL {
                    self.failover.redial(now);
                }
            }
            // From a later release.
            _ => return Ok(()),
        }
        self.reconcile(now);
        Ok(())
    }

    fn handle_request(&mut self, link: LinkId, mut message: ClusterMessage, now: Instant) {
        let (id, Route::Request(names)) = (message.head.id, &mut message.head.route) else { return };
        let mut names = std::mem::take(names);
        let admitted = self.check_sender(link, now).and_then(|()| self.open_request(link, id, names.len()));
        let own: Vec<_> = names.extract_if(.., |name| name == self.failover.name()).collect();
        if !own.is_empty() {
            let keys = message.keys.as_ref().map(|keys| Box::new(keys.only(&own[..1])));
            let (head, payload) = (Head { route: Route::Request(own), ..message.head }, message.payload.clone());
            let request =
                ClusterMessage { head, keys, payload, stream: message.stream.take(), hold: None, child: None };
            match (self.serve(link, request, admitted.clone(), now), &admitted) {
                (Some(refusal), Ok(())) => self.handle_up(link, refusal, now),
                // It was never recorded as owed, and its id may be that of another request which is.
                (Some(refusal), Err(_)) => self.send(link, refusal),
                (None, _) => {}
            }
        }
        match admitted {
            _ if names.is_empty() => {}
            Ok(()) => {
                message.head.route = Route::Request(names);
                self.downs.push_back(Down::Message(link, message));
            }
            Err(reason) => {
                let refusals = ClusterMessage::no_answers(id, names, &NoAnswer::not_run(reason));
                refusals.into_iter().for_each(|refusal| self.send(link, refusal));
            }
        }
    }

    /// Has this cluster's own part of a request run, or returns the refusal. It is opened first, so that a refusal for
    /// any other cause is sealed, and the request can never run after it.
    fn serve(
        &mut self,
        link: LinkId,
        mut request: ClusterMessage,
        admitted: Result<(), Reason>,
        now: Instant,
    ) -> Option<ClusterMessage> {
        let (id, route) = (request.head.id, Route::Answer(vec![self.failover.name().clone()]));
        let refusal = |why: NoAnswer| ClusterMessage::new(Kind::NO_ANSWER, id, route, &why);
        let responder = match self.open(link, &mut request) {
            Ok(responder) => responder,
            Err(why) => return Some(refusal(why)),
        };
        match admitted.and_then(|()| self.check_fresh(now)).and_then(|()| self.budgets.reserve(&request)) {
            Ok(permit) => request.hold = Some(Box::new(permit)),
            Err(reason) => return Some(responder.seal(refusal(NoAnswer::not_run(reason)))),
        }
        self.actions.push_back(Action::Serve(link, request, responder));
        None
    }

    /// Records that `link` is owed `answers`, unless it has used the id for a request that is still open.
    fn open_request(&mut self, link: LinkId, id: u64, answers: usize) -> Result<(), Reason> {
        if self.owed.contains_key(&(link, id)) {
            return Err(Reason::new(Code::MOVED, "the request came by two ways while a cluster moved; send it again"));
        }
        self.owed.extend((answers > 0).then_some(((link, id), answers)));
        Ok(())
    }

    fn handle_control_notice(&mut self, link: LinkId, message: ClusterMessage, now: Instant) -> Result<(), Reason> {
        let Head { kind, id, .. } = message.head;
        match kind {
            Kind::TIME => self.handle_time(message.payload, self.timers.time.id(), now),
            Kind::CERTIFICATE_RESPONSE if self.timers.certificate.id() == Some(id) => {
                match message.read::<Result<Issued, Reason>>()?.and_then(|it| self.keyring.install_certificate(it)) {
                    Ok(()) => {
                        tracing::info!("renewed the certificate");
                        self.timers.certificate.finish();
                        self.failover.announce();
                    }
                    Err(reason) => tracing::warn!(code = reason.code.label(), %reason, "cannot renew the certificate"),
                }
            }
            Kind::CHALLENGE => {
                let Challenge { process, refused } = message.read()?;
                if process == self.failover.process() {
                    let route = Route::Report(self.failover.name().clone());
                    self.send(link, ClusterMessage::raw(Kind::PROOF, id, route, self.keyring.prove(id)));
                    if refused {
                        self.is_duplicate = true;
                        self.failover.handle_refused(now);
                    }
                }
            }
            Kind::CATCH_UP => {
                let CatchUp { process, epoch } = message.read()?;
                if process == self.failover.process() {
                    self.failover.handle_catch_up(epoch);
                }
            }
            // It may be the root's reply to a query of `cluster`, such as for a site that enrols through this one.
            _ => {
                self.downs.push_back(Down::Message(link, message));
                return Ok(());
            }
        }
        self.reconcile(now);
        Ok(())
    }
}

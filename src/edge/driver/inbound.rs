//! Sorts what a parent sends: for the link itself, for this cluster, or for those below.

use bytes::Bytes;

use super::{Driver, LINGER, now};
use crate::{
    channel::{ClusterMessage, Down, LinkId},
    edge::dial,
    identity::Issued,
    message::{
        ClusterName, Code, Head, Kind, Reason, Route,
        payload::{CatchUp, Challenge, NoAnswer},
    },
    tunnel::Reservation,
};

impl Driver {
    /// An error ends the link.
    pub(super) fn handle_message(&mut self, link: LinkId, mut message: ClusterMessage) -> Result<(), Reason> {
        let Head { kind, id, .. } = message.head;
        match &mut message.head.route {
            Route::Hop => self.handle_hop(link, message)?,
            Route::Request(names) => {
                let names = std::mem::take(names);
                self.handle_request(link, names, message);
            }
            Route::Cancel => {
                self.work.cancel(link, id);
                self.downs.push_back(Down::Message(link, message));
            }
            Route::Notice(name) => match (self.bar(link), name == self.member.name()) {
                (Some(reason), _) => message.refuse(reason),
                (None, true) if kind.is_control() => self.handle_own_notice(link, message)?,
                (None, true) => match self.bar_own() {
                    Some(reason) => message.refuse(reason),
                    None => self.work.notice(message),
                },
                (None, false) => self.downs.push_back(Down::Message(link, message)),
            },
            Route::Answer(_) | Route::Report(_) => {
                return Err(Reason::new(Code::PROTOCOL, "the parent sent down what travels only up"));
            }
        }
        Ok(())
    }

    /// Only the parent that the cluster is attached to may command it, and one that it has only just left.
    fn bar(&self, link: LinkId) -> Option<Reason> {
        let lingers =
            || self.parents.get(&link).and_then(|parent| parent.retired).is_some_and(|at| now() < at + LINGER);
        (self.failover.primary() != Some(link) && !lingers()).then(|| self.failover.not_needed())
    }

    fn bar_own(&self) -> Option<Reason> {
        self.is_stale(now()).then(|| {
            let name = self.member.name();
            Reason::new(Code::STALE, format!("{name} has had no word from the root for 30 minutes, and waits for it"))
        })
    }

    fn handle_hop(&mut self, link: LinkId, message: ClusterMessage) -> Result<(), Reason> {
        match message.head.kind {
            Kind::PATH => {
                self.failover.handle_path(link, message.read()?, now());
                self.needs_review = true;
            }
            Kind::TRUST_BUNDLE => drop(self.member.trust().install_bundle(message.payload)?),
            Kind::BUNDLE_DELTA => {
                // During a move, the other parent may have brought a trust bundle that this one knows nothing of.
                let fits = self.member.trust().apply_bundle_delta(&message.read()?);
                if !fits {
                    self.send(link, ClusterMessage::raw(Kind::ASK_TRUST_BUNDLE, 0, Route::Hop, Bytes::new()));
                }
            }
            Kind::TIME => {
                self.member.trust().install_time(message.payload, None);
                // A time that is no news may still be a reason to ask the root.
                self.needs_review |= !self.member.trust().freshness().confirmed;
            }
            // From a later release.
            _ => {}
        }
        Ok(())
    }

    fn handle_request(&mut self, link: LinkId, mut names: Vec<ClusterName>, mut message: ClusterMessage) {
        let id = message.head.id;
        let refuse = |names: Vec<ClusterName>, reason: Reason| {
            ClusterMessage::no_answers(id, names, &NoAnswer { may_have_run: false, reason })
        };
        let reused = || Reason::new(Code::MOVED, "the request came by two ways while a cluster moved; send it again");
        if let Some(reason) = self.bar(link).or_else(|| (!self.work.begin(link, id, names.len())).then(reused)) {
            return refuse(names, reason).into_iter().for_each(|refusal| self.send(link, refusal));
        }
        let own: Vec<_> = names.extract_if(.., |name| name == self.member.name()).collect();
        if !own.is_empty() {
            match self.bar_own().map_or_else(|| Reservation::new(message.payload.len()), Err) {
                Ok(reservation) => {
                    let head = Head { route: Route::Request(own), ..message.head };
                    let (payload, stream) = (message.payload.clone(), message.stream.take());
                    let request = ClusterMessage { head, payload, stream, hold: Some(Box::new(reservation)) };
                    self.work.run(link, request).into_iter().for_each(|answer| self.handle_up(link, answer));
                }
                Err(reason) => refuse(own, reason).into_iter().for_each(|refusal| self.handle_up(link, refusal)),
            }
        }
        if !names.is_empty() {
            message.head.route = Route::Request(names);
            self.downs.push_back(Down::Message(link, message));
        }
    }

    fn handle_own_notice(&mut self, link: LinkId, message: ClusterMessage) -> Result<(), Reason> {
        let Head { kind, id, .. } = message.head;
        match kind {
            Kind::TIME => {
                let nonce = self.errands.time.id();
                self.member.trust().install_time(message.payload, nonce);
            }
            Kind::CERTIFICATE_RESPONSE if self.errands.renewal.id() == Some(id) => {
                self.handle_cert_response(message.read()?)
            }
            // For a site that enrols through this one, or a plain child that has dialled it.
            Kind::CERTIFICATE_RESPONSE | Kind::PLAIN_LINK => {
                self.downs.push_back(Down::Message(link, message));
                return Ok(());
            }
            Kind::CHALLENGE => {
                let Challenge { process, refused } = message.read()?;
                if process == self.member.process() {
                    let route = Route::Report(self.member.name().clone());
                    self.send(link, ClusterMessage::raw(Kind::PROOF, id, route, self.member.prove(id)));
                    if refused {
                        self.is_refused = true;
                        self.failover.handle_refused(now());
                    }
                }
            }
            Kind::CATCH_UP => {
                let CatchUp { process, epoch } = message.read()?;
                if process == self.member.process() {
                    self.failover.handle_catch_up(epoch);
                }
            }
            _ => {}
        }
        self.needs_review = true;
        Ok(())
    }

    fn handle_cert_response(&mut self, response: Result<Issued, Reason>) {
        let member = &self.member;
        match response.and_then(|issued| dial::accept(issued, member.name(), member.key(), member.trust())) {
            Ok(certificate) => {
                tracing::info!("renewed the certificate");
                member.renew(certificate);
                self.errands.renewal.finish();
                self.failover.announce();
            }
            Err(reason) => tracing::warn!(code = reason.code.label(), %reason, "cannot renew the certificate"),
        }
    }
}

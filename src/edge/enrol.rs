//! Gets a site its first certificate, or a new one after it was removed.

use super::{
    Edge,
    dial::Dialled,
    saved::{Identity, SAVE_RETRY},
};
use crate::{
    identity::{CertificateRequest, Key, Member, Token, now, tls::Anchor},
    message::{Code, Reason},
    tunnel::HelloOutcome,
};

impl Edge {
    /// Returns at once for a site that is enrolled. Any other tries for ever, and says why it fails.
    pub async fn enrol(&mut self) -> Member {
        if self.forget_removed_identity().await {
            tracing::info!("this cluster was removed from the fleet, and enrols again with its new token");
        }
        match (self.member.clone(), self.token.take()) {
            (None, Some(token)) => Box::pin(self.cert_request(&token)).await,
            (Some(member), _) => member,
            (None, None) => unreachable!("`open` refuses a site with neither an identity nor a token"),
        }
    }

    /// If the site was removed and has a new token, it now counts as not enrolled. Says whether so, and writes nothing.
    pub async fn forget_removed_identity(&mut self) -> bool {
        let (Some(member), Some(token)) = (&self.member, &self.token) else { return false };
        // The token that it enrolled with must not undo a removal, though it may still be among its flags.
        let is_new = self.identity.enrolled.as_ref().is_none_or(|enrolled| enrolled.token_id != token.id);
        let forgets = is_new && self.is_removed(member).await;
        self.member.take_if(|_| forgets).is_some()
    }

    async fn is_removed(&self, member: &Member) -> bool {
        for target in
            self.candidates.targets().into_iter().filter(|target| self.candidates.is_configured(&target.address))
        {
            match Box::pin(self.probe(target, Some(member))).await {
                Err(reason) if reason.code != Code::REMOVED => {}
                answered => return answered.is_err(),
            }
        }
        // No parent answers yet, and this is not asked again: go by the last trust bundle that the site heard.
        let (trust, certificate) = (member.trust(), member.certificate());
        let admitted =
            trust.identify_certificate(&certificate, &[]).and_then(|peer| trust.admit(&peer.name, &peer.credential));
        admitted.is_err_and(|reason| reason.code == Code::REMOVED)
    }

    async fn cert_request(&mut self, token: &Token) -> Member {
        let name = self.connector.name.clone();
        let key = self.next_key.clone().filter(|_| self.identity.next_name.as_ref() == Some(&name));
        let key = key.unwrap_or_else(Key::generate);
        let (next_key, next_name) = (Some(key.to_pem()), Some(name.clone()));
        self.save_identity(Identity { next_key, next_name, ..self.identity.clone() }).await;
        let signed = CertificateRequest::sign(&name, &key, Some(token));
        loop {
            let (target, at) =
                self.candidates.next(self.candidates.targets(), now()).expect("`open` refuses a site with no parent");
            tokio::time::sleep_until(at.into()).await;
            self.candidates.handle_dial(&target.address, now());
            let reason = match self.connector.call(&target, Anchor::Pin(token.pin), None, Some(signed.clone())).await {
                Ok(Dialled { parent, trust, reply: Ok(HelloOutcome::Issued(issued)), .. }) => {
                    match issued.verify(&name, &key, &trust) {
                        Ok(certificate) => {
                            let member = Member::new(name, key, certificate, trust);
                            self.save_identity(Identity::of(&member, token.id.clone())).await;
                            tracing::info!(name = %member.name(), through = %parent, "enrolled");
                            self.candidates.handle_identified(&target.address, &parent);
                            // Failures without a certificate say nothing about dials with one.
                            self.candidates.reset_backoff();
                            self.status.succeeded(&target.address);
                            return member;
                        }
                        Err(reason) => reason,
                    }
                }
                Ok(Dialled { reply: Ok(HelloOutcome::Redirect(leader)), .. }) => {
                    self.status.redirected(&target.address, &leader);
                    self.candidates.handle_redirect(&target.address, leader, now());
                    continue;
                }
                Ok(Dialled { reply: Ok(HelloOutcome::Linked(_)), .. }) => {
                    Reason::new(Code::PROTOCOL, "an unasked link came")
                }
                Ok(Dialled { reply: Err(reason), .. }) | Err(reason) => reason,
            };
            self.status.dial_failed(&target.address, &reason);
            self.status.set_detached();
            self.candidates.handle_failure(&target.address, reason.code, now());
        }
    }

    /// A site must not join with an identity that a restart would lose, so this waits for the disk.
    async fn save_identity(&mut self, identity: Identity) {
        let mut is_logged = false;
        while let Err(error) = self.store.save(&identity).await {
            if !std::mem::replace(&mut is_logged, true) {
                tracing::warn!(%error, "cannot save the identity; trying again");
            }
            self.status.set(Err(format!("waiting to save its identity: {error}")));
            tokio::time::sleep(SAVE_RETRY).await;
        }
        self.identity = identity;
    }
}

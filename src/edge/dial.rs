//! One dial: to get a link, or to ask for a certificate.

use std::{net::IpAddr, time::Duration};

use bytes::Bytes;

use super::candidates::Target;
use crate::{
    identity::{CertificateRequest, Member, Trust, now, tls::Anchor},
    message::{ClusterName, Code, Credential, Reason},
    tunnel::{self, Hello, HelloOutcome, OutboundHandshake, tls_failure, transport::Dialer},
};

#[derive(Clone)]
pub struct Connector {
    pub name: ClusterName,
    pub heartbeat: Option<Duration>,
    pub dialer: Dialer,
    pub metrics: tunnel::Metrics,
}

/// The parent that a dial reached, and its response to the hello.
pub struct Dialled {
    pub parent: ClusterName,
    pub credential: Credential,
    pub trust: Trust,
    pub local_ip: IpAddr,
    pub round_trip: Duration,
    pub reply: Result<HelloOutcome, Reason>,
}

/// Whether a cluster may be a parent, by the root's latest trust bundle.
fn verify_parent(target: &Target, trust: &Trust, parent: &ClusterName, credential: &Credential) -> Result<(), Reason> {
    // Expiry is judged by the root's time, so it is ignored where this site's idea of that time may be wrong: for the
    // root itself, and after a long silence. Otherwise the site would refuse every parent that could correct it.
    let ignores_expiry = parent.is_root() || trust.freshness().until <= now();
    let credential = Credential { expires: if ignores_expiry { u64::MAX } else { credential.expires }, ..*credential };
    target.expect.verify(trust, parent, &credential)
}

impl Connector {
    /// Fails if no acceptable parent answers. What that parent replies is in the call.
    pub async fn call(
        &self,
        target: &Target,
        anchor: Anchor,
        member: Option<&Member>,
        cert_request: Option<Bytes>,
    ) -> Result<Dialled, Reason> {
        let transport = self.dialer.connect(&target.address).await?;
        let connected = now();
        let handshake = match OutboundHandshake::secure(transport.io, anchor, member, &self.metrics).await {
            Err(reason) if reason == tls_failure::not_tls() => {
                return Err(self.dialer.identify(&target.address, &self.name).await.unwrap_or(reason));
            }
            secured => secured?,
        };
        let (parent, credential, trust) = (handshake.name.clone(), handshake.peer.credential, handshake.trust.clone());
        verify_parent(target, &trust, &parent, &credential)?;
        let secured = now();
        let reply = handshake.greet(&self.name, &Hello::new(self.heartbeat, trust.serial(), cert_request)).await;
        // Each of the two steps takes one, and a busy parent or a lost packet seldom delays both.
        let round_trip = (secured - connected).min(now() - secured);
        Ok(Dialled { parent, credential, trust, local_ip: transport.local_ip, round_trip, reply })
    }

    pub async fn call_as(
        &self,
        target: &Target,
        member: &Member,
        cert_request: Option<Bytes>,
    ) -> Result<Dialled, Reason> {
        self.call(target, Anchor::Trust(member.trust().clone()), Some(member), cert_request).await
    }

    /// Asks for a link. With a heartbeat that is hardly longer than its round trip, every link would die before the root
    /// could correct that, so the site asks for a longer one.
    pub async fn link(&self, target: &Target, member: &Member) -> Result<Dialled, Reason> {
        let call = self.link_once(target, member).await?;
        if !matches!(&call.reply, Ok(HelloOutcome::Linked(link)) if link.heartbeat < 2 * call.round_trip) {
            return Ok(call);
        }
        let (round_trip, heartbeat) = (call.round_trip, 4 * call.round_trip);
        drop(call);
        tracing::warn!(?round_trip, ?heartbeat, "the heartbeat is too short for this link; using a longer one");
        Self { heartbeat: Some(heartbeat), ..self.clone() }.link_once(target, member).await
    }

    /// A certificate that is good only for renewal is renewed first.
    async fn link_once(&self, target: &Target, member: &Member) -> Result<Dialled, Reason> {
        let call = self.call_as(target, member, None).await?;
        if !matches!(&call.reply, Err(reason) if reason.code == Code::RENEWAL_DUE) {
            return Ok(call);
        }
        let call =
            self.call_as(target, member, Some(CertificateRequest::sign(member.name(), member.key(), None))).await?;
        let Ok(HelloOutcome::Issued(issued)) = call.reply else { return Ok(call) };
        member.renew(issued.verify(member.name(), member.key(), member.trust())?);
        tracing::info!("renewed a certificate that was no longer accepted");
        self.call_as(target, member, None).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        edge::candidates::Expect,
        identity::{Authority, TrustBundle, testing, unix_now},
    };

    #[tokio::test(start_paused = true)]
    async fn a_time_from_the_future_does_not_shut_out_a_parent_for_ever() {
        let authority = Authority::generate();
        let (relay, trust) = (testing::member(&authority, "relay"), Trust::new(authority.lineage().to_vec()));
        let credential = trust.identify_certificate(&relay.certificate(), &[]).unwrap().credential;
        let target = Target { address: "relay:1".parse().unwrap(), expect: Expect::Anyone };
        let is_accepted = || verify_parent(&target, &trust, relay.name(), &credential).is_ok();

        let next_year = unix_now() + Duration::from_secs(365 * 86_400);
        assert!(trust.install_time(authority.sign_time(0, next_year, Some(1), None), Some(1)).is_some());
        assert!(!is_accepted());
        tokio::time::advance(Duration::from_secs(31 * 60)).await;
        assert!(is_accepted());

        let removal = TrustBundle { removed: [credential.key].into(), ..testing::bundle(&authority, 1) };
        trust.install_bundle(authority.sign_bundle(&removal)).unwrap();
        assert!(!is_accepted());
    }
}

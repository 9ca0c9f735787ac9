//! One dial: to get a link, or to ask for a certificate.

use std::{net::IpAddr, time::Duration};

use bytes::Bytes;

use super::candidates::Target;
use crate::{
    identity::{Certificate, CertificateRequest, Issued, Key, Member, Trust, tls::Anchor},
    message::{ClusterName, Code, Credential, Reason},
    ote,
    tunnel::{
        self, Callee, Greeted, Hello,
        carrier::{Dialer, ParentAddress},
        tls_failure,
    },
};

#[derive(Clone)]
pub struct Connector {
    pub name: ClusterName,
    pub heartbeat: Option<Duration>,
    pub dialer: Dialer,
    pub metrics: tunnel::Metrics,
}

/// Who answered, and what.
pub struct Call {
    pub parent: ClusterName,
    pub credential: Credential,
    pub trust: Trust,
    pub local_ip: IpAddr,
    pub reply: Result<Greeted, Reason>,
}

/// Whether a cluster may be a parent, by the root's latest trust bundle.
pub fn judge(target: &Target, trust: &Trust, parent: &ClusterName, credential: &Credential) -> Result<(), Reason> {
    // The root is where the time comes from: if its certificate seems old, it is this site's idea of the time that is
    // wrong, and only the root can correct it. A site that has long had no word may be as wrong, and would shut out
    // every parent that could put it right. It takes no requests until one has.
    let is_ageless = parent.is_root() || trust.freshness().until <= tokio::time::Instant::now().into_std();
    let credential = Credential { expires: if is_ageless { u64::MAX } else { credential.expires }, ..*credential };
    target.expect.judge(parent, trust.holds_relay_role(parent))?;
    trust.admit(parent.as_str(), &credential).map_err(|reason| Reason::new(Code::WRONG_PARENT, reason.to_string()))
}

/// Checks what relays have handed down as the root's verdict.
pub fn accept(issued: Issued, name: &ClusterName, key: &Key, trust: &Trust) -> Result<Certificate, Reason> {
    trust.follow(&issued.authorities);
    let peer = trust.identify_certificate(&issued.certificate, &[])?;
    if peer.cluster_name()? != *name || issued.certificate.key != key.public() {
        return Err(Reason::new(Code::PROTOCOL, "the certificate that came back is for another name or key"));
    }
    Ok(issued.certificate)
}

impl Connector {
    /// Fails if no acceptable parent answers. What that parent replies is in the call.
    pub async fn call(
        &self,
        target: &Target,
        anchor: Anchor,
        member: Option<&Member>,
        cert_request: Option<Bytes>,
    ) -> Result<Call, Reason> {
        let carrier = self.dialer.connect(&target.address).await?;
        let callee = match Callee::secure(carrier.io, anchor, member, &self.metrics).await {
            Err(reason) if reason == tls_failure::not_tls() => {
                return Err(Box::pin(self.recognise(&target.address)).await.unwrap_or(reason));
            }
            secured => secured?,
        };
        let (parent, credential, trust) = (callee.name.clone(), callee.peer.credential, callee.trust.clone());
        judge(target, &trust, &parent, &credential)?;
        let reply = callee.greet(&self.name, &Hello::new(self.heartbeat, trust.serial(), cert_request)).await;
        Ok(Call { parent, credential, trust, local_ip: carrier.local_ip, reply })
    }

    async fn recognise(&self, parent: &ParentAddress) -> Option<Reason> {
        let ParentAddress::Direct(address) = parent else { return None };
        ote::recognise(Box::new(self.dialer.connect(parent).await.ok()?.io), address, &self.name).await
    }

    pub async fn call_as(&self, target: &Target, member: &Member, cert_request: Option<Bytes>) -> Result<Call, Reason> {
        self.call(target, Anchor::Trust(member.trust().clone()), Some(member), cert_request).await
    }

    /// Asks for a link. A certificate that is good only for renewal is renewed first.
    pub async fn link(&self, target: &Target, member: &Member) -> Result<Call, Reason> {
        let call = self.call_as(target, member, None).await?;
        if !matches!(&call.reply, Err(reason) if reason.code == Code::RENEWAL_DUE) {
            return Ok(call);
        }
        let call =
            self.call_as(target, member, Some(CertificateRequest::sign(member.name(), member.key(), None))).await?;
        let Ok(Greeted::Issued(issued)) = call.reply else { return Ok(call) };
        member.renew(accept(*issued, member.name(), member.key(), member.trust())?);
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
        let is_accepted = || judge(&target, &trust, relay.name(), &credential).is_ok();

        let next_year = unix_now() + Duration::from_secs(365 * 86_400);
        assert!(trust.install_time(authority.sign_time(0, next_year, Some(1)), Some(1)));
        assert!(!is_accepted());
        tokio::time::advance(Duration::from_secs(31 * 60)).await;
        assert!(is_accepted());

        let removal = TrustBundle { removed: [credential.key].into(), ..testing::bundle(&authority, 1) };
        trust.install_bundle(authority.sign_bundle(&removal)).unwrap();
        assert!(!is_accepted());
    }
}

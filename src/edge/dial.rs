//! One dial: to get a link, or to ask for a certificate.

use std::{net::IpAddr, time::Duration};

use bytes::Bytes;

use super::book::Target;
use crate::{
    identity::{Certificate, Issued, Key, Member, Petition, Trust, tls::Anchor},
    message::{ClusterName, Code, Credential, Reason},
    tunnel::{self, Callee, Greeted, Hello, carrier::Dialer},
};

#[derive(Clone)]
pub struct Phone {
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

/// Whether a cluster may be a parent, by the root's latest statement.
pub fn judge(target: &Target, trust: &Trust, parent: &ClusterName, credential: &Credential) -> Result<(), Reason> {
    // The root is where the time comes from: if its certificate seems old, it is this site's idea of the time that is
    // wrong, and only the root can correct it.
    let credential =
        Credential { expires: if parent.is_root() { u64::MAX } else { credential.expires }, ..*credential };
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

impl Phone {
    /// Fails if no acceptable parent answers. What that parent replies is in the call.
    pub async fn call(
        &self,
        target: &Target,
        anchor: Anchor,
        member: Option<&Member>,
        petition: Option<Bytes>,
    ) -> Result<Call, Reason> {
        let carrier = self.dialer.connect(&target.address).await?;
        let callee = Callee::secure(carrier.io, anchor, member, &self.metrics).await?;
        let (parent, credential, trust) = (callee.name.clone(), callee.peer.credential, callee.trust.clone());
        judge(target, &trust, &parent, &credential)?;
        let reply = callee.greet(&self.name, &Hello::new(self.heartbeat, trust.serial(), petition)).await;
        Ok(Call { parent, credential, trust, local_ip: carrier.local_ip, reply })
    }

    pub async fn call_as(&self, target: &Target, member: &Member, petition: Option<Bytes>) -> Result<Call, Reason> {
        self.call(target, Anchor::Trust(member.trust().clone()), Some(member), petition).await
    }

    /// Asks for a link. A certificate that is good only for renewal is renewed first.
    pub async fn link(&self, target: &Target, member: &Member) -> Result<Call, Reason> {
        let call = self.call_as(target, member, None).await?;
        if !matches!(&call.reply, Err(reason) if reason.code == Code::RENEWAL_DUE) {
            return Ok(call);
        }
        let call = self.call_as(target, member, Some(Petition::seal(member.name(), member.key(), None))).await?;
        let Ok(Greeted::Issued(issued)) = call.reply else { return Ok(call) };
        member.renew(accept(*issued, member.name(), member.key(), member.trust())?);
        tracing::info!("renewed a certificate that was no longer accepted");
        self.call_as(target, member, None).await
    }
}

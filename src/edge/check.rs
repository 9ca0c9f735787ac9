//! Tries a parent without attaching to it, writing anything, or spending a token.

use super::{
    Edge,
    book::{Expect, Target},
    dial::Call,
};
use crate::{
    identity::{Member, tls::Anchor},
    message::{ClusterName, Code, Reason},
    tunnel::{Greeted, Link, carrier::ParentAddress},
};

impl Edge {
    /// Goes through the whole handshake, and says who answered.
    pub async fn check(&self, parent: &ParentAddress) -> Result<ClusterName, Reason> {
        let known = self.book.targets().into_iter().find(|target| target.address == *parent);
        let target = known.unwrap_or_else(|| Target { address: parent.clone(), expect: Expect::Anyone });
        Box::pin(self.probe(target, self.member.as_ref())).await
    }

    pub(super) async fn probe(&self, mut target: Target, member: Option<&Member>) -> Result<ClusterName, Reason> {
        let pin = self.token.as_ref().map(|token| Anchor::Pin(token.pin));
        let anchor = member.map(|member| Anchor::Trust(member.trust().clone())).or(pin);
        let anchor = anchor.expect("`open` refuses a site with neither an identity nor a token");
        for _ in 0..2 {
            let Call { parent, reply, .. } = self.phone.call(&target, anchor.clone(), member, None).await?;
            match reply {
                Ok(Greeted::Redirect(leader)) => target = Target { address: leader.into(), expect: Expect::NobodyElse },
                Ok(Greeted::Linked(connection)) => {
                    let goodbye = Reason::new(Code::SHUTDOWN, "it only checked the way here");
                    Link::dismiss(*connection, goodbye).await;
                    return Ok(parent);
                }
                // Both are what a site hears just before it asks for a certificate.
                Err(reason) if reason.code == Code::RENEWAL_DUE => return Ok(parent),
                Err(reason) if reason.code == Code::STRANGER && member.is_none() => return Ok(parent),
                Err(reason) => return Err(reason),
                Ok(Greeted::Issued(_)) => return Err(Reason::new(Code::PROTOCOL, "an unasked certificate came")),
            }
        }
        Err(Reason::new(Code::NOT_LEADER, "the roots do not agree yet on which of them leads; try again"))
    }
}

//! Tries a parent without attaching to it, writing anything, or spending a token.

use std::time::Duration;

use bytes::Bytes;

use super::{
    Edge,
    candidates::{Expect, Target},
    dial::Dialled,
};
use crate::{
    channel::LinkId,
    identity::{CertificateRequest, Key, Member, tls::Anchor},
    message::{ClusterName, Code, Kind, Reason, payload::Path},
    tunnel::{Budgets, Connection, Event, HelloOutcome, Links, transport::ParentAddress},
};

const PATH_DEADLINE: Duration = Duration::from_secs(20);

impl Edge {
    pub fn is_enrolled(&self) -> bool {
        self.member.is_some()
    }

    /// Goes through the whole handshake, and says who answered. Where that makes a link, it also gives the parent's
    /// path. The link never carries an advertisement, so it displaces no other.
    pub async fn check(&self, parent: &ParentAddress) -> Result<(ClusterName, Option<Path>), Reason> {
        match Box::pin(self.visit(self.target_at(parent), self.member.as_ref(), None)).await? {
            (parent, Some(connection)) => Ok((parent, Some(self.read_path(*connection).await?))),
            (parent, None) => Ok((parent, None)),
        }
    }

    /// Asks the root, through `parent`, whether it would enrol this site. `None` if the site is enrolled already.
    ///
    /// A root that can tell replies with [`Code::WOULD_ENROL`] or [`Code::WOULD_REFUSE`].
    pub async fn dry_run(&self, parent: &ParentAddress) -> Option<Reason> {
        let token = self.token.as_ref().filter(|_| !self.is_enrolled())?;
        // An enrolment that was cut short has spent its use, and is completed with the same key.
        let key = self.next_key.clone().filter(|_| self.identity.next_name.as_ref() == Some(self.name()));
        let cert_request = CertificateRequest::sign_dry_run(self.name(), &key.unwrap_or_else(Key::generate), token);
        Box::pin(self.visit(self.target_at(parent), None, Some(cert_request))).await.err()
    }

    fn target_at(&self, parent: &ParentAddress) -> Target {
        let known = self.candidates.targets().into_iter().find(|target| target.address == *parent);
        known.unwrap_or_else(|| Target { address: parent.clone(), expect: Expect::Anyone })
    }

    async fn read_path(&self, connection: Connection) -> Result<Path, Reason> {
        let mut links = Links::new(self.connector.metrics.clone(), &Budgets::default());
        links.insert(LinkId(0), connection);
        let reading = async {
            loop {
                match links.next_event().await.1 {
                    Event::Message(message) if message.head.kind == Kind::PATH => return Ok(message.read()?),
                    Event::Message(_) => {}
                    Event::Closed(reason, _) => return Err(reason),
                }
            }
        };
        let silent = |_| Err(Reason::new(Code::HELLO, "the parent took the link, but did not tell its path"));
        let path = tokio::time::timeout(PATH_DEADLINE, reading).await.unwrap_or_else(silent);
        links.shutdown(goodbye()).await;
        path
    }

    pub(super) async fn probe(&self, target: Target, member: Option<&Member>) -> Result<ClusterName, Reason> {
        let (parent, connection) = self.visit(target, member, None).await?;
        if let Some(connection) = connection {
            connection.close(goodbye()).await;
        }
        Ok(parent)
    }

    async fn visit(
        &self,
        mut target: Target,
        member: Option<&Member>,
        cert_request: Option<Bytes>,
    ) -> Result<(ClusterName, Option<Box<Connection>>), Reason> {
        let pin = self.token.as_ref().map(|token| Anchor::Pin(token.pin));
        let anchor = member.map(|member| Anchor::Trust(member.trust().clone())).or(pin);
        let anchor = anchor.expect("`open` refuses a site with neither an identity nor a token");
        for _ in 0..2 {
            let Dialled { parent, reply, .. } =
                self.connector.call(&target, anchor.clone(), member, cert_request.clone()).await?;
            match reply {
                Ok(HelloOutcome::Redirect(leader)) => {
                    target = Target { address: leader.into(), expect: Expect::NobodyElse }
                }
                Ok(HelloOutcome::Linked(connection)) => return Ok((parent, Some(connection))),
                // Both are what a site hears just before it asks for a certificate.
                Err(reason) if reason.code == Code::RENEWAL_DUE => return Ok((parent, None)),
                Err(reason) if reason.code == Code::STRANGER && member.is_none() => return Ok((parent, None)),
                Err(reason) => return Err(reason),
                Ok(HelloOutcome::Issued(_)) => return Err(Reason::new(Code::PROTOCOL, "an unasked certificate came")),
            }
        }
        Err(Reason::new(Code::NOT_LEADER, "the roots do not agree yet on which of them leads; try again"))
    }
}

fn goodbye() -> Reason {
    Reason::new(Code::SHUTDOWN, "it only checked the way here")
}

//! The head of a message, which relays route on. They never look into the payload that follows it.

use serde::{Deserialize, Serialize};

use super::ClusterName;

/// What a payload is. An open set: a relay carries kinds that it does not know, by their [`Route`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kind(pub u16);

/// Each constant names its route, then its type in [`payload`](crate::message::payload).
impl Kind {
    /// Hop up, `Vec<Delta>`.
    pub const ROUTES: Self = Self(1);
    /// Hop down, `Path`.
    pub const PATH: Self = Self(2);
    /// Hop down, the root's signed trust bundle.
    pub const TRUST_BUNDLE: Self = Self(3);
    /// Hop down, the root's signed time. Also a notice, as the reply to [`Kind::ASK_TIME`].
    pub const TIME: Self = Self(4);
    /// Report, empty. The id is the nonce.
    pub const ASK_TIME: Self = Self(5);
    /// Report, a certificate request to enrol or to renew.
    pub const CERTIFICATE_REQUEST: Self = Self(6);
    /// Notice with the certificate request's id, `Result<Issued, Reason>`.
    pub const CERTIFICATE_RESPONSE: Self = Self(7);
    /// Notice, `Challenge`. The id is the nonce.
    pub const CHALLENGE: Self = Self(8);
    /// Report with the challenge's id, a signature.
    pub const PROOF: Self = Self(9);
    /// Notice, `CatchUp`.
    pub const CATCH_UP: Self = Self(10);
    /// Report, `Conflict`.
    pub const CONFLICT: Self = Self(11);
    /// Hop down, the root's trust bundle as its difference from the one that the child holds.
    pub const BUNDLE_DELTA: Self = Self(12);
    /// Hop up, empty: a bundle delta did not fit, so the trust bundle must come whole.
    pub const ASK_TRUST_BUNDLE: Self = Self(13);
    /// Report from the cluster that a plain OTE-Stack child has dialled, the child's name and listener.
    pub const PLAIN_HELLO: Self = Self(32);
    /// Notice with the hello's id, `Result<(), Reason>`. With `Ok`, its stream carries the child's link.
    pub const PLAIN_LINK: Self = Self(33);

    /// Request, `Request`.
    pub const REQUEST: Self = Self(256);
    /// Answer from one cluster, `Answer`.
    pub const ANSWER: Self = Self(257);
    /// Answer for any number of clusters, `NoAnswer`.
    pub const NO_ANSWER: Self = Self(258);
    /// Cancel, empty.
    pub const CANCEL: Self = Self(259);
    /// Request, empty. Answered by an `Answer` whose body is the cluster's clock, in decimal Unix milliseconds.
    pub const PROBE: Self = Self(260);
    /// Request, a queued task in [`task`](crate::message::task), which the site runs at most once.
    pub const TASK: Self = Self(261);
    /// Answer from one cluster, what became of a task.
    pub const TASK_RESULT: Self = Self(262);
    /// Notice that carries a stream, in [`stream`](crate::message::stream).
    pub const STREAM: Self = Self(263);
    /// Notice, an `Attempt` that was cancelled. A site that is running it breaks it off.
    pub const BREAK_OFF: Self = Self(264);
    /// Request, notice, answer or report that holds one of another kind, in [`sealed`](crate::message::sealed).
    pub const SEALED: Self = Self(265);
    /// Request, a task's body as content, for the site to fetch. The answer has the same kind, as in all that follow.
    pub const TASK_BODY: Self = Self(266);
    /// Request, a queued task whose large body and answer are content.
    pub const RESUMABLE_TASK: Self = Self(267);
    /// Request, a `Pull` in [`inventory`](crate::message::inventory).
    pub const INVENTORY_PULL: Self = Self(270);
    /// Answer from one cluster, an `Update`.
    pub const INVENTORY_UPDATE: Self = Self(271);
    /// Report, empty: a pull would find something new. Repeated until one comes.
    pub const INVENTORY_NEWS: Self = Self(272);
    /// Report, empty. Its stream holds one edge report from a remote shim, and the root ends it once it has that.
    pub const EDGE_REPORT: Self = Self(288);
    /// Report, empty, which the first cluster that has a cache takes for itself. Its stream carries asks for pieces of
    /// content up, and the pieces down. It is not sealed, as they are encrypted and verified by themselves.
    pub const CONTENT: Self = Self(290);
    /// Report with such a stream, which goes all the way to the root. It names the relay that it passes over.
    pub const CONTENT_FROM_ROOT: Self = Self(291);
    /// Notice, empty, with such a stream for what a site has published.
    pub const CONTENT_FROM_SITE: Self = Self(292);
    /// Request, all of a site's settings from the root.
    pub const SETTINGS: Self = Self(293);
    /// Report, empty: the answer to [`Kind::SETTINGS`] would be another now. Repeated until that request comes.
    pub const SETTINGS_NEWS: Self = Self(310);
    /// Hop down, empty: the sender has a new heartbeat, so a child that takes its parent's should dial again.
    pub const NEW_HEARTBEAT: Self = Self(311);
    /// Report, empty. Its stream brings the registries that the site may pull from.
    pub const REGISTRIES: Self = Self(294);
    /// Report, an image's name. Its stream brings the content of the manifest.
    pub const MANIFEST: Self = Self(295);
    /// Report, a blob's name. Its stream brings the content of the blob.
    pub const BLOB: Self = Self(296);
    /// Request, the registries of a mirror, and images for it to pull.
    pub const MIRROR_SYNC: Self = Self(297);
    /// Request, empty. Answered by what the mirror holds.
    pub const MIRROR_LIST: Self = Self(298);
    /// Request, orders for a cluster's apps. Answered by what has changed there.
    pub const APPS_SYNC: Self = Self(301);
    /// Report, empty: a sync would find something new. Repeated until one comes.
    pub const APPS_NEWS: Self = Self(302);
    /// Report, the digest of an app's objects. Its stream brings their content.
    pub const APP_OBJECTS: Self = Self(303);
    /// Request, an order for a site's own upgrade. Answered by how that stands.
    pub const UPGRADE_SYNC: Self = Self(304);
    /// Report, empty: the site wants such a request. Repeated until one comes.
    pub const UPGRADE_NEWS: Self = Self(305);
    /// Report, the digest of a release's file. Its stream brings the content of that.
    pub const BUILD: Self = Self(306);

    /// Kinds below 256 keep the tree together, so a link sends them before all else, in order.
    pub fn is_control(self) -> bool {
        self.0 < 256
    }
}

/// How a message travels. Closed: every later kind of message takes one of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Route {
    /// For the peer on this link.
    Hop,
    /// Down to these clusters, each of which owes one answer.
    Request(Vec<ClusterName>),
    /// Up the way that the request with this id came, on behalf of these clusters.
    Answer(Vec<ClusterName>),
    /// Down the way that the request with this id went; no more answers are wanted.
    Cancel,
    /// Down to one cluster, which owes no answer.
    Notice(ClusterName),
    /// Up to the root, from this cluster.
    Report(ClusterName),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub kind: Kind,
    pub id: u64,
    pub route: Route,
    /// Links crossed so far, which ends a message that a passing loop would carry for ever.
    pub hops: u8,
}

//! The four shapes that an exchange between the root and a site can have, and the handlers of each at a site.

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    limits::{MAX_UP_PAYLOAD_BYTES, MIB},
    message::{
        Kind,
        codec::{self, Malformed},
        payload::NoAnswer,
    },
    pipe::Pipe,
};

/// A request from the root, which each of its targets answers once.
pub trait Service: 'static {
    const KIND: Kind;
    const RESPONSE_KIND: Kind = Self::KIND;
    /// A response that is longer than this travels in a stream, with an empty payload.
    const MAX_INLINE_BYTES: usize = MAX_UP_PAYLOAD_BYTES;
    /// How much of such a stream the root reads.
    const MAX_RESPONSE_BYTES: usize = MIB;
    type Request: Serialize + DeserializeOwned + Send + Sync;
    type Response: Serialize + DeserializeOwned + Send;

    fn decode_response(bytes: &[u8]) -> Result<Self::Response, Malformed> {
        codec::decode(bytes)
    }
}

/// A service's response, and the byte stream that follows it if there is one, such as the rest of a large body.
pub struct Response<T> {
    pub value: T,
    pub stream: Option<Pipe>,
}

impl<T> From<T> for Response<T> {
    fn from(value: T) -> Self {
        Self { value, stream: None }
    }
}

pub type Outcome<S> = Result<Response<<S as Service>::Response>, NoAnswer>;

/// Serves `S` at a site. It is cloned for each request, and its future is dropped when the root cancels.
pub trait Handler<S: Service>: Clone + Send + Sync + 'static {
    fn handle(self, request: S::Request) -> impl Future<Output = Outcome<S>> + Send + 'static;
}

/// A message from the root to one site that gets no answer, and may carry a stream.
pub trait Notice: 'static {
    const KIND: Kind;
    type Payload;

    fn encode(payload: &Self::Payload) -> Bytes;
    fn decode(bytes: &[u8]) -> Result<Self::Payload, Malformed>;
}

/// Receives `N` at a site, in the order of arrival. It must spawn any work that waits.
pub trait NoticeHandler<N: Notice>: Send + Sync + 'static {
    fn handle(&self, payload: N::Payload, stream: Option<Pipe>);
}

/// A message that a site sends to the root without being asked.
pub trait Report: 'static {
    const KIND: Kind;
    type Payload: Serialize + DeserializeOwned + Send;
}

/// Produces `R` at a site. It is polled only while the site has a path to the root.
pub trait Reporter<R: Report>: Clone + Send + Sync + 'static {
    /// Waits until the next report is due.
    fn next(self) -> impl Future<Output = R::Payload> + Send + 'static;
}

/// A question that a site asks the root, which answers it once. The site uses [`ask`](super::ask), and the root
/// `dispatch.on_query`.
pub trait Query: 'static {
    const KIND: Kind;
    type Request: Serialize + DeserializeOwned + Send + Sync;
    type Response: Serialize + DeserializeOwned + Send;
}

//! HTTP requests to a cluster's destinations, and the probe that measures the way to it.

use std::time::{SystemTime, UNIX_EPOCH};

use super::definition::{Handler, Outcome, Response, Service};
use crate::{
    message::{
        Kind,
        payload::{Answer, NoAnswer, Request},
    },
    shim::Shim,
};

pub struct SendRequest;

impl Service for SendRequest {
    const KIND: Kind = Kind::REQUEST;
    const RESPONSE_KIND: Kind = Kind::ANSWER;
    /// A long body follows in a stream, so the rest always fits in the message.
    const MAX_RESPONSE_BYTES: usize = 0;
    type Request = Request;
    type Response = Answer;
}

impl Handler<SendRequest> for Shim {
    async fn handle(self, request: Request) -> Outcome<SendRequest> {
        self.call(request).await.map(|(value, stream)| Response { value, stream })
    }
}

/// The body of its answer is the cluster's clock, in decimal Unix milliseconds.
pub struct Probe;

impl Service for Probe {
    const KIND: Kind = Kind::PROBE;
    const RESPONSE_KIND: Kind = Kind::ANSWER;
    type Request = ();
    type Response = Answer;
}

impl Handler<Probe> for Shim {
    async fn handle(self, (): ()) -> Outcome<Probe> {
        // An imported cluster's services run in the root, so the round trip worth showing is that to its API server.
        if let Some(kube) = self.kube().filter(|kube| kube.is_imported()) {
            Box::pin(kube.check()).await.map_err(NoAnswer::not_run)?;
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Ok(Answer { code: 200, headers: Vec::new(), body: now.as_millis().to_string().into() }.into())
    }
}

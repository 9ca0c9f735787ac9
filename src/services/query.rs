//! How a site asks the root a [`Query`]: a report whose stream brings the answer.

use super::definition::Query;
use crate::{
    admission::Owner,
    channel::Uplink,
    message::{Code, Reason, codec, message_id},
    pipe::read_framed,
};

/// An error with the code `NO_PATH` means that the answer was lost on the way. Any other is the root's own.
pub async fn ask<Q: Query>(uplink: &Uplink, request: &Q::Request) -> Result<Q::Response, Reason> {
    let pipe = uplink.open(Q::KIND, message_id(&Owner::QUERIES, 0), codec::encode(request)).await;
    read_framed(&pipe).await.map_err(|reason| match reason.code {
        Code::NO_PATH => reason,
        // This is how the stream ends when a hop drops the report.
        Code::CANCELLED => {
            Reason::new(Code::NO_PATH, "the root did not answer; if this goes on, check that it runs this release")
        }
        _ => Reason::new(Code::NO_PATH, format!("the root's answer was lost: {reason}")),
    })?
}

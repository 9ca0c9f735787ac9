//! Refuses at the root, once, a request that every site would refuse.

use crate::{
    fleet::{Refusal, Refused},
    limits::{MAX_NAME_BYTES, MAX_REQUEST_BODY_BYTES, MIB},
    message::payload::Request,
    shim::guard::{self, Audience, BadRequest},
};

pub fn check_request(request: &Request) -> Result<(), Refusal> {
    let Request { destination, method, uri, headers, body, .. } = request;
    if destination.is_empty() || destination.len() > MAX_NAME_BYTES || method.len() > MAX_NAME_BYTES {
        return Err(Refusal::invalid(
            "the destination or the method is empty or far too long; use such as api and GET",
        ));
    }
    if body.len() > MAX_REQUEST_BODY_BYTES {
        let limit = MAX_REQUEST_BODY_BYTES / MIB;
        let text = format!("a request's body has at most {limit} MiB; send a larger one through the gateway");
        return Err(Refused::TooLarge.because(text));
    }
    let audience = if destination == "api" { Audience::Kubernetes } else { Audience::Service };
    let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    guard::request(audience, method, uri, headers).map(drop).map_err(|error| match error {
        BadRequest::TooLarge => Refused::TooLarge.because(format!("{error}; send fewer or shorter ones")),
        error => Refusal::invalid(error),
    })
}

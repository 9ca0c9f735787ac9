//! What handlers return.

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http::{
    HeaderValue,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use serde::Serialize;

use crate::fleet::Refusal;

pub const JSON: &str = "application/json";
pub const JSON_LINES: &str = "application/x-ndjson";
pub const BINARY: &str = "application/octet-stream";

/// Unlike `axum::Json`, this ends with a newline, for those who read it in a terminal.
pub fn json(value: &impl Serialize) -> Response {
    let mut text = Vec::with_capacity(128);
    append_json(value, &mut text);
    text.push(b'\n');
    typed(JSON, text.into())
}

pub fn append_json(value: &impl Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("the API's types have only text keys");
}

pub fn typed(media_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

/// For a refusal that had no effect and will soon pass. Client-go then retries ten times, and those 20 s outlast the
/// default lease of a leader that has died.
pub fn ask_to_retry(response: &mut Response) {
    response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("2"));
}

/// Only hands the refusal to the router, which audits it, and renders it in the format that the request's path needs.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}

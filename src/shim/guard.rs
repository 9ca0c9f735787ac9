//! What of a caller's request may reach a destination.
//!
//! A URI is only ever a path below the destination. No header changes where a request goes, how it is framed, or
//! whom the API server takes it for: that travels apart from the headers. The root applies this before a request
//! leaves it, and the site again.

use std::borrow::Cow;

use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request,
    header::{ACCEPT_ENCODING, CONNECTION, COOKIE, SEC_WEBSOCKET_PROTOCOL},
    uri::PathAndQuery,
};
use percent_encoding::percent_decode;

use crate::{
    limits::{KIB, MAX_HEADERS, MAX_REQUEST_HEAD_BYTES},
    message::payload::Impersonation,
    text,
};

const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// Browsers cannot set headers on a websocket, so Kubernetes also takes a token as a subprotocol.
const TOKEN_SUBPROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// The API server, where the site's own credentials go with the request.
    Kubernetes,
    /// An exposed service, whose credentials are the caller's business.
    Service,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadRequest {
    #[error("\"{0}\" is not a method that a destination takes; use one such as GET, POST, PUT, PATCH or DELETE")]
    Method(String),
    #[error("the URI must be a path that starts with one slash, such as /api/v1/nodes")]
    NotAPath,
    #[error("the URI holds a space, a '#' or another character that needs percent-encoding, such as %20")]
    Unencoded,
    #[error("the path has {0}, which could lead outside the destination; write the path in full")]
    Escapes(&'static str),
    #[error("the header \"{0}\" has a character that HTTP does not allow; remove it")]
    Header(String),
    #[error("a request has at most {MAX_HEADERS} headers, and {} KiB with its URI", MAX_REQUEST_HEAD_BYTES / KIB)]
    TooLarge,
}

/// Builds the head of a request from its parts as they travel.
pub fn request<'a>(
    audience: Audience,
    method: &str,
    uri: &str,
    headers: impl Iterator<Item = (&'a str, &'a [u8])>,
) -> Result<Request<()>, BadRequest> {
    let mut request = Request::new(());
    let mut size = uri.len();
    for (count, (name, value)) in headers.enumerate() {
        size += name.len() + value.len();
        if count == MAX_HEADERS || size > MAX_REQUEST_HEAD_BYTES {
            return Err(BadRequest::TooLarge);
        }
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(value).ok());
        let (name, value) = header.ok_or_else(|| BadRequest::Header(text::line(name)))?;
        request.headers_mut().append(name, value);
    }
    if size > MAX_REQUEST_HEAD_BYTES {
        return Err(BadRequest::TooLarge);
    }
    *request.method_mut() = method.parse().map_err(|_| BadRequest::Method(text::line(method)))?;
    check_method(request.method())?;
    *request.uri_mut() = path(audience, uri)?.into();
    // A pod's web page needs its cookies, and the API server passes them on unread.
    let keeps_cookies = audience == Audience::Service || split_proxied(request.uri().path()).1.is_some();
    strip(audience, request.headers_mut());
    if !keeps_cookies {
        request.headers_mut().remove(COOKIE);
    }
    Ok(request)
}

/// CONNECT asks for another destination, and TRACE for an echo of the site's credentials.
fn check_method(method: &Method) -> Result<(), BadRequest> {
    let is = |name: &str| method.as_str().eq_ignore_ascii_case(name);
    if is("CONNECT") || is("TRACE") { Err(BadRequest::Method(method.to_string())) } else { Ok(()) }
}

pub fn path(audience: Audience, uri: &str) -> Result<PathAndQuery, BadRequest> {
    if !uri.starts_with('/') || uri.starts_with("//") {
        return Err(BadRequest::NotAPath);
    }
    // The parser's own limit is two bytes below ours.
    if uri.len() >= usize::from(u16::MAX) {
        return Err(BadRequest::TooLarge);
    }
    let parsed = uri.parse::<PathAndQuery>().ok().filter(|_| !uri.contains('#')).ok_or(BadRequest::Unencoded)?;
    if decoded(parsed.path()).split(|byte| b"/\\;".contains(byte)).any(|segment| segment == b"." || segment == b"..") {
        return Err(BadRequest::Escapes("a '.' or '..' segment"));
    }
    // Some readers count an empty segment and some skip it, so they would not agree on which resource is meant.
    let is_empty_segment = |pair: &[u8]| pair.iter().all(|byte| b"/\\".contains(byte));
    if audience == Audience::Kubernetes && decoded(split_proxied(parsed.path()).0).windows(2).any(is_empty_segment) {
        return Err(BadRequest::Escapes("an empty segment"));
    }
    Ok(parsed)
}

/// Twice, as a proxy in front of the destination may decode once before the destination does.
fn decoded(path: &str) -> Vec<u8> {
    percent_decode(&Cow::from(percent_decode(path.as_bytes()))).collect()
}

/// The part of a path that the API server routes on, and what follows a `proxy` subresource, which it passes on.
fn split_proxied(path: &str) -> (&str, Option<&str>) {
    let segments: Vec<_> = path.splitn(9, '/').collect();
    let own = match segments[..] {
        ["", "api", "v1", "namespaces", _, "pods" | "services", _, "proxy", _] => 8,
        ["", "api", "v1", "nodes", _, "proxy", _, ..] => 6,
        _ => return (path, None),
    };
    let (own, rest) = path.split_at(segments[..own].iter().map(|segment| segment.len() + 1).sum());
    (own, Some(rest))
}

/// Has the API server answer without gzip, whose fastest level it uses, and whose output nothing can shrink further.
/// Every caller takes that, unless it gives `identity` or `*` a weight. What is for a pod or a node stays as it is.
pub fn prefer_identity(request: &mut Request<()>) {
    let weighs_identity = |item: &str| {
        item.split_once(';')
            .is_some_and(|(name, _)| ["identity", "*"].iter().any(|it| name.trim().eq_ignore_ascii_case(it)))
    };
    if split_proxied(request.uri().path()).1.is_none()
        && !items(request.headers(), ACCEPT_ENCODING).any(weighs_identity)
    {
        request.headers_mut().remove(ACCEPT_ENCODING);
    }
}

/// The headers that are for the far end, not for this connection.
pub fn end_to_end(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    headers.iter().filter(|(name, _)| !is_hop_by_hop(name, headers))
}

/// The items of a header that is a list, however many lines it came in.
pub fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    headers.get_all(name).into_iter().flat_map(|value| value.to_str().unwrap_or_default().split(',')).map(str::trim)
}

fn is_hop_by_hop(name: &HeaderName, headers: &HeaderMap) -> bool {
    HOP_BY_HOP.contains(&name.as_str()) || items(headers, CONNECTION).any(|item| name == item)
}

/// Removes the headers that a caller may not set.
fn strip(audience: Audience, headers: &mut HeaderMap) {
    let is_identity = |name: &str| {
        ["authorization", "forwarded", "x-real-ip"].contains(&name)
            || ["x-remote-", "x-forwarded-"].iter().any(|prefix| name.starts_with(prefix))
    };
    let is_refused = |name: &&HeaderName| {
        is_hop_by_hop(name, headers)
            || ["host", "content-length", "expect"].contains(&name.as_str())
            || Impersonation::is_header(name.as_str())
            || (audience == Audience::Kubernetes && is_identity(name.as_str()))
    };
    for name in headers.keys().filter(is_refused).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    if audience == Audience::Kubernetes && headers.contains_key(SEC_WEBSOCKET_PROTOCOL) {
        let kept = items(headers, SEC_WEBSOCKET_PROTOCOL).filter(|item| !item.starts_with(TOKEN_SUBPROTOCOL));
        match HeaderValue::try_from(kept.collect::<Vec<_>>().join(", ")) {
            Ok(kept) if !kept.is_empty() => headers.insert(SEC_WEBSOCKET_PROTOCOL, kept),
            _ => headers.remove(SEC_WEBSOCKET_PROTOCOL),
        };
    }
}

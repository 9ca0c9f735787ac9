//! The mirror's HTTP side: `GET` and `HEAD` of manifests and blobs, with errors in the form of the OCI distribution API.

use std::{convert::Infallible, ops::Range, sync::Arc, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::{
    HeaderValue, Method, Response, StatusCode,
    header::{ACCEPT_RANGES, ALLOW, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, RANGE, RETRY_AFTER},
    request::Parts,
    response::Builder,
};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};

use super::{BlobName, Mirror, blobs::FIRST_PATIENCE, retry::through_outages};
use crate::{
    identity::now,
    limits::KIB,
    message::{Code, Reason},
    net,
    oci::{DIGEST_HEADER, ImageRef, Reference},
};

/// Further ones wait to be accepted.
pub const MAX_CONNECTIONS: usize = 256;
const MAX_BUFFER_BYTES: usize = 64 * KIB;
/// Also how long a connection may be idle.
const HEAD_DEADLINE: Duration = Duration::from_secs(30);
/// How long a response waits for its first piece, so that it can still be an error. containerd waits 30 s for a head.
const FIRST_PIECE_DEADLINE: Duration = Duration::from_secs(20);

pub async fn serve(listener: TcpListener, mirror: Mirror) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let socket = net::accept(&listener).await;
        let _ = socket.set_nodelay(true);
        // A node that vanishes, or never reads, must not keep its slot.
        let _ = socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(Duration::from_secs(300)));
        let mirror = mirror.clone();
        let service = service_fn(move |request: http::Request<_>| {
            let (mirror, head) = (mirror.clone(), request.into_parts().0);
            async move { Ok::<_, Infallible>(respond(&mirror, &head).await) }
        });
        tokio::spawn(async move {
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(HEAD_DEADLINE).max_buf_size(MAX_BUFFER_BYTES);
            let _ = server.serve_connection(TokioIo::new(socket), service).await;
            drop(slot);
        });
    }
}

struct Refusal {
    status: StatusCode,
    /// One of the specification's, or where that has none, of the reference registry's.
    code: &'static str,
    message: String,
}

impl Refusal {
    fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, code, message: message.to_string() }
    }

    /// `unknown` is the code for something that does not exist.
    fn of(reason: Reason, unknown: &'static str) -> Self {
        let (status, code) = match reason.code {
            Code::NOT_FOUND => (StatusCode::NOT_FOUND, unknown),
            Code::PROTOCOL => (StatusCode::BAD_REQUEST, "NAME_INVALID"),
            Code::FORBIDDEN => (StatusCode::FORBIDDEN, "DENIED"),
            // Not 401, after which a client would look for credentials of its own.
            Code::UNAUTHORIZED => (StatusCode::FORBIDDEN, "UNAUTHORIZED"),
            Code::CORRUPT => (StatusCode::BAD_GATEWAY, "DIGEST_INVALID"),
            Code::UNSUPPORTED | Code::TOO_LARGE => (StatusCode::BAD_GATEWAY, "MANIFEST_INVALID"),
            Code::OVERLOADED => (StatusCode::TOO_MANY_REQUESTS, "TOOMANYREQUESTS"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE"),
        };
        Self::new(status, code, reason)
    }
}

async fn respond(mirror: &Mirror, head: &Parts) -> Response<Body> {
    let (builder, body) = route(mirror, head).await.unwrap_or_else(|Refusal { status, code, message }| {
        // containerd shows only the status of a refused HEAD, so the cause must be found here.
        if mirror.0.refusal_log.lock().allows(now()) {
            let path = crate::text::line(head.uri.path());
            tracing::info!(%path, %status, cause = %message, "the mirror refused a pull");
        }
        let builder = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
        let builder = match status {
            StatusCode::METHOD_NOT_ALLOWED => builder.header(ALLOW, "GET, HEAD"),
            StatusCode::TOO_MANY_REQUESTS => builder.header(RETRY_AFTER, 10),
            _ => builder,
        };
        (builder, json!({"errors": [{"code": code, "message": message}]}).to_string().into())
    });
    let builder = builder.header("docker-distribution-api-version", "registry/2.0");
    builder.header("x-content-type-options", "nosniff").body(body).expect("every header has been checked")
}

async fn route(mirror: &Mirror, head: &Parts) -> Result<(Builder, Body), Refusal> {
    if ![Method::GET, Method::HEAD].contains(&head.method) {
        let text = "this mirror only serves pulls; push to the registry itself";
        return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "UNSUPPORTED", text));
    }
    if matches!(head.uri.path(), "/v2" | "/v2/") {
        return Ok((Response::builder().header(CONTENT_TYPE, "application/json"), "{}".into()));
    }
    let path = Vec::from_iter(head.uri.path().strip_prefix("/v2/").unwrap_or_default().rsplitn(3, '/'));
    let &[last, kind @ ("manifests" | "blobs"), name] = &path[..] else {
        let text = "this mirror serves only /v2/NAME/manifests/REFERENCE and /v2/NAME/blobs/DIGEST";
        return Err(Refusal::new(StatusCode::NOT_FOUND, "UNSUPPORTED", text));
    };
    let last = percent_encoding::percent_decode_str(last).decode_utf8_lossy();
    let invalid = |code| move |text: String| Refusal::new(StatusCode::BAD_REQUEST, code, text);
    let reference = match kind {
        "blobs" => Reference::Digest(last.parse().map_err(invalid("DIGEST_INVALID"))?),
        _ => last.parse().map_err(invalid("MANIFEST_INVALID"))?,
    };
    let mut query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let registry = query.find(|(key, _)| key == "ns").map(|(_, registry)| registry);
    let repository = through_outages(FIRST_PATIENCE, || mirror.repository(registry.as_deref(), name)).await;
    let repository = repository.map_err(|reason| Refusal::of(reason, "NAME_UNKNOWN"))?;
    match reference {
        Reference::Digest(digest) if kind == "blobs" => blob(mirror, head, (repository, digest)).await,
        reference => manifest(mirror, ImageRef { repository, reference }).await,
    }
}

async fn manifest(mirror: &Mirror, image: ImageRef) -> Result<(Builder, Body), Refusal> {
    let found = through_outages(FIRST_PATIENCE, || mirror.manifest(&image)).await;
    let found = found.map_err(|reason| Refusal::of(reason, "MANIFEST_UNKNOWN"))?;
    let media_type = HeaderValue::try_from(found.location.media_type).unwrap_or(HeaderValue::from_static("text/plain"));
    let builder = Response::builder().header(CONTENT_TYPE, media_type).header(CONTENT_LENGTH, found.bytes.len());
    Ok((builder.header(DIGEST_HEADER, found.location.digest.to_string()), found.bytes.into()))
}

async fn blob(mirror: &Mirror, head: &Parts, name: BlobName) -> Result<(Builder, Body), Refusal> {
    let refusal = |reason| Refusal::of(reason, "BLOB_UNKNOWN");
    let size = through_outages(FIRST_PATIENCE, || mirror.blob_size(&name)).await.map_err(refusal)?;
    let builder = Response::builder().header(CONTENT_TYPE, "application/octet-stream").header(ACCEPT_RANGES, "bytes");
    let builder = builder.header(DIGEST_HEADER, name.1.to_string());
    let (builder, range) = match head.headers.get(RANGE).and_then(|range| byte_range(range.to_str().ok()?, size)) {
        None => (builder, 0..size),
        Some(range) if range.is_empty() => {
            let text = format!("the blob has {size} bytes");
            return Err(Refusal::new(StatusCode::RANGE_NOT_SATISFIABLE, "RANGE_INVALID", text));
        }
        Some(range) => {
            let shown = format!("bytes {}-{}/{size}", range.start, range.end - 1);
            (builder.status(StatusCode::PARTIAL_CONTENT).header(CONTENT_RANGE, shown), range)
        }
    };
    let builder = builder.header(CONTENT_LENGTH, range.end - range.start);
    if head.method == Method::HEAD {
        return Ok((builder, Body::empty()));
    }
    if range.end == size {
        tokio::spawn(mirror.clone().finish_blob(name.clone(), size));
    }
    let mut pieces = mirror.read_blob(name.clone(), size, range.start).fuse().boxed();
    let first = timeout(FIRST_PIECE_DEADLINE, pieces.try_next()).await.unwrap_or(Ok(None)).map_err(refusal)?;
    let pieces = stream::iter(first.map(Ok)).chain(pieces).inspect_err(move |reason| {
        tracing::warn!(repository = %name.0, blob = %name.1, %reason, "the mirror broke a blob off");
    });
    // Ends with the range, so that no later piece is waited for.
    let body = stream::try_unfold((pieces, range.end - range.start), |(mut pieces, left)| async move {
        let piece: Option<Bytes> = if left == 0 { None } else { pieces.try_next().await? };
        let piece = piece.map(|piece| piece.slice(..left.min(piece.len() as u64) as usize));
        Ok::<_, Reason>(
            piece.map(|piece| (left - piece.len() as u64, piece)).map(|(left, piece)| (piece, (pieces, left))),
        )
    });
    Ok((builder, Body::from_stream(body)))
}

/// `None` for a header that is not one range of bytes, which HTTP lets a server ignore. Empty if it is past the end.
fn byte_range(header: &str, size: u64) -> Option<Range<u64>> {
    match header.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", last) => Some(size.saturating_sub(last.parse().ok()?)..size),
        (first, "") => Some(first.parse().ok()?..size),
        (first, last) => {
            let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last).then_some(first..last.saturating_add(1).min(size))
        }
    }
}

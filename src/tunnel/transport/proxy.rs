//! Asks a forward proxy for a tunnel, with HTTP's CONNECT. The proxy resolves the target's name.

use std::time::Duration;

use http::StatusCode;
use tokio::io::AsyncWriteExt;

use super::{
    Io,
    head::{self, HeadError},
    within,
};
use crate::{
    message::{Code, Reason, VERSION},
    net::{Address, proxy::Proxy},
};

/// It covers the proxy's own lookup and connection.
const DEADLINE: Duration = Duration::from_secs(20);

pub async fn tunnel(io: &mut Box<dyn Io>, proxy: &Proxy, target: &Address) -> Result<(), Reason> {
    let exchange = async {
        let authorization = proxy.authorization().map(|value| format!("Proxy-Authorization: {value}\r\n"));
        let request = format!(
            "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nUser-Agent: clustercontroller/{VERSION}\r\n{}\r\n",
            authorization.unwrap_or_default()
        );
        io.write_all(request.as_bytes()).await.map_err(HeadError::Broken)?;
        io.flush().await.map_err(HeadError::Broken)?;
        head::read(io, status).await
    };
    let judged = async {
        match exchange.await {
            // Our side speaks first in the tunnel, so whatever follows the head is the proxy's own, and is dropped.
            Ok((status, _)) if status.is_success() => Ok(()),
            Ok((status, _)) => Err(explain(status, proxy, target)),
            Err(error) => Err(format!("the proxy {proxy} {error}; check that HTTPS_PROXY names an HTTP proxy")),
        }
    };
    within(DEADLINE, Code::PROXY, judged, |late| {
        format!("the proxy {proxy} did not connect to {target} in {late}; {}", reach_remedy(target))
    })
    .await
}

fn status(bytes: &[u8]) -> Result<Option<(StatusCode, usize)>, HeadError> {
    let mut headers = [httparse::EMPTY_HEADER; head::MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(length) = response.parse(bytes).map_err(|_| HeadError::NotHttp)? else {
        return Ok(None);
    };
    let status = response.code.and_then(|code| StatusCode::from_u16(code).ok()).ok_or(HeadError::NotHttp)?;
    Ok(Some((status, length)))
}

fn reach_remedy(target: &Address) -> String {
    format!("check that the parent is up and the proxy can reach it, or add {} to NO_PROXY", target.host())
}

/// Nothing that the proxy wrote is repeated, since an error page may echo the request and its password.
fn explain(status: StatusCode, proxy: &Proxy, target: &Address) -> String {
    let remedy = match status.as_u16() {
        // tinyproxy answers a wrong password with 401.
        401 | 407 if proxy.authorization().is_some() => {
            "it refused the user and password in HTTPS_PROXY; check them, and that it takes Basic authentication".into()
        }
        401 | 407 => "it wants a password; set HTTPS_PROXY to http://USER:PASSWORD@HOST:PORT".into(),
        403 | 405 => format!(
            "have it allow CONNECT to that host and port (many allow only 443), or add {} to NO_PROXY",
            target.host()
        ),
        _ => reach_remedy(target),
    };
    format!("the proxy {proxy} answered {status} when asked for {target}: {remedy}")
}

//! Ends the wait for a root that has stopped answering, before its reply or in the middle of it.
//!
//! Silence alone proves nothing, as the root may itself be waiting for a site. So when the command's timeout is nearly
//! over, a TLS handshake on a second connection tells a root that is busy from one that is frozen or out of reach.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{CUT, Client};
use crate::{api::types::Span, net::Address};

/// For a command with no timeout of its own.
pub const USUAL_TIMEOUT: Duration = Duration::from_secs(30);
/// However short a command's timeout, a root gets this long to complete a handshake.
pub const HANDSHAKE_GRACE: Duration = Duration::from_secs(5);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long past the timeout a live root may stay silent. The root itself waits an extra minute for an action.
const BUSY_GRACE: Duration = Duration::from_secs(90);

/// Watches one call. Every reply carries it as an extension.
#[derive(Clone)]
pub struct Watchdog {
    client: Client,
    server: Address,
    check_deadline: Duration,
    /// Notified by each write, so that a long upload is not taken for silence.
    written: Arc<Notify>,
}

impl Watchdog {
    pub fn new(client: Client, server: Address, connect_time: Duration, written: Arc<Notify>) -> Self {
        Self { client, server, check_deadline: HANDSHAKE_GRACE.max(3 * connect_time), written }
    }

    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> anyhow::Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return Ok(done),
                () = self.written.notified() => {}
                error = self.expired() => return Err(error),
            }
        }
    }

    async fn expired(&self) -> anyhow::Error {
        let (Self { client, server, check_deadline, .. }, start) = (self, Instant::now());
        sleep(client.timeout.saturating_sub(*check_deadline).max(CHECK_INTERVAL)).await;
        let longest = client.timeout + BUSY_GRACE;
        while start.elapsed() < longest {
            if timeout(*check_deadline, self.answers()).await.is_err() {
                return anyhow!("the root at {server} has stopped answering; check its process and the network");
            }
            sleep(CHECK_INTERVAL).await;
        }
        anyhow!("the root at {server} is running, but has sent nothing for {}; see its log", Span(longest))
    }

    /// Only a handshake that hangs counts as a dead root. A quick failure may be a passing fault of DNS or a proxy.
    async fn answers(&self) {
        while Box::pin(self.client.handshake(&self.server)).await.is_err() {
            sleep(CHECK_INTERVAL).await;
        }
    }
}

/// The body of a reply, read under its call's watchdog.
pub struct Body {
    incoming: Incoming,
    watchdog: Watchdog,
}

impl Body {
    pub fn of(response: Response<Incoming>) -> Self {
        let (mut head, incoming) = response.into_parts();
        Self { incoming, watchdog: head.extensions.remove().expect("the client adds one to every reply") }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> anyhow::Result<Option<Bytes>> {
        let frame = self.watchdog.guard(self.incoming.frame()).await.context("the reply is incomplete")?;
        Ok(frame.transpose().context(CUT)?.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

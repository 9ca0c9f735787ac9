//! The one link to the root that carries all of a `forward`'s connections. It is dialled whenever one needs it.

use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::{Request, header};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::roots::Roots;
use crate::{
    api::gateway::forward_link::{HEARTBEAT, PROTOCOL},
    channel::{ClusterMessage, LinkId},
    message::{ClusterName, Code, Kind, Reason, Route},
    pipe::{Pipe, read_reply},
    text,
    tunnel::{self, Connection, Event, Link, Side},
};

/// Shared, so that connections which arrive during a dial wait for that one and not each for its own.
type Dial = Shared<BoxFuture<'static, Result<Arc<Dialled>, String>>>;

struct Dialled {
    link: Link,
    /// The root sends no messages, and each stream learns for itself that the link has ended. So only a stop reads it.
    events: tokio::sync::Mutex<UnboundedReceiver<(LinkId, Event)>>,
}

pub struct Uplink {
    roots: Arc<Roots>,
    route: String,
    cluster: ClusterName,
    latest: Mutex<Option<Dial>>,
}

impl Uplink {
    pub fn new(roots: Arc<Roots>, route: String, cluster: ClusterName) -> Self {
        Self { roots, route, cluster, latest: Mutex::default() }
    }

    fn link(&self) -> Dial {
        let mut latest = self.latest.lock();
        latest.take_if(|dial| dial.peek().is_some_and(|dialled| !dialled.as_ref().is_ok_and(|it| it.link.is_open())));
        let again = || {
            let dialling = dial(self.roots.clone(), self.route.clone());
            dialling.map(|dialled| dialled.map_err(|error| text::causes(error.as_ref()))).boxed().shared()
        };
        latest.get_or_insert_with(again).clone()
    }

    /// One connection, which may be written to at once. [`connected`] must come before any read.
    pub async fn open(&self) -> Result<Pipe, String> {
        let (dialled, (near, far)) = (self.link().await?, Pipe::pair());
        let mut opening = ClusterMessage::raw(Kind::STREAM, 0, Route::Notice(self.cluster.clone()), Bytes::new());
        opening.stream = Some(far);
        // A refusal arrives on the pipe.
        let _ = dialled.link.send(opening);
        Ok(near)
    }

    /// Says goodbye, so that the audit trail can tell a stop from a loss. It takes a second at most.
    pub async fn close(&self) {
        let latest = self.latest.lock().take();
        let Some(Ok(dialled)) = latest.as_ref().and_then(Shared::peek) else { return };
        dialled.link.close(Reason::new(Code::SHUTDOWN, "forward was stopped"));
        let mut events = dialled.events.lock().await;
        while events.recv().await.is_some() {}
    }
}

/// Waits until the site has reached the target.
pub async fn connected(pipe: &Pipe) -> Result<(), Reason> {
    read_reply(pipe).await?.map(drop).map_err(|declined| Reason::new(Code::DESTINATION, declined.text))
}

async fn dial(roots: Arc<Roots>, route: String) -> anyhow::Result<Arc<Dialled>> {
    let request = Request::get(route).header(header::CONNECTION, "Upgrade").header(header::UPGRADE, PROTOCOL);
    let response = roots.call(request.body(Bytes::new())?).await?;
    let upgraded = hyper::upgrade::on(response).await.context("the root did not upgrade the connection")?;
    let connection = Connection::over(Box::new(TokioIo::new(upgraded)), Side::Child, HEARTBEAT);
    let (sender, events) = mpsc::unbounded_channel();
    let link = Link::start(LinkId(0), connection, sender, tunnel::Metrics::default());
    Ok(Arc::new(Dialled { link, events: events.into() }))
}

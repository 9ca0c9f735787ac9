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
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::roots::Roots;
use crate::{
    api::gateway::forward_link::{HEARTBEAT, PROTOCOL},
    channel::{ClusterMessage, LinkId},
    message::{ClusterName, Code, Kind, Reason, Route},
    pipe::{Pipe, read_reply},
    text,
    tunnel::{Budgets, Connection, Event, Links, Metrics, Side},
};

/// Shared, so that connections which arrive during a dial wait for that one and not each for its own.
type Dial = Shared<BoxFuture<'static, Result<UnboundedSender<Command>, String>>>;

/// For the task that drives the link.
enum Command {
    Send(ClusterMessage),
    Close,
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
        latest.take_if(|dial| dial.peek().is_some_and(|dialled| !dialled.as_ref().is_ok_and(|link| !link.is_closed())));
        let again = || {
            let dialling = dial(self.roots.clone(), self.route.clone());
            dialling.map(|dialled| dialled.map_err(|error| text::causes(error.as_ref()))).boxed().shared()
        };
        latest.get_or_insert_with(again).clone()
    }

    /// One connection, which may be written to at once. [`connected`] must come before any read.
    pub async fn open(&self) -> Result<Pipe, String> {
        let (link, (near, far)) = (self.link().await?, Pipe::pair());
        let mut opening = ClusterMessage::raw(Kind::STREAM, 0, Route::Notice(self.cluster.clone()), Bytes::new());
        opening.stream = Some(far);
        // A refusal arrives on the pipe.
        let _ = link.send(Command::Send(opening));
        Ok(near)
    }

    /// Closes the link cleanly, so that the audit trail can tell a stop from a loss. It takes a second at most.
    pub async fn close(&self) {
        let latest = self.latest.lock().take();
        let Some(Ok(link)) = latest.as_ref().and_then(Shared::peek) else { return };
        let _ = link.send(Command::Close);
        link.closed().await;
    }
}

/// Waits until the site has reached the target.
pub async fn connected(pipe: &Pipe) -> Result<(), Reason> {
    read_reply(pipe).await?.map(drop).map_err(|declined| Reason::new(Code::DESTINATION, declined.text))
}

async fn dial(roots: Arc<Roots>, route: String) -> anyhow::Result<UnboundedSender<Command>> {
    let request = Request::get(route).header(header::CONNECTION, "Upgrade").header(header::UPGRADE, PROTOCOL);
    let response = roots.call(request.body(Bytes::new())?).await?;
    let upgraded = hyper::upgrade::on(response).await.context("the root did not upgrade the connection")?;
    let connection = Connection::over(Box::new(TokioIo::new(upgraded)), Side::Child, HEARTBEAT);
    let (link, commands) = mpsc::unbounded_channel();
    tokio::spawn(drive(connection, commands));
    Ok(link)
}

async fn drive(connection: Connection, mut commands: UnboundedReceiver<Command>) {
    let mut links = Links::new(Metrics::default(), &Budgets::default());
    links.insert(LinkId(0), connection);
    loop {
        tokio::select! {
            biased;
            command = commands.recv() => match command {
                Some(Command::Send(opening)) => drop(links.send(LinkId(0), opening)),
                Some(Command::Close) | None => break,
            },
            // The root sends no messages, and each stream learns from its pipe why the link has ended.
            (_, event) = links.next_event() => if matches!(event, Event::Closed(..)) { return },
        }
    }
    links.shutdown(Reason::new(Code::SHUTDOWN, "forward was stopped")).await;
}

//! Takes a plain OTE-Stack child. The root judges it, and its link is carried there as a stream.

use std::{net::SocketAddr, time::Duration};

use tokio::sync::{Semaphore, mpsc, oneshot};

use super::tunnel_server::Arrival;
use crate::{
    message::{Code, Reason},
    ote::{Call, Pulse, trunk},
    pipe::{Hold, Pipe},
};

/// Shorter than the handshake's deadline, so that the caller hears why.
const RESPONSE_DEADLINE: Duration = Duration::from_secs(15);
/// Anyone may open one, and together they must leave descriptors for members.
const MAX_CHILDREN: usize = 4096;
static CHILDREN: Semaphore = Semaphore::const_new(MAX_CHILDREN);

/// Returns once the child is linked or refused. `turn` bounds the calls that wait for the link up.
pub(super) async fn receive(
    call: Call,
    from: SocketAddr,
    router: mpsc::Sender<Arrival>,
    turn: impl Future<Output = Option<Hold>>,
    heartbeat: Duration,
) -> Result<(), Reason> {
    let hello = match call.hello() {
        Ok(hello) => hello,
        Err(reason) => return Err(call.refuse(reason).await),
    };
    let Ok(place) = CHILDREN.try_acquire() else {
        let text = format!("this parent has its limit of {MAX_CHILDREN} plain children; enrol some, or use a relay");
        return Err(call.refuse(Reason::new(Code::OVERLOADED, text)).await);
    };
    let child = hello.name.clone();
    let asking = async {
        let (response, response_receiver) = oneshot::channel::<Result<Pipe, Reason>>();
        router.send(Arrival::Plain { hello, hold: turn.await?, response }).await.ok()?;
        response_receiver.await.ok()
    };
    let response = tokio::time::timeout(RESPONSE_DEADLINE, asking).await.ok().flatten();
    let silent = || Err(Reason::new(Code::NO_PATH, format!("the root gave no reply about {child}; try again")));
    let pipe = match response.unwrap_or_else(silent) {
        Ok(pipe) => pipe,
        Err(reason) => return Err(call.refuse(reason).await),
    };
    let link = call.accept(Pulse::of(heartbeat)).await?;
    tracing::info!(%child, %from, "a plain child connected");
    tokio::spawn(async move {
        let reason = link.splice(trunk::start(pipe)).await;
        drop(place);
        tracing::warn!(%child, code = reason.code.label(), %reason, "lost a plain child");
    });
    Ok(())
}

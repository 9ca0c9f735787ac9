//! Takes a plain OTE-Stack child. The root judges it, and its link is carried there as a stream.

use std::{net::SocketAddr, time::Duration};

use tokio::sync::{mpsc, oneshot};

use super::gate::Arrival;
use crate::{
    message::{Code, Hold, Reason, pipe::Pipe},
    ote::{Call, Pulse, trunk},
};

/// Shorter than the handshake's deadline, so that the caller hears why.
const VERDICT_DEADLINE: Duration = Duration::from_secs(15);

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
    let child = hello.name.clone();
    let asking = async {
        let (verdict, verdict_receiver) = oneshot::channel::<Result<Pipe, Reason>>();
        router.send(Arrival::Plain { hello, hold: turn.await?, verdict }).await.ok()?;
        verdict_receiver.await.ok()
    };
    let verdict = tokio::time::timeout(VERDICT_DEADLINE, asking).await.ok().flatten();
    let silent = || Err(Reason::new(Code::NO_PATH, format!("the root gave no reply about {child}; try again")));
    let pipe = match verdict.unwrap_or_else(silent) {
        Ok(pipe) => pipe,
        Err(reason) => return Err(call.refuse(reason).await),
    };
    let link = call.accept(Pulse::of(heartbeat)).await?;
    tracing::info!(%child, %from, "a plain child connected");
    tokio::spawn(async move {
        let reason = link.splice(trunk::start(pipe)).await;
        tracing::warn!(%child, code = reason.code.label(), %reason, "lost a plain child");
    });
    Ok(())
}

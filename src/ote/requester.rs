//! Sends requests over a plain link, and pairs each cluster with its answer.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{
    link::{Outbox, ended},
    selector, translate,
    wire::{Command, Head, Message},
};
use crate::{
    identity::random,
    message::{
        ClusterName, Reason,
        payload::{Answer, NoAnswer},
    },
};

/// A plain link has no way to cancel, so dropping this only stops the wait.
pub type Answering = BoxFuture<'static, Result<Answer, NoAnswer>>;
/// By the request's id and the cluster.
type Waiters = HashMap<(String, ClusterName), oneshot::Sender<Result<Answer, NoAnswer>>>;

#[derive(Clone)]
pub struct Requester {
    pub outbox: Outbox,
    /// `None` once the link has ended.
    waiters: Arc<Mutex<Option<Waiters>>>,
}

struct WaiterGuard(Requester, (String, ClusterName));

impl Drop for WaiterGuard {
    fn drop(&mut self) {
        self.0.waiters.lock().as_mut().map(|waiters| waiters.remove(&self.1));
    }
}

impl Requester {
    pub fn new(outbox: Outbox) -> Self {
        Self { outbox, waiters: Arc::new(Mutex::new(Some(Waiters::new()))) }
    }

    /// Sends one message for all of `names`, of which there must be some, and gives their answers in the same order.
    pub fn send(&self, task: Bytes, names: &BTreeSet<ClusterName>) -> Result<Vec<Answering>, Reason> {
        let (id, selector) = (format!("{:016x}", u64::from_le_bytes(random())), selector::anchored(names));
        let expect = |name: &ClusterName| {
            let ((sender, receiver), guard) =
                (oneshot::channel(), WaiterGuard(self.clone(), (id.clone(), name.clone())));
            self.waiters.lock().as_mut()?.insert(guard.1.clone(), sender);
            let answer = async move {
                let _guard = guard;
                receiver.await.unwrap_or_else(|_| Err(NoAnswer::maybe_run(ended())))
            };
            Some(answer.boxed())
        };
        let answers = names.iter().map(expect).collect::<Option<_>>().ok_or_else(ended)?;
        let head = Head { id, selector, parent: "root".into(), ..Head::of(Command::ControlReq) };
        self.outbox.try_send(Message { head, body: task }).map(|()| answers)
    }

    /// Takes a `ControlResp` from `cluster`. An error ends the link.
    pub fn handle_response(&self, message: Message, cluster: Option<ClusterName>) -> Result<(), Reason> {
        let (result, key) = (translate::answer(&message)?, cluster.map(|cluster| (message.head.id, cluster)));
        if let Some(waiter) = key.and_then(|key| self.waiters.lock().as_mut()?.remove(&key)) {
            let _ = waiter.send(result);
        }
        Ok(())
    }

    /// Fails every request that waits, and refuses new ones.
    pub fn close(&self, why: &NoAnswer) {
        let waiters = self.waiters.lock().take().unwrap_or_default();
        waiters.into_values().for_each(|waiter| drop(waiter.send(Err(why.clone()))));
    }
}

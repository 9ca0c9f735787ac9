//! The real relay, with a thief between its two halves.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::*;
use crate::{cluster::ClusterCore, edge::EdgeCore, identity::now, testing::swarm::site_parts};

type Act = Box<dyn FnOnce(&mut EdgeCore<Member>, &mut ClusterCore<Member>) + Send>;
type Filter = fn(&ClusterMessage) -> bool;

pub struct Relay {
    pub address: Address,
    /// What the relay shows its children of the root's word. It may differ from what the relay knows.
    pub shown: Trust,
    acts: mpsc::UnboundedSender<Act>,
    caught: mpsc::UnboundedReceiver<ClusterMessage>,
    thief: Thief,
    _running: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct Thief {
    catches: Arc<Mutex<Filter>>,
    caught: mpsc::UnboundedSender<ClusterMessage>,
    /// Every byte that was passed on: payloads, streams, and the reasons of resets.
    seen: Arc<Mutex<Vec<u8>>>,
}

impl Thief {
    /// Gives the message to the test, or returns it to be passed on.
    fn look(&self, mut message: ClusterMessage) -> Option<ClusterMessage> {
        if (self.catches.lock())(&message) {
            message.hold = None;
            self.caught.send(message).unwrap();
            return None;
        }
        self.seen.lock().extend([&message.encode_head()[..], &message.payload].concat());
        message.stream = message.stream.map(|incoming| {
            let ((near, far), seen) = (Pipe::pair(), self.seen.clone());
            tokio::spawn(async move { tokio::join!(tap(&incoming, &near, &seen), tap(&near, &incoming, &seen)) });
            far
        });
        Some(message)
    }
}

async fn tap(from: &Pipe, to: &Pipe, seen: &Mutex<Vec<u8>>) {
    let mut bytes = Vec::new();
    let reason = loop {
        match from.recv().await {
            Ok(Some(chunk)) => {
                // A marker may lie across two chunks.
                bytes = [&bytes[bytes.len().saturating_sub(64)..], &chunk].concat();
                seen.lock().extend(&bytes);
                to.push(chunk);
            }
            Ok(None) => {
                to.finish();
                break from.abandoned().await;
            }
            Err(reason) => break reason,
        }
    };
    seen.lock().extend(reason.to_string().bytes());
    to.abort(reason);
}

impl Relay {
    /// With `is_frozen`, it passes on no trust bundle or time by itself.
    pub async fn start(root: &RealRoot, is_frozen: bool) -> Self {
        let ((listener, address), store) = (listen().await, SiteStore::temporary());
        let mut edge =
            Edge::open(edge_config("relay", &root.address, &root.token().await), store.clone()).await.unwrap();
        let member = edge.enrol().await;
        let shown = if is_frozen { Trust::new(member.trust().authorities()) } else { member.trust().clone() };
        let below = Member::new(member.name().clone(), member.key().clone(), member.certificate(), shown.clone());
        let server = TunnelServer::start(listener, below.clone(), HEARTBEAT, Default::default());
        let exposed = Default::default();
        let shim = Shim::new(shim::Config { name: name("relay"), kube: None, exposed, max_answer: 1 << 20 });
        let (services, config) = site_parts(&edge, shim, store);
        let mut edge = edge::Driver::new(edge, member, services, &config.budgets, Default::default());
        let mut cluster = cluster::Driver::new(Some(&server), below, config);

        let ((acts, mut to_do), (sender, caught)) = (mpsc::unbounded_channel::<Act>(), mpsc::unbounded_channel());
        let thief = Thief { catches: Arc::new(Mutex::new(|_| false)), caught: sender, seen: Arc::default() };
        let inside = thief.clone();
        let run = async move {
            let _server = server;
            loop {
                edge.flush();
                cluster.flush();
                if let Some(down) = edge.core.poll_down() {
                    let down = match down {
                        Down::Message(link, message) => inside.look(message).map(|it| Down::Message(link, it)),
                        other => Some(other),
                    };
                    down.into_iter().for_each(|down| cluster.core.handle_down(down, now()));
                } else if let Some(Up(link, message)) = cluster.core.poll_up() {
                    inside.look(message).into_iter().for_each(|message| edge.core.handle_up(link, message, now()));
                } else {
                    tokio::select! {
                        () = edge.step() => {}
                        () = cluster.step() => {}
                        Some(act) = to_do.recv() => act(&mut edge.core, &mut cluster.core),
                    }
                }
            }
        };
        let relay = Self { address, shown, acts, caught, thief, _running: AbortOnDropHandle::new(tokio::spawn(run)) };
        root.await_online("relay", true).await;
        relay
    }

    /// From now on these messages, up or down, go no further unless the test sends them on.
    pub fn catch(&self, filter: Filter) {
        *self.thief.catches.lock() = filter;
    }

    pub async fn next_caught(&mut self) -> ClusterMessage {
        patiently(self.caught.recv()).await.unwrap()
    }

    pub fn has_seen(&self, marker: &str) -> bool {
        self.thief.seen.lock().windows(marker.len()).any(|window| window == marker.as_bytes())
    }

    pub async fn act<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut EdgeCore<Member>, &mut ClusterCore<Member>) -> T + Send + 'static,
    ) -> T {
        let (done, result) = oneshot::channel();
        self.acts.send(Box::new(|edge, cluster| drop(done.send(act(edge, cluster))))).ok().unwrap();
        result.await.ok().unwrap()
    }

    pub async fn send_down(&self, message: ClusterMessage) {
        self.act(|edge, cluster| cluster.handle_down(Down::Message(edge.link_to_root().unwrap(), message), now()))
            .await;
    }

    pub async fn send_up(&self, message: ClusterMessage) {
        self.act(|edge, _| edge.handle_up(edge.link_to_root().unwrap(), message, now())).await;
    }

    /// Sends a request down, and returns what comes back for it. Users' messages must be caught.
    pub async fn exchange(&mut self, request: ClusterMessage) -> ClusterMessage {
        let id = request.head.id;
        self.send_down(request).await;
        let answer = self.next_caught().await;
        assert_eq!(answer.head.id, id);
        answer
    }

    /// Carries the next request down and its answer up, and returns a copy of both.
    pub async fn carry(&mut self) -> [ClusterMessage; 2] {
        let request = self.next_caught().await;
        let answer = self.exchange(request.copy()).await;
        self.send_up(answer.copy()).await;
        [request, answer]
    }
}

/// Leaves out what keeps the tree together, and the pulls of inventory.
pub fn is_users(message: &ClusterMessage) -> bool {
    message.head.owner() != Owner::FLEET && message.head.route != Route::Cancel
}

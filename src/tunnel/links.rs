//! Any number of links, driven by the task that owns them. They need no task, channel or lock of their own.

use std::{
    collections::{HashMap, VecDeque},
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::task::coop;

use super::{
    Budgets, Connection, Metrics,
    link::LinkDriver,
    mux::Mux,
    ready_queue::{MemberWaker, ReadyQueue},
};
use crate::{
    admission::Owner,
    channel::{ClusterMessage, LinkId},
    message::{Code, Reason},
};

#[derive(Debug)]
pub enum Event {
    Message(ClusterMessage),
    /// The last event of a link, with the ids of the requests that were never sent.
    Closed(Reason, Vec<u64>),
}

struct Link {
    mux: Mux,
    /// `None` from the end of the link until its `Closed` event has been taken.
    driver: Option<LinkDriver>,
    waker: Arc<MemberWaker<LinkId>>,
}

/// Nothing is read or written, heartbeats included, except in [`Links::poll_event`]. Dropping the set closes its links.
pub struct Links {
    links: HashMap<LinkId, Box<Link>>,
    ready: Arc<ReadyQueue<LinkId>>,
    /// Needs no bound of its own: each message in it holds flow-control credit of its link.
    events: VecDeque<(LinkId, Event)>,
    /// Links that are sending their `Close` frame, each with the event that waits for that.
    closing: FuturesUnordered<BoxFuture<'static, Option<(LinkId, Event)>>>,
    budgets: Budgets,
    metrics: Metrics,
}

impl Links {
    pub fn new(metrics: Metrics, budgets: &Budgets) -> Self {
        let (links, events, closing) = Default::default();
        Self { links, ready: ReadyQueue::new(), events, closing, budgets: budgets.clone(), metrics }
    }

    pub fn insert(&mut self, id: LinkId, connection: Connection) {
        self.insert_owned(id, connection, None);
    }

    /// With an `owner`, all that the peer sends counts against that one, whichever owner its messages name.
    pub fn insert_owned(&mut self, id: LinkId, connection: Connection, owner: Option<Owner>) {
        self.metrics.opened(connection.side);
        let mux = Mux::with_budgets(connection.side, &self.budgets, owner);
        let waker = MemberWaker::new(self.ready.clone(), id);
        self.links.insert(id, Box::new(Link { mux, driver: Some(LinkDriver::new(connection)), waker }));
    }

    /// Queues a message for the next [`Links::poll_event`]. See [`Mux::send`] for what a refusal does.
    pub fn send(&mut self, id: LinkId, message: ClusterMessage) -> Result<(), Reason> {
        let Some(link) = self.links.get_mut(&id) else {
            let reason = Reason::new(Code::CONNECTION_LOST, "the link has ended");
            message.refuse(reason.clone());
            return Err(reason);
        };
        link.waker.enqueue();
        link.mux.send(message)
    }

    /// Drops this site's answer to a request that was cancelled, if it is still queued.
    pub fn withdraw(&mut self, id: LinkId, request: u64) {
        if let Some(link) = self.links.get_mut(&id)
            && link.mux.withdraw(request)
        {
            link.waker.enqueue();
        }
    }

    /// Ends a link. Its `Closed` event comes once the peer has been told why.
    pub fn close(&mut self, id: LinkId, reason: Reason) {
        if let Some(link) = self.links.get_mut(&id) {
            link.waker.enqueue();
            link.mux.close(reason);
        }
    }

    /// Whether a stream is open or a message is waiting.
    pub fn is_busy(&self, id: LinkId) -> bool {
        self.links.get(&id).is_some_and(|link| link.mux.is_busy())
    }

    /// An event that has been read already. Handle these before polling again, so that the messages which they cause
    /// share one write.
    pub fn take_event(&mut self) -> Option<(LinkId, Event)> {
        let (id, event) = self.events.pop_front()?;
        if matches!(event, Event::Closed(..)) {
            self.links.remove(&id);
        }
        Some((id, event))
    }

    /// Safe to cancel.
    pub async fn next_event(&mut self) -> (LinkId, Event) {
        poll_fn(|cx| self.poll_event(cx)).await
    }

    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<(LinkId, Event)> {
        // While this task runs, a wake would only make the runtime poll it once more for nothing.
        self.ready.poller.take();
        while self.events.is_empty() {
            let polled = self.poll_ready_links(cx);
            while let Poll::Ready(Some(event)) = self.closing.poll_next_unpin(cx) {
                self.events.extend(event);
            }
            if self.events.is_empty() {
                ready!(polled);
                self.ready.poller.register(cx.waker());
                if self.ready.is_empty() {
                    break;
                }
            }
        }
        self.take_event().map_or(Poll::Pending, Poll::Ready)
    }

    /// Pending once the task has used up its turn, after which tokio polls it again.
    fn poll_ready_links(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while !self.ready.is_empty() {
            ready!(coop::poll_proceed(cx)).made_progress();
            self.ready.pop().into_iter().for_each(|id| self.poll_link(id));
        }
        Poll::Ready(())
    }

    fn poll_link(&mut self, id: LinkId) {
        let Some(Link { mux, driver: Some(driver), waker }) = self.links.get_mut(&id).map(|link| &mut **link) else {
            return;
        };
        let _span = tracing::trace_span!("link", id = id.0, side = ?mux.side()).entered();
        waker.dequeued();
        let waker = Waker::from(waker.clone());
        let mut deliver = |message| self.events.push_back((id, Event::Message(message)));
        // If tokio refused the read because the task's turn is over, the heartbeat would take that for silence.
        let step = coop::unconstrained(poll_fn(|cx| driver.poll_step(mux, cx, &mut deliver)));
        let cx = &mut Context::from_waker(&waker);
        let stepped = pin!(step).poll(cx);
        match stepped {
            Poll::Pending => {}
            // This wakes the link again, but only after the runtime has looked at the other sockets.
            Poll::Ready(Ok(())) => _ = pin!(tokio::task::yield_now()).poll(cx),
            Poll::Ready(Err(reason)) => self.end(id, reason),
        }
    }

    fn end(&mut self, id: LinkId, reason: Reason) {
        let Some(Link { mux, driver, .. }) = self.links.get_mut(&id).map(|link| &mut **link) else { return };
        let Some(driver) = driver.take() else { return };
        self.metrics.closed(mux.side(), reason.code);
        let is_closed_here = mux.closing().is_some();
        let last_batch = (is_closed_here || reason.code == Code::PROTOCOL).then(|| mux.last_batch(&reason));
        let unsent = mux.abort(&reason);
        // Whoever closed the link waits for the event to know that the peer was told. A failure is reported at once.
        let mut event = Some((id, Event::Closed(reason, unsent)));
        self.events.extend(event.take_if(|_| !is_closed_here));
        self.closing.extend(last_batch.map(|batch| driver.close(batch).map(|()| event).boxed()));
    }

    /// Closes every link, and waits until the peers have been told why, for a second at most.
    pub async fn shutdown(mut self, reason: Reason) {
        self.end_all(&reason).count().await;
    }

    fn end_all(&mut self, reason: &Reason) -> FuturesUnordered<BoxFuture<'static, Option<(LinkId, Event)>>> {
        let reasons = self.links.iter_mut().map(|(id, link)| (*id, link.mux.close(reason.clone()).clone()));
        Vec::from_iter(reasons).into_iter().for_each(|(id, reason)| self.end(id, reason));
        std::mem::take(&mut self.closing)
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        let closing = self.end_all(&Reason::new(Code::SHUTDOWN, "the link is no longer needed"));
        if let (false, Ok(runtime)) = (closing.is_empty(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(closing.count());
        }
    }
}

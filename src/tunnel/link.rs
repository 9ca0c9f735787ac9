//! Runs a multiplexer and a heartbeat over a websocket, in one task.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, Sleep},
};
use tracing::Instrument;

use super::{
    Metrics, Side,
    budget::Pool,
    frame::{FULL_BATCH_BYTES, Frame},
    handshake::Connection,
    heartbeat::Heartbeat,
    mux::Mux,
    socket::Socket,
    spare,
};
use crate::{
    channel::{ClusterMessage, LinkId},
    limits::MAX_PIECE_BYTES,
    message::{Code, Reason},
};

/// Batches each way before other tasks get their turn.
const BATCHES_PER_STEP: usize = 2;
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// A batch that takes this long to leave shows a slow link, where a long one would hold up small messages.
const SLOW_FLUSH: Duration = Duration::from_millis(20);
const GOODBYE_DEADLINE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Event {
    Message(ClusterMessage),
    /// The last event of a link, with the ids of the requests that never left.
    Closed(Reason, Vec<u64>),
}

/// The channel needs no bound of its own: each message in it holds its link's credit.
pub type Events = mpsc::UnboundedSender<(LinkId, Event)>;

/// Waits for the deadline of a core, or for ever if it has none.
pub async fn sleep_until(deadline: Option<std::time::Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

/// Dropping it closes the link.
pub struct Link {
    mux: Arc<Mutex<Mux>>,
}

impl Link {
    pub fn start(id: LinkId, connection: Connection, events: Events, metrics: Metrics) -> Self {
        Self::drawing_on(Pool::for_link(), id, connection, events, metrics)
    }

    /// A link that is no part of the tree, and so has no id or metrics. Its windows share with all that `owner` has.
    pub fn start_for(owner: &str, connection: Connection, events: Events) -> Self {
        Self::drawing_on(Pool::of(owner), LinkId(0), connection, events, Metrics::default())
    }

    fn drawing_on(pool: Arc<Pool>, id: LinkId, connection: Connection, events: Events, metrics: Metrics) -> Self {
        let Connection { socket, side, heartbeat } = connection;
        socket.pulse.lift_limit();
        let mux = Arc::new(Mutex::new(Mux::drawing_on(side, pool)));
        let heartbeat = Heartbeat::new(side, heartbeat, Instant::now().into_std());
        let driver = Driver {
            id,
            socket,
            mux: mux.clone(),
            heartbeat,
            events,
            sweep_at: None,
            flushing_since: None,
            full: FULL_BATCH_BYTES,
            started: Instant::now(),
        };
        tokio::spawn(driver.run(side, metrics).instrument(tracing::trace_span!("link", id = id.0, ?side)));
        Self { mux }
    }

    /// Says goodbye on a connection that was made only to see that it can be.
    pub async fn dismiss(mut connection: Connection, reason: Reason) {
        connection.socket.pulse.lift_limit();
        let mut goodbye = Vec::new();
        Frame::Close(reason).write(&mut goodbye);
        let _ = tokio::time::timeout(GOODBYE_DEADLINE, connection.socket.say_last(goodbye)).await;
    }

    /// Never waits. See [`Mux::send`] for what a refusal does.
    pub fn send(&self, message: ClusterMessage) -> Result<(), Reason> {
        self.mux.lock().send(message)
    }

    /// Tells the peer why, and ends the link.
    pub fn close(&self, reason: Reason) {
        self.mux.lock().close(reason);
    }

    pub fn is_open(&self) -> bool {
        self.mux.lock().closing().is_none()
    }

    /// Whether a stream is open or a message is waiting.
    pub fn is_busy(&self) -> bool {
        self.mux.lock().is_busy()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close(Reason::new(Code::SHUTDOWN, "the link is no longer needed"));
    }
}

struct Driver {
    id: LinkId,
    socket: Socket,
    mux: Arc<Mutex<Mux>>,
    heartbeat: Heartbeat,
    events: Events,
    sweep_at: Option<Instant>,
    flushing_since: Option<Instant>,
    full: usize,
    started: Instant,
}

impl Driver {
    async fn run(mut self, side: Side, metrics: Metrics) {
        metrics.opened(side);
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        let reason = loop {
            match poll_fn(|cx| self.poll_step(cx, timer.as_mut())).await {
                // Unlike a wake, this lets the runtime look at the other sockets first.
                Ok(()) => tokio::task::yield_now().await,
                Err(reason) => break reason,
            }
        };
        metrics.closed(side, reason.code);
        let mut goodbye = Vec::new();
        let (is_ours, unsent) = {
            let mut mux = self.mux.lock();
            let is_ours = mux.closing().is_some();
            if is_ours || reason.code == Code::PROTOCOL {
                mux.write_goodbye(&mut goodbye, &reason);
            }
            (is_ours, mux.abort(&reason))
        };
        // An owner that closes waits for the event to know that the peer was told. Otherwise the news is urgent.
        let mut closed = Some((self.id, Event::Closed(reason, unsent)));
        let mut tell = || closed.take().map(|closed| self.events.send(closed));
        if !is_ours {
            tell();
        }
        if !goodbye.is_empty() {
            let _ = tokio::time::timeout(GOODBYE_DEADLINE, self.socket.say_last(goodbye)).await;
        }
        tell();
    }

    /// Ready with `Ok` when there is more to do at once.
    fn poll_step(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<Result<(), Reason>> {
        let shared = self.mux.clone();
        let mux = &mut *shared.lock();
        mux.signals().task.register(cx.waker());
        if let Some(reason) = mux.closing() {
            return Poll::Ready(Err(reason.clone()));
        }
        // Reading comes first, so that a process that was paused does not blame its peer for the silence.
        let now = Instant::now();
        mux.handle_time(now - self.started);
        let mut is_busy = self.read(mux, cx)?;
        if self.socket.pulse.take_heard() {
            self.heartbeat.handle_heard(now.into_std());
        }
        if mux.take_pong_due() {
            self.heartbeat.handle_ping();
        }
        self.heartbeat.handle_deadline(now.into_std()).map_err(|silence| {
            Reason::new(Code::HEARTBEAT_TIMEOUT, format!("the link was silent for {:.1} s", silence.as_secs_f32()))
        })?;
        if self.sweep_at.take_if(|at| *at <= now).is_some() {
            mux.sweep();
        }
        if mux.wants_sweep() {
            self.sweep_at.get_or_insert(now + SWEEP_INTERVAL);
        }
        is_busy |= self.write(mux, cx, now)?;

        // A timer that is merely early is left alone, as moving it for every batch would cost more than it saves.
        let deadline = self.heartbeat.poll_deadline().map(Instant::from_std).into_iter().chain(self.sweep_at).min();
        if let Some(deadline) = deadline.filter(|deadline| timer.is_elapsed() || *deadline < timer.deadline()) {
            timer.as_mut().reset(deadline);
        }
        if is_busy || timer.poll(cx).is_ready() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// Says whether it stopped for fairness alone.
    fn read(&mut self, mux: &mut Mux, cx: &mut Context<'_>) -> Result<bool, Reason> {
        for _ in 0..BATCHES_PER_STEP {
            let Poll::Ready(batch) = self.socket.poll_receive(cx)? else { return Ok(false) };
            mux.handle_batch(batch, |message| drop(self.events.send((self.id, Event::Message(message)))))?;
        }
        Ok(true)
    }

    /// Says whether it stopped for fairness alone. A batch is made only once the last has left, so that what is most
    /// urgent is chosen as late as can be.
    fn write(&mut self, mux: &mut Mux, cx: &mut Context<'_>, now: Instant) -> Result<bool, Reason> {
        for _ in 0..BATCHES_PER_STEP {
            if let Some(since) = self.flushing_since {
                if self.socket.poll_flush(cx)?.is_pending() {
                    return Ok(false);
                }
                self.full = if now - since >= SLOW_FLUSH { MAX_PIECE_BYTES } else { self.full + MAX_PIECE_BYTES / 4 };
                (self.full, self.flushing_since) = (self.full.min(FULL_BATCH_BYTES), None);
            }
            let mut batch = spare::take();
            if let Some(frame) = self.heartbeat.poll_frame(now.into_std()) {
                frame.write(&mut batch);
            }
            let heartbeat_bytes = batch.len();
            mux.write_batch(&mut batch, self.full);
            if batch.is_empty() {
                spare::give_back(&mut batch);
                return Ok(false);
            }
            if batch.len() > heartbeat_bytes {
                self.heartbeat.handle_traffic(now.into_std());
            }
            self.socket.start_send(batch);
            self.flushing_since = Some(now);
        }
        Ok(true)
    }
}

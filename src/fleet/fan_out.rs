//! One request to many clusters: exactly one outcome for each, as they come, in bounded memory.
//!
//! A cluster counts against the window from when it is asked until its outcome is taken, so a reader that stops halts
//! its own request. Its bodies wait unread in their streams, at the sites. Only when they take all the streams that a
//! relay's link has for answers do they hold up other large answers from behind that relay.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Fleet, Refusal, Span, Timestamp,
    exchange::{Answered, Reply},
    window::{self, Lesson, Window},
};
use crate::{
    limits::{MAX_DOWN_MESSAGE_BYTES, MAX_NAME_BYTES, MAX_REQUEST_BODY_BYTES, MIB},
    message::{
        ClusterName, Code, Kind, Reason,
        payload::{Answer, NoAnswer},
    },
    pipe::Pipe,
};

const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// Bodies that one request collects at a time, and how many of them may grow past `LARGE_BYTES`.
const COLLECTED: usize = 128;
const COLLECTED_LARGE: usize = 4;
const LARGE_BYTES: usize = MIB;
/// All requests together collect as much as this many could alone.
const FULL_REQUESTS: usize = 3;

const _: () = assert!(MAX_REQUEST_BODY_BYTES + MIB + window::OWN * (MAX_NAME_BYTES + 3) < MAX_DOWN_MESSAGE_BYTES);

#[derive(Clone, Copy)]
pub struct Pace {
    /// For each cluster, from when it is asked. Time that its body spends waiting for its request's others does not
    /// count.
    pub timeout: Duration,
    pub concurrency: usize,
}

impl Default for Pace {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(30), concurrency: window::WIDEST }
    }
}

impl Pace {
    pub fn new(timeout: Option<Span>, concurrency: Option<usize>) -> Result<Self, Refusal> {
        let usual = Self::default();
        let timeout = timeout.map_or(usual.timeout, |span| span.0);
        if timeout.is_zero() || timeout > MAX_TIMEOUT {
            return Err(Refusal::invalid("the timeout must be above 0 and at most 24h; give one such as 30s"));
        }
        if concurrency == Some(0) {
            return Err(Refusal::invalid("a concurrency of 0 would ask no cluster; give 1 or more"));
        }
        Ok(Self { timeout, concurrency: concurrency.unwrap_or(usual.concurrency) })
    }
}

pub struct Outcome {
    pub cluster: ClusterName,
    pub asked: Timestamp,
    pub elapsed: Duration,
    /// With the whole body.
    pub result: Result<Answer, NoAnswer>,
}

type Turns = Vec<OwnedSemaphorePermit>;

/// Dropping it cancels what is still running, and asks no more clusters.
pub struct Outcomes {
    outcomes: mpsc::Receiver<(Outcome, Turns)>,
    /// The last outcome's share of the memory, until the next is asked for.
    turns: Turns,
    _task: AbortOnDropHandle<()>,
}

impl Outcomes {
    pub async fn next(&mut self) -> Option<Outcome> {
        self.turns.clear();
        let (outcome, turns) = self.outcomes.recv().await?;
        self.turns = turns;
        Some(outcome)
    }
}

/// Turns to collect a body, and to let it grow large.
pub(super) struct Room {
    any: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

impl Room {
    fn for_requests(count: usize) -> Self {
        let turns = |each| Arc::new(Semaphore::new(count * each));
        Self { any: turns(COLLECTED), large: turns(COLLECTED_LARGE) }
    }

    pub(super) fn for_all() -> Self {
        Self::for_requests(FULL_REQUESTS)
    }
}

struct Collector {
    fleet: Fleet,
    timeout: Duration,
    room: Room,
    outcomes: mpsc::Sender<(Outcome, Turns)>,
}

impl Fleet {
    /// For kinds that are answered by an [`Answer`]. `names` must differ.
    pub fn fan_out(&self, kind: Kind, payload: Bytes, names: Vec<ClusterName>, pace: Pace) -> Outcomes {
        let (sender, outcomes) = mpsc::channel(64);
        let collector = Collector {
            fleet: self.clone(),
            timeout: pace.timeout.min(MAX_TIMEOUT),
            room: Room::for_requests(1),
            outcomes: sender,
        };
        let task =
            tokio::spawn(collector.run(kind, payload, names, Window::new(pace.concurrency, &self.0.spare_window)));
        Outcomes { outcomes, turns: Vec::new(), _task: AbortOnDropHandle::new(task) }
    }
}

impl Collector {
    async fn run(self, kind: Kind, payload: Bytes, names: Vec<ClusterName>, mut window: Window) {
        let (mut unasked, mut running) = (&names[..], FuturesUnordered::new());
        loop {
            while let room @ 1.. = window.room(running.len(), unasked.len()) {
                let (now, later) = unasked.split_at(room);
                unasked = later;
                let replies = self.fleet.ask_each(kind, &payload, now).await;
                let asked = (Timestamp::now(), Instant::now());
                running.extend(now.iter().zip(replies).map(|(name, reply)| self.see_through(name, reply, asked)));
            }
            let Some(lesson) = running.next().await else { return };
            window.handle_outcome(lesson, running.len(), unasked.len());
        }
    }

    async fn see_through(&self, name: &ClusterName, reply: Reply, asked: (Timestamp, Instant)) -> Lesson {
        // Boxed, so that a cluster which has yet to reply does not already hold the room for all that follows.
        let reporting = Box::pin(self.report(name, timeout_at(asked.1 + self.timeout, reply).await.ok(), asked));
        reporting.await
    }

    async fn report(
        &self,
        name: &ClusterName,
        reply: Option<Answered>,
        (asked, start): (Timestamp, Instant),
    ) -> Lesson {
        let mut turns = Vec::new();
        let result = self.answer(reply, start + self.timeout, &mut turns).await;
        let label = result.as_ref().map_or_else(|failure| failure.reason.code.label(), |_| "answered");
        self.fleet.0.config.metrics.count_result(label);
        let lesson = match result.as_ref().map_err(|failure| failure.reason.code) {
            _ if !turns.is_empty() => Lesson::Narrow,
            Err(Code::TIMEOUT | Code::OVERLOADED) => Lesson::Narrow,
            Ok(Answer { code: 200..300, .. }) => Lesson::Widen,
            _ => Lesson::Nothing,
        };
        let outcome = Outcome { cluster: name.clone(), asked, elapsed: start.elapsed(), result };
        let _ = self.outcomes.send((outcome, turns)).await;
        lesson
    }

    async fn answer(&self, reply: Option<Answered>, deadline: Instant, turns: &mut Turns) -> Result<Answer, NoAnswer> {
        let message = reply.ok_or_else(|| self.late("no answer"))??;
        if message.head.kind != Kind::ANSWER {
            return Err(NoAnswer::unknown(Code::PROTOCOL, "the cluster sent something other than an answer"));
        }
        let mut answer: Answer = message.read().map_err(|error| broken(error.into()))?;
        self.check_size(answer.body.len())?;
        if let Some(stream) = message.stream {
            answer.body = self.collect(answer.body.into(), stream, deadline, turns).await?;
        }
        Ok(answer)
    }

    async fn collect(
        &self,
        mut body: Vec<u8>,
        stream: Pipe,
        mut deadline: Instant,
        turns: &mut Turns,
    ) -> Result<Bytes, NoAnswer> {
        let (own, shared) = (&self.room, &self.fleet.0.answer_room);
        loop {
            let needed = match turns.len() {
                0 => Some((&own.any, &shared.any)),
                2 if body.len() > LARGE_BYTES => Some((&own.large, &shared.large)),
                _ => None,
            };
            if let Some((own, shared)) = needed {
                let waiting = Instant::now();
                turns.extend(own.clone().acquire_owned().await.ok());
                deadline += waiting.elapsed();
                // Other requests' readers may have stopped for good, so this wait does count.
                turns.extend(timeout_at(deadline, shared.clone().acquire_owned()).await.map_err(|_| crowded())?.ok());
            }
            let chunk = timeout_at(deadline, stream.recv()).await.ok().filter(|_| Instant::now() < deadline);
            let Some(chunk) = chunk.ok_or_else(|| self.late("the answer did not end"))?.map_err(broken)? else {
                return Ok(body.into());
            };
            self.check_size(body.len() + chunk.len())?;
            body.extend_from_slice(&chunk);
        }
    }

    fn check_size(&self, bytes: usize) -> Result<(), NoAnswer> {
        let limit = self.fleet.0.config.max_answer;
        if bytes as u64 <= limit {
            return Ok(());
        }
        let limit = bytesize::ByteSize(limit);
        let remedy = "ask for less, raise --max-answer, or use kubectl through the gateway";
        Err(NoAnswer::unknown(Code::TOO_LARGE, format!("the answer is over the root's limit of {limit}; {remedy}")))
    }

    fn late(&self, what: &str) -> NoAnswer {
        let text = format!("{what} within {}, so the request was cancelled; it may have run", Span(self.timeout));
        NoAnswer::unknown(Code::TIMEOUT, text)
    }
}

fn crowded() -> NoAnswer {
    let text = "other requests took all of the root's room for large answers until the timeout; it has run, so try \
                again later if that is safe, or use kubectl through the gateway";
    NoAnswer::unknown(Code::OVERLOADED, text)
}

fn broken(reason: Reason) -> NoAnswer {
    NoAnswer { may_have_run: true, reason }
}

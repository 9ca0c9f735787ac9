//! Requests, queued tasks and gateway streams for plain clusters, in the forms that an enrolled one would give.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use tokio::{sync::oneshot, time::Instant};

use super::link::Line;
use crate::{
    channel::ClusterMessage,
    fleet::{Fleet, exchange::Reply},
    identity::random,
    message::{
        ClusterName, Code, Kind, Route, codec,
        payload::{Answer, NoAnswer, Request},
        stream::Open,
        task::{self, Ending, Kept, Order, TaskId, Terms, Ticket},
    },
    ote::{self, Command, Head, Message, selector, translate},
    pipe::Pipe,
};

pub(super) type Answering = BoxFuture<'static, Result<Answer, NoAnswer>>;

/// A plain link has no way to cancel, so whoever stops waiting only forgets.
struct Forget(Arc<Line>, (String, ClusterName));

impl Drop for Forget {
    fn drop(&mut self) {
        self.0.waiting.lock().iter_mut().for_each(|waiting| drop(waiting.remove(&self.1)));
    }
}

fn new_id() -> u64 {
    u64::from_le_bytes(random())
}

fn unreadable(error: codec::Malformed) -> NoAnswer {
    NoAnswer { may_have_run: false, reason: error.into() }
}

impl Fleet {
    /// Sends to those of `names` that are plain and online, and gives a reply for each of them.
    pub(in crate::fleet) fn ask_plain(
        &self,
        kind: Kind,
        payload: &Bytes,
        names: &[ClusterName],
    ) -> HashMap<ClusterName, Reply> {
        let names: Vec<_> = {
            let state = self.0.state.lock();
            names.iter().filter(|name| state.holder(name).is_some()).cloned().collect()
        };
        let reply = |name: ClusterName, answering: Answering| {
            let route = Route::Answer(vec![name.clone()]);
            (name, answering.map(|answer| Ok(ClusterMessage::new(Kind::ANSWER, 0, route, &answer?))).boxed())
        };
        match kind {
            _ if names.is_empty() => HashMap::new(),
            Kind::REQUEST => {
                let task = codec::decode(payload).map_err(unreadable).and_then(translate::task);
                self.send_plain(&task, &names).into_iter().map(|(name, answering)| reply(name, answering)).collect()
            }
            Kind::TASK => names.into_iter().map(|name| (name.clone(), self.obey(name, payload))).collect(),
            Kind::PROBE => {
                names.into_iter().map(|name| (name, async { Err(translate::unsupported("probes")) }.boxed())).collect()
            }
            Kind(kind) => {
                let why = translate::unsupported(&format!("requests of kind {kind}"));
                let answer = Answer::text(why.status(), why.reason.to_string());
                names.into_iter().map(|name| reply(name, std::future::ready(Ok(answer.clone())).boxed())).collect()
            }
        }
    }

    /// One message for each link, with the names behind it.
    pub(super) fn send_plain(
        &self,
        task: &Result<Bytes, NoAnswer>,
        names: &[ClusterName],
    ) -> Vec<(ClusterName, Answering)> {
        let refused = |name: &ClusterName, why| (name.clone(), std::future::ready(Err(why)).boxed());
        let not_sent = |reason| NoAnswer { may_have_run: false, reason };
        let offline = || NoAnswer::not_sent(Code::OFFLINE, "the cluster is not attached to the tree now");
        let (mut replies, mut by_line) = (Vec::new(), BTreeMap::<u64, (Arc<Line>, BTreeSet<_>)>::new());
        let body = match (task, self.leads()) {
            (Ok(body), Ok(())) => body,
            (Err(why), _) => return names.iter().map(|name| refused(name, why.clone())).collect(),
            (_, Err(it)) => {
                return names
                    .iter()
                    .map(|name| refused(name, NoAnswer::not_sent(Code::NOT_LEADER, &it.text)))
                    .collect();
            }
        };
        for name in names {
            match self.0.state.lock().holder(name) {
                Some(line) => {
                    _ = by_line.entry(line.id).or_insert((line.clone(), BTreeSet::new())).1.insert(name.clone())
                }
                None => replies.push(refused(name, offline())),
            }
        }
        for (line, mut wanted) in by_line.into_values() {
            let subtree = line.subtree.lock();
            replies
                .extend(wanted.extract_if(.., |name| !subtree.holds(name.as_str())).map(|it| refused(&it, offline())));
            for (name, reason) in subtree.clashes(&wanted) {
                wanted.remove(&name);
                replies.push(refused(&name, not_sent(reason)));
            }
            let mut waiting = line.waiting.lock();
            let Some(waiting) = waiting.as_mut().filter(|_| !wanted.is_empty()) else {
                replies.extend(wanted.iter().map(|name| refused(name, offline())));
                continue;
            };
            let (id, selector) = (format!("{:016x}", new_id()), selector::anchored(&wanted));
            let head = Head { id: id.clone(), selector, parent: "root".into(), ..Head::of(Command::ControlReq) };
            if let Err(reason) = line.outbox.try_send(Message { head, body: body.clone() }) {
                replies.extend(wanted.iter().map(|name| refused(name, not_sent(reason.clone()))));
                continue;
            }
            for name in wanted {
                let ((sender, receiver), key) = (oneshot::channel(), (id.clone(), name.clone()));
                waiting.insert(key.clone(), sender);
                let (forget, fleet) = (Forget(line.clone(), key), self.clone());
                let answering = async move {
                    let _forget = forget;
                    let answer = fleet.0.ended.run_until_cancelled(receiver).await.and_then(Result::ok);
                    answer.unwrap_or_else(|| Err(NoAnswer::unknown(Code::NOT_LEADER, "this root no longer leads")))
                };
                replies.push((name, answering.boxed()));
            }
        }
        replies
    }

    pub(super) fn ask_one_plain(&self, name: &ClusterName, request: Request) -> Answering {
        self.send_plain(&translate::task(request), std::slice::from_ref(name)).swap_remove(0).1
    }

    /// Stands in for the journal that a plain cluster lacks. Its ticket tells the queue never to send an attempt twice.
    fn obey(&self, name: ClusterName, order: &Bytes) -> Reply {
        let (order, fleet) = (codec::decode(order).map_err(unreadable), self.clone());
        Box::pin(async move {
            let reply = match order? {
                Order::Ask(attempt) => {
                    fleet.check_turn(&attempt.task, &name)?;
                    task::Reply::Ready { ticket: Ticket::NO_JOURNAL, forgotten: 0 }
                }
                Order::Run(attempt, terms, request) => fleet.run_plain(&attempt.task, &name, terms, request).await?,
            };
            Ok(ClusterMessage::new(Kind::TASK_RESULT, 0, Route::Answer(vec![name]), &reply))
        })
    }

    async fn run_plain(
        &self,
        id: &TaskId,
        name: &ClusterName,
        terms: Terms,
        request: Request,
    ) -> Result<task::Reply, NoAnswer> {
        if terms.start_within_millis == 0 {
            return Err(NoAnswer::not_sent(Code::TIMEOUT, "the task expired before it was sent"));
        }
        let answering = self.send_together(id, name, &terms, request).await;
        let (start, patience) = (Instant::now(), Duration::from_millis(terms.timeout_millis));
        let late = |_| Err(NoAnswer::unknown(Code::TIMEOUT, format!("no answer within {patience:?}; it may have run")));
        let result = match tokio::time::timeout(patience, answering).await.unwrap_or_else(late) {
            // Only these refusals would be the same next time.
            Err(why) if !why.may_have_run && !matches!(why.reason.code, Code::UNSUPPORTED | Code::FORBIDDEN) => {
                return Err(why);
            }
            result => result.map(|Answer { code, body, .. }| {
                let mut kept = Kept { code, body, truncated: false };
                kept.cut(terms.keep_bytes as usize);
                kept
            }),
        };
        Ok(task::Reply::Ended(Ending { result, millis: start.elapsed().as_millis() as u64 }))
    }

    pub(in crate::fleet) fn notice_plain(&self, name: ClusterName, kind: Kind, payload: &Bytes, pipe: Pipe) {
        let Some(open) = Open::decode(payload).ok().filter(|_| kind == Kind::STREAM) else {
            return pipe.reset(translate::unsupported("streams").reason);
        };
        let fleet = self.clone();
        self.spawn(ote::gateway::serve(open, pipe, move |request| fleet.ask_one_plain(&name, request)));
    }
}

//! Requests, queued tasks and gateway streams for plain clusters, in the forms that an enrolled one would give.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use futures::FutureExt;
use tokio::time::Instant;

use super::Root;
use crate::{
    channel::ClusterMessage,
    fleet::dispatch::{Adapter, PendingAnswer, not_sent},
    message::{
        ClusterName, Code, Kind, Reason, Route, codec,
        payload::{Answer, NoAnswer, Request},
        stream::Open,
        task::{self, Ending, Kept, Order, TaskId, Terms, Ticket},
    },
    ote::{gateway, requester::Answering, translate},
};

fn unreadable(error: codec::Malformed) -> NoAnswer {
    NoAnswer::not_run(error)
}

impl Adapter for Root {
    fn request(&self, kind: Kind, payload: &Bytes, names: Vec<ClusterName>) -> Vec<(ClusterName, PendingAnswer)> {
        let reply = |name: ClusterName, answering: Answering| {
            let route = Route::Answer(vec![name.clone()]);
            (name, answering.map(|answer| Ok(ClusterMessage::new(Kind::ANSWER, 0, route, &answer?))).boxed())
        };
        match kind {
            Kind::REQUEST => {
                let task = codec::decode(payload).map_err(unreadable).and_then(translate::task);
                self.send_plain(&task, &names).into_iter().map(|(name, answering)| reply(name, answering)).collect()
            }
            Kind::TASK => names.into_iter().map(|name| (name.clone(), self.handle_order(name, payload))).collect(),
            Kind::PROBE => {
                names.into_iter().map(|name| not_sent(name, translate::unsupported("probes").reason)).collect()
            }
            Kind(kind) => {
                let why = translate::unsupported(&format!("requests of kind {kind}"));
                let answer = Answer::text(why.status(), why.reason.to_string());
                names.into_iter().map(|name| reply(name, std::future::ready(Ok(answer.clone())).boxed())).collect()
            }
        }
    }

    fn notice(&self, name: ClusterName, notice: ClusterMessage) {
        let open = Open::decode(&notice.payload).ok().filter(|_| notice.head.kind == Kind::STREAM);
        match (open, notice.stream) {
            (Some(open), Some(pipe)) => {
                let (root, account) = (self.clone(), self.budgets.of_user(notice.head.owner()));
                self.fleet
                    .term
                    .spawn(async move { gateway::serve(open, pipe, &account, |it| root.send_one(&name, it)).await });
            }
            (_, stream) => stream.into_iter().for_each(|pipe| pipe.reset(translate::unsupported("streams").reason)),
        }
    }
}

impl Root {
    /// One message for each link, with the names behind it.
    pub(super) fn send_plain(
        &self,
        task: &Result<Bytes, NoAnswer>,
        names: &[ClusterName],
    ) -> Vec<(ClusterName, Answering)> {
        let refused = |name: &ClusterName, reason: &Reason| {
            (name.clone(), std::future::ready(Err(NoAnswer::not_run(reason.clone()))).boxed())
        };
        let leads = self.fleet.term.leads().map_err(|refusal| Reason::new(Code::NOT_LEADER, refusal.text));
        let body = match task.as_ref().map_err(|why| why.reason.clone()).and_then(|body| leads.map(|()| body)) {
            Ok(body) => body,
            Err(reason) => return names.iter().map(|name| refused(name, &reason)).collect(),
        };
        let (mut replies, mut by_link) = (Vec::new(), BTreeMap::new());
        for name in names {
            match self.link_of(name).filter(|link| link.subtree.lock().holds(name.as_str())) {
                Some(link) => _ = by_link.entry(link.id.0).or_insert((link, BTreeSet::new())).1.insert(name.clone()),
                None => replies
                    .push(refused(name, &Reason::new(Code::OFFLINE, "the cluster is not attached to the tree now"))),
            }
        }
        for (link, mut wanted) in by_link.into_values() {
            let clashes = link.subtree.lock().clashes(&wanted);
            wanted.retain(|name| !clashes.contains_key(name));
            replies.extend(clashes.iter().map(|(name, reason)| refused(name, reason)));
            match (!wanted.is_empty()).then(|| link.requester.send(body.clone(), &wanted)) {
                Some(Ok(answers)) => replies.extend(wanted.into_iter().zip(answers)),
                Some(Err(reason)) => replies.extend(wanted.iter().map(|name| refused(name, &reason))),
                None => {}
            }
        }
        replies
    }

    pub(super) fn send_one(&self, name: &ClusterName, request: Request) -> Answering {
        self.send_plain(&translate::task(request), std::slice::from_ref(name)).swap_remove(0).1
    }

    /// Stands in for the journal that a plain cluster lacks. Its ticket tells the queue never to send an attempt twice.
    fn handle_order(&self, name: ClusterName, order: &Bytes) -> PendingAnswer {
        let (order, root) = (codec::decode(order).map_err(unreadable), self.clone());
        Box::pin(async move {
            let reply = match order? {
                Order::Ask(attempt) => {
                    root.check_turn(&attempt.task, &name)?;
                    task::Reply::Ready { ticket: Ticket::NO_JOURNAL, forgotten: 0 }
                }
                Order::Run(attempt, terms, request) => root.run_plain(&attempt.task, &name, terms, request).await?,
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
        let (start, time_limit) = (Instant::now(), Duration::from_millis(terms.timeout_millis));
        let late =
            |_| Err(NoAnswer::unknown(Code::TIMEOUT, format!("no answer within {time_limit:?}; it may have run")));
        let result = match tokio::time::timeout(time_limit, answering).await.unwrap_or_else(late) {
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
}

//! Makes one call to a site for the queue.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use super::{
    body,
    queue::{Call, Phase},
    records,
};
use crate::{
    admission::{Owner, Permit},
    fleet::{Fleet, dispatch::Payload, types::Role},
    limits::{KIB, transfer_time},
    message::{
        Code, codec,
        content::{ContentRef, Secret},
        payload::{NoAnswer, Request},
        task::{Ending, MAX_KEPT_ANSWER_BYTES, Order, Reply, Terms},
    },
    pipe::{Pipe, read_kept},
    services::{
        RunTask, Service, read_response,
        tasks::{MAX_DIRECT_BYTES, ResumableOrder, ResumableReply, RunResumableTask},
    },
};

/// Beyond the time that the request itself may take. Giving up loses nothing, as the site is asked again.
const REPLY_DEADLINE: Duration = Duration::from_secs(60);
/// What a start counts for at least, so that one user starts tasks at 512 clusters at a time.
const MIN_START_BYTES: usize = 128 * KIB;

struct Sender<'a> {
    fleet: &'a Fleet,
    call: &'a Call,
    user: String,
    owner: Owner,
    /// `None` for a cluster that takes no content.
    answer_secret: Option<Secret>,
    is_body_content: bool,
}

/// Where the body of an answer is, if not in the reply.
enum AnswerBody {
    Stream(Pipe),
    Content(ContentRef),
}

type Replied = Result<(Reply, Option<AnswerBody>), NoAnswer>;

/// `permit` carries the room for the request from the call that asks to the call that sends. It is taken before the
/// first, so a task that waits for room is not yet stored as sent. A task that runs holds none.
pub async fn call(fleet: &Fleet, call: &Call, permit: &mut Option<Permit>) -> Result<Reply, NoAnswer> {
    let (user, role, bytes, is_unsent) = fleet.tasks.read(|queue| {
        queue.task(&call.attempt.task).map_or((String::new(), Role::Viewer, 0, false), |task| {
            let is_unsent = task.slots().get(&call.cluster).is_some_and(|slot| slot.phase == Phase::Waiting);
            (task.spec.user.clone(), task.spec.role, task.spec.request_bytes, is_unsent)
        })
    });
    let owner = if role == Role::Admin { Owner::admin(&user) } else { Owner::user(&user) };
    // A call must hold no permit while it waits for one.
    let carried = permit.take().filter(|_| call.terms.is_some());
    let mut sender = Sender { fleet, call, user, owner, answer_secret: None, is_body_content: false };
    if fleet.registry.takes_content(&call.cluster) {
        let purpose = format!("answer {} {} {}", call.attempt.task, call.attempt.number, call.cluster);
        sender.answer_secret = Some(Box::pin(fleet.origin.secret(&purpose)).await.map_err(NoAnswer::not_run)?);
        sender.is_body_content = bytes > MAX_DIRECT_BYTES;
    }
    // The steps are boxed, so that a call which waits for room takes little memory.
    let (mut reply, body) = match call.terms {
        Some(terms) => Box::pin(sender.run(terms, carried)).await?,
        None => {
            if sender.is_body_content && is_unsent {
                Box::pin(body::stage(fleet, call, &sender.owner)).await?;
            }
            *permit = Some(fleet.budgets.task_starts.acquire(&sender.owner, bytes.max(MIN_START_BYTES)).await);
            Box::pin(sender.send(Order::Ask(call.attempt.clone()), None, None, Duration::ZERO)).await?
        }
    };
    if let Reply::Ended(Ending { result: Ok(kept), .. }) = &mut reply {
        *permit = None;
        if let Some(body) = body {
            *permit = Some(fleet.budgets.task_answers.acquire(&sender.owner, MAX_KEPT_ANSWER_BYTES).await);
            let reading = async {
                match body {
                    AnswerBody::Stream(stream) => read_kept(kept, Some(stream), MAX_KEPT_ANSWER_BYTES).await,
                    AnswerBody::Content(content) => {
                        let site = (&call.cluster, fleet.settings.of(&call.cluster).transfer_rate);
                        let loading = fleet.origin.load_from(&fleet.dispatch, site, content, MAX_KEPT_ANSWER_BYTES);
                        loading.await.map(|body| kept.body = body)
                    }
                }
            };
            let reading = Box::pin(timeout(transfer_time(MAX_KEPT_ANSWER_BYTES), reading));
            reading.await.map_err(|_| late())?.map_err(NoAnswer::maybe_run)?;
        }
    }
    Ok(reply)
}

impl Sender<'_> {
    async fn run(&self, terms: Terms, permit: Option<Permit>) -> Replied {
        let Self { fleet, call, .. } = *self;
        let request = records::request(&**fleet.writer.store(), &call.attempt.task).await;
        let mut request = request.map_err(|error| NoAnswer::not_sent(Code::STORAGE, error.to_string()))?;
        if let Err(refusal) = self.authorise(&mut request) {
            let result = Err(NoAnswer::not_sent(Code::FORBIDDEN, refusal));
            return Ok((Reply::Ended(Ending { result, millis: 0 }), None));
        }
        let (mut body, takes) = (None, Duration::from_millis(terms.timeout_millis) + transfer_time(request.body.len()));
        if self.is_body_content {
            let publishing = body::publish(fleet, &call.attempt.task, Some(std::mem::take(&mut request.body)));
            body = Some(publishing.await.map_err(NoAnswer::not_run)?);
        }
        self.send(Order::Run(call.attempt.clone(), terms, request), body, permit, takes).await
    }

    /// `takes` is how long the site may need, beyond the time for any reply.
    async fn send(&self, order: Order, body: Option<ContentRef>, permit: Option<Permit>, takes: Duration) -> Replied {
        let (kind, order): (_, Bytes) = match self.answer_secret {
            Some(answer_secret) => {
                (RunResumableTask::KIND, codec::encode(&ResumableOrder { order, body, answer_secret }))
            }
            None => (RunTask::KIND, codec::encode(&{ order })),
        };
        let order = match permit.map(|mut permit| permit.split(order.len())) {
            Some(permit) => Payload::counted(order, permit),
            None => order.into(),
        };
        let exchange = async {
            let answer = self.fleet.dispatch.send(&self.owner, &self.call.cluster, kind, order).await?;
            if kind == RunTask::KIND {
                let response = read_response::<RunTask>(answer).await?;
                return Ok((response.value, response.stream.map(AnswerBody::Stream)));
            }
            let ResumableReply { reply, body } = read_response::<RunResumableTask>(answer).await?.value;
            Ok((reply, body.map(AnswerBody::Content)))
        };
        timeout(REPLY_DEADLINE + transfer_time(MAX_DIRECT_BYTES) + takes, exchange).await.map_err(|_| late())?
    }

    /// A task may wait for days, and runs with the rights that its user has by then.
    fn authorise(&self, request: &mut Request) -> Result<(), String> {
        let Self { fleet, call, user, .. } = self;
        let caller = fleet.access.caller_named(user).filter(|caller| fleet.registry.sees(caller, &call.cluster));
        let caller =
            caller.ok_or_else(|| format!("{user}, who submitted the task, may no longer reach this cluster"))?;
        fleet.registry.caller_at(&caller, &call.cluster).authorise(request).map(drop).map_err(|refusal| refusal.text)
    }
}

fn late() -> NoAnswer {
    NoAnswer::unknown(Code::TIMEOUT, "the site has not replied")
}

//! Makes one call to a site for the queue.

use std::time::Duration;

use tokio::time::timeout;

use super::{queue::Call, records};
use crate::{
    admission::{Owner, Permit},
    fleet::{Fleet, dispatch::Payload, types::Role},
    limits::{KIB, transfer_time},
    message::{
        Code, codec,
        payload::{NoAnswer, Request},
        task::{Ending, MAX_KEPT_ANSWER_BYTES, Order, Reply, Terms},
    },
    pipe::read_kept,
    services::{Response, RunTask, Service, read_response},
};

/// Beyond the time that the request itself may take. Giving up loses nothing, as the site is asked again.
const REPLY_DEADLINE: Duration = Duration::from_secs(60);
/// What a start counts for at least, so that one user starts tasks at 512 clusters at a time.
const MIN_START_BYTES: usize = 128 * KIB;

/// `permit` carries the room for the request from the call that asks to the call that sends. It is taken before the
/// first, so a task that waits for room is not yet stored as sent. A task that runs holds none.
pub async fn call(fleet: &Fleet, call: &Call, permit: &mut Option<Permit>) -> Result<Reply, NoAnswer> {
    let (user, role, bytes) = fleet.tasks.read(|queue| {
        let spec = queue.task(&call.attempt.task).map(|task| &task.spec);
        spec.map_or((String::new(), Role::Viewer, 0), |spec| (spec.user.clone(), spec.role, spec.request_bytes))
    });
    let owner = if role == Role::Admin { Owner::admin(&user) } else { Owner::user(&user) };
    // A call must hold no permit while it waits for one.
    let carried = permit.take().filter(|_| call.terms.is_some());
    // The steps are boxed, so that a call which waits for room takes little memory.
    let response = match call.terms {
        Some(terms) => Box::pin(run(fleet, call, terms, (&user, &owner), carried)).await?,
        None => {
            *permit = Some(fleet.budgets.task_starts.acquire(&owner, bytes.max(MIN_START_BYTES)).await);
            let order = Order::Ask(call.attempt.clone());
            let asking = timeout(REPLY_DEADLINE, fleet.dispatch.call::<RunTask>(&owner, &call.cluster, &order));
            Box::pin(asking).await.map_err(|_| late())??
        }
    };
    let Response { value: mut reply, stream } = response;
    if let Reply::Ended(Ending { result: Ok(kept), .. }) = &mut reply {
        *permit = None;
        if stream.is_some() {
            *permit = Some(fleet.budgets.task_answers.acquire(&owner, MAX_KEPT_ANSWER_BYTES).await);
        }
        let reading = timeout(transfer_time(MAX_KEPT_ANSWER_BYTES), read_kept(kept, stream, MAX_KEPT_ANSWER_BYTES));
        Box::pin(reading).await.map_err(|_| late())?.map_err(NoAnswer::maybe_run)?;
    }
    Ok(reply)
}

async fn run(
    fleet: &Fleet,
    call: &Call,
    terms: Terms,
    (user, owner): (&str, &Owner),
    permit: Option<Permit>,
) -> Result<Response<Reply>, NoAnswer> {
    let request = records::request(&**fleet.writer.store(), &call.attempt.task).await;
    let mut request = request.map_err(|error| NoAnswer::not_sent(Code::STORAGE, error.to_string()))?;
    if let Err(refusal) = authorise(fleet, user, call, &mut request) {
        let result = Err(NoAnswer::not_sent(Code::FORBIDDEN, refusal));
        return Ok(Reply::Ended(Ending { result, millis: 0 }).into());
    }
    let order = codec::encode(&Order::Run(call.attempt.clone(), terms, request));
    let deadline = REPLY_DEADLINE + Duration::from_millis(terms.timeout_millis) + transfer_time(order.len());
    let order = match permit.map(|mut permit| permit.split(order.len())) {
        Some(permit) => Payload::counted(order, permit),
        None => order.into(),
    };
    let running = async {
        read_response::<RunTask>(fleet.dispatch.send(owner, &call.cluster, RunTask::KIND, order).await?).await
    };
    timeout(deadline, running).await.map_err(|_| late())?
}

/// A task may wait for days, and runs with the rights that its user has by then.
fn authorise(fleet: &Fleet, user: &str, call: &Call, request: &mut Request) -> Result<(), String> {
    let caller = fleet.access.caller_named(user).filter(|caller| fleet.registry.sees(caller, &call.cluster));
    let caller = caller.ok_or_else(|| format!("{user}, who submitted the task, may no longer reach this cluster"))?;
    caller.authorise(request).map_err(|refusal| refusal.text)
}

fn late() -> NoAnswer {
    NoAnswer::unknown(Code::TIMEOUT, "the site has not replied")
}

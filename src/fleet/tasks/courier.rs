//! Makes one call to a site for the queue.

use std::time::Duration;

use tokio::{sync::Semaphore, time::timeout};

use super::{queue::Call, records};
use crate::{
    channel::ClusterMessage,
    fleet::Fleet,
    limits::{KIB, MIB},
    message::{
        Code, Kind, Reason, codec,
        payload::{Answer, NoAnswer, Request},
        task::{Ending, MAX_KEPT_ANSWER_BYTES, Order, Reply},
    },
    pipe::read_kept,
};

/// Beyond the time that the request itself may take. Giving up loses nothing, as the site is asked again.
const REPLY_PATIENCE: Duration = Duration::from_secs(60);
/// The slowest link on which a body still gets through before the root gives up on it.
const SLOWEST_BYTES_PER_SECOND: usize = 2 * KIB;
/// Each cluster gets its own copy of a request, so their bodies together need a bound.
pub const BODIES_KIB: usize = 64 * MIB / KIB;

fn transfer(bytes: usize) -> Duration {
    Duration::from_secs((bytes / SLOWEST_BYTES_PER_SECOND) as u64)
}

pub async fn call(fleet: &Fleet, call: &Call, bodies: &Semaphore) -> Result<Reply, NoAnswer> {
    let (mut patience, mut _room) = (REPLY_PATIENCE, None);
    let order = match call.terms {
        None => Order::Ask(call.attempt.clone()),
        Some(terms) => {
            let id = &call.attempt.task;
            let bytes = fleet.tasks().read(|queue| queue.task(id).map_or(0, |task| task.spec.request_bytes));
            _room = bodies.acquire_many((bytes / KIB).min(BODIES_KIB) as u32).await.ok();
            patience += Duration::from_millis(terms.timeout_millis) + transfer(bytes);
            let request = records::request(&**fleet.store(), id).await;
            let mut request = request.map_err(|error| NoAnswer::not_sent(Code::STORAGE, error.to_string()))?;
            if let Err(refusal) = authorise(fleet, call, &mut request) {
                return Ok(Reply::Ended(Ending {
                    result: Err(NoAnswer::not_sent(Code::FORBIDDEN, refusal)),
                    millis: 0,
                }));
            }
            Order::Run(call.attempt.clone(), terms, request)
        }
    };
    let asked = fleet.ask(Kind::TASK, codec::encode(&order), call.cluster.clone());
    drop(order);
    let message = timeout(patience, asked).await.map_err(|_| late())??;
    timeout(transfer(MAX_KEPT_ANSWER_BYTES), read(message)).await.map_err(|_| late())?
}

/// A task may wait for days, and runs with the rights that its user has by then.
fn authorise(fleet: &Fleet, call: &Call, request: &mut Request) -> Result<(), String> {
    let user = fleet.tasks().read(|queue| Some(queue.task(&call.attempt.task)?.spec.user.clone())).unwrap_or_default();
    let caller = fleet.caller_named(&user).filter(|caller| fleet.sees(caller, &call.cluster));
    let caller = caller.ok_or_else(|| format!("{user}, who submitted the task, may no longer reach this cluster"))?;
    caller.authorise(request).map_err(|refusal| refusal.text)
}

fn late() -> NoAnswer {
    NoAnswer::unknown(Code::TIMEOUT, "the site has not replied")
}

async fn read(message: ClusterMessage) -> Result<Reply, NoAnswer> {
    let broken = |reason: Reason| NoAnswer { may_have_run: true, reason };
    if message.head.kind != Kind::TASK_RESULT {
        // A release that knows no tasks says so in an ordinary answer.
        let answer: Answer = message.read().map_err(|error| broken(error.into()))?;
        return Err(NoAnswer::unknown(Code::VERSION, String::from_utf8_lossy(&answer.body)));
    }
    let mut reply = message.read().map_err(|error| broken(error.into()))?;
    if let Reply::Ended(Ending { result: Ok(kept), .. }) = &mut reply {
        read_kept(kept, message.stream, MAX_KEPT_ANSWER_BYTES).await.map_err(broken)?;
    }
    Ok(reply)
}

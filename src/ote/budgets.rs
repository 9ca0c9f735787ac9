//! The memory and slots that all plain links of a process share. Each peer is an owner.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::Instant;

use super::wire::MAX_MESSAGE_BYTES;
use crate::{
    admission::{Budget, Owner, Permit},
    limits::{KIB, MIB},
    message::{Code, Reason},
};

/// An incoming message up to this long is not counted. A link holds at most three: one that it reads, one in its
/// channel, and one that its owner handles.
pub const SHORT_MESSAGE_BYTES: usize = 16 * KIB;
/// Stops a peer from keeping its reservation for ever, by sending a byte now and then.
pub const MESSAGE_DEADLINE: Duration = Duration::from_secs(30 * 60);

pub struct Budgets {
    /// The first MiB of each incoming message, and the rest. They are separate so that peers which stall in very long
    /// messages leave room for ordinary ones.
    incoming: [Budget; 2],
    /// See [`Reservation::grow`].
    overflow: Budget,
    pub(super) outgoing: Budget,
    /// HTTP bodies that are gathered whole because a plain link cannot stream them, and the JSON parsed from them.
    pub(super) bodies: Budget,
    pub(super) requests: Budget,
    pub(super) manager_requests: Budget,
}

impl Budgets {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            incoming: [32 * MIB, 64 * MIB].map(|share| Budget::bytes("incoming plain messages", share)),
            overflow: Budget::bytes("incoming plain messages", 2 * MAX_MESSAGE_BYTES),
            outgoing: Budget::bytes("messages that wait for plain links", 128 * MIB),
            bodies: Budget::bytes("bodies and parsed JSON for plain links", 128 * MIB),
            requests: Budget::new("requests in progress", 256),
            manager_requests: Budget::new("requests from a controller manager", 64),
        })
    }

    pub fn of_peer(self: &Arc<Self>, peer: &str) -> Account {
        self.of_user(Owner::peer(peer))
    }

    pub fn of_user(self: &Arc<Self>, owner: Owner) -> Account {
        Account { budgets: self.clone(), owner }
    }
}

/// The budgets, and the peer that draws on them.
#[derive(Clone)]
pub struct Account {
    pub(super) budgets: Arc<Budgets>,
    pub(super) owner: Owner,
}

/// The memory that one incoming message has taken so far.
pub struct Reservation<'a> {
    account: &'a Account,
    bytes: usize,
    permits: [Permit; 2],
    /// With the length of message that it was taken for.
    overflow: Option<(Permit, usize)>,
    deadline: Instant,
}

impl<'a> Reservation<'a> {
    pub fn new(account: &'a Account) -> Self {
        let permits = account.budgets.incoming.each_ref().map(|budget| budget.empty_permit(&account.owner));
        Self { account, bytes: 0, permits, overflow: None, deadline: Instant::now() + MESSAGE_DEADLINE }
    }

    /// Makes room for `more` bytes of a message that is at most `longest` bytes in all.
    ///
    /// If half-read messages waited for the next piece of one budget, none might ever finish. So a message that no
    /// longer fits waits once, in another budget, for all that it may still need.
    pub async fn grow(&mut self, more: usize, longest: usize) -> Result<(), Reason> {
        if Instant::now() > self.deadline {
            return Err(Reason::new(
                Code::TIMEOUT,
                format!("a plain message took over {MESSAGE_DEADLINE:?} to arrive"),
            ));
        }
        let total = self.bytes + more;
        if total > SHORT_MESSAGE_BYTES
            && self.overflow.is_none()
            && self.permits[usize::from(total > MIB)].try_grow(more).is_err()
        {
            let Account { budgets, owner } = self.account;
            self.overflow = Some((budgets.overflow.acquire(owner, longest - self.bytes).await, longest));
            self.deadline = Instant::now() + MESSAGE_DEADLINE;
        }
        self.bytes = total;
        Ok(())
    }

    /// Keeps the message counted until the last copy of its body is dropped.
    pub fn attach_to(self, body: Bytes) -> Bytes {
        if self.bytes <= SHORT_MESSAGE_BYTES {
            return body;
        }
        let overflow = self.overflow.map(|(mut permit, longest)| {
            permit.shrink(longest - self.bytes);
            permit
        });
        self.permits.into_iter().chain(overflow).fold(body, |body, permit| permit.attach_to(body))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn peers_that_stall_in_long_messages_share_one_budget_and_leave_room_for_another() {
        let budgets = Budgets::new();
        let accounts = Vec::from_iter((0..50).map(|peer| budgets.of_peer(&peer.to_string())));
        let read = |account, mib| {
            let mut reservation = Reservation::new(account);
            let pieces =
                (0..16 * mib).take_while(|_| reservation.grow(64 * KIB, 32 * MIB).now_or_never().is_some()).count();
            (pieces * 64 * KIB, reservation)
        };
        let stalled = Vec::from_iter(accounts[1..].iter().map(|account| read(account, 31)));
        assert!(stalled.iter().map(|(bytes, _)| bytes).sum::<usize>() <= 320 * MIB);
        assert_eq!(read(&accounts[0], 1).0, MIB);
    }
}

//! A budget and its permits.

use std::{
    fmt,
    future::poll_fn,
    sync::Arc,
    task::{Poll, Waker},
};

use bytes::Bytes;
use bytesize::ByteSize;
use parking_lot::Mutex;

use super::{Owner, ledger::Ledger};

/// A handle: its clones draw on the same budget.
#[derive(Clone)]
pub struct Budget(Arc<Shared>);

struct Shared {
    what: &'static str,
    share: usize,
    counts_bytes: bool,
    ledger: Mutex<Ledger>,
}

impl Budget {
    /// A budget of things, of which one owner may hold `share`. `what` follows a number: "requests running".
    pub fn new(what: &'static str, share: usize) -> Self {
        Self(Arc::new(Shared { what, share, counts_bytes: false, ledger: Mutex::new(Ledger::new(share, 2 * share)) }))
    }

    /// A budget of bytes. `what` follows a size and "of": "request bodies". `share` should be several times the largest
    /// amount that is asked for at once, so that it still fits while others hold theirs.
    pub fn bytes(what: &'static str, share: usize) -> Self {
        Self(Arc::new(Shared { what, share, counts_bytes: true, ledger: Mutex::new(Ledger::new(share, 2 * share)) }))
    }

    /// Like [`Budget::new`], but owners do not compete. For things so cheap that any number of owners may have a share.
    pub fn per_owner(what: &'static str, share: usize) -> Self {
        Self(Arc::new(Shared {
            what,
            share,
            counts_bytes: false,
            ledger: Mutex::new(Ledger::new(share, usize::MAX / 2)),
        }))
    }

    /// For a total that something else fixes, such as the protocol. A tenth of it is kept for admins. If the share is
    /// over half of the rest, an owner may hold that same fraction of what the others leave.
    pub fn with_total(self, total: usize) -> Self {
        self.0.ledger.lock().set_total(total);
        self
    }

    /// What all owners hold together.
    pub fn used(&self) -> usize {
        self.0.ledger.lock().used()
    }

    pub fn held_by(&self, owner: &Owner) -> usize {
        self.0.ledger.lock().held(owner)
    }

    /// A permit for nothing yet, to grow as bytes arrive.
    pub fn empty_permit(&self, owner: &Owner) -> Permit {
        Permit { budget: self.clone(), owner: owner.clone(), amount: 0, ticket: None }
    }

    pub fn try_acquire(&self, owner: &Owner, amount: usize) -> Result<Permit, Exhausted> {
        let mut permit = self.empty_permit(owner);
        permit.try_grow(amount).map(|()| permit)
    }

    /// Waits until `amount` fits, or a whole share if it is more. Owners take turns. Safe to cancel.
    pub async fn acquire(&self, owner: &Owner, amount: usize) -> Permit {
        let mut permit = self.empty_permit(owner);
        permit.amount = amount.min(self.0.share);
        permit.ticket = self.0.ledger.lock().take_or_wait(owner, permit.amount);
        if let Some(ticket) = permit.ticket {
            let is_waiting = |waker: &Waker| self.0.ledger.lock().is_waiting(owner, ticket, waker);
            poll_fn(|cx| if is_waiting(cx.waker()) { Poll::Pending } else { Poll::Ready(()) }).await;
            permit.ticket = None;
        }
        permit
    }
}

/// An amount of a budget, given back when dropped.
pub struct Permit {
    budget: Budget,
    owner: Owner,
    amount: usize,
    /// Set only inside [`Budget::acquire`], while the amount may not have been granted yet.
    ticket: Option<u64>,
}

impl Permit {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// How much it could grow by now.
    pub fn available(&self) -> usize {
        self.budget.0.ledger.lock().available(&self.owner)
    }

    /// Grows by all of `more`, or not at all.
    pub fn try_grow(&mut self, more: usize) -> Result<(), Exhausted> {
        let Shared { what, share, counts_bytes, ref ledger } = *self.budget.0;
        let mut ledger = ledger.lock();
        if more > ledger.available(&self.owner) {
            let is_over_share = more > share - ledger.held(&self.owner);
            return Err(Exhausted { owner: self.owner.clone(), what, share, counts_bytes, is_over_share });
        }
        ledger.take(&self.owner, more);
        self.amount += more;
        Ok(())
    }

    /// Grows by as much of `more` as fits, and returns that.
    pub fn grow_up_to(&mut self, more: usize) -> usize {
        let mut ledger = self.budget.0.ledger.lock();
        let granted = more.min(ledger.available(&self.owner));
        ledger.take(&self.owner, granted);
        self.amount += granted;
        granted
    }

    /// Moves up to `amount` into a permit of its own.
    pub fn split(&mut self, amount: usize) -> Self {
        let mut part = self.budget.empty_permit(&self.owner);
        part.amount = amount.min(self.amount);
        self.amount -= part.amount;
        part
    }

    pub fn shrink(&mut self, by: usize) {
        drop(self.split(by));
    }

    /// The same bytes, which keep this permit until their last copy is dropped.
    pub fn attach_to(self, bytes: Bytes) -> Bytes {
        Arc::new(self).attach_shared(bytes)
    }

    /// The same for a permit that covers several forms of the same bytes.
    pub fn attach_shared(self: Arc<Self>, bytes: Bytes) -> Bytes {
        struct Counted {
            bytes: Bytes,
            _permit: Arc<Permit>,
        }

        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }

        Bytes::from_owner(Counted { bytes, _permit: self })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.amount == 0 && self.ticket.is_none() {
            return;
        }
        let mut ledger = self.budget.0.ledger.lock();
        if !self.ticket.is_some_and(|ticket| ledger.withdraw(&self.owner, ticket)) {
            ledger.give_back(&self.owner, self.amount);
        }
        let granted = ledger.grant();
        drop(ledger);
        granted.into_iter().for_each(Waker::wake);
    }
}

/// A budget has no room for an owner. Its sentence names a user, but never a cluster.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Exhausted {
    owner: Owner,
    what: &'static str,
    share: usize,
    counts_bytes: bool,
    /// Whether the owner would be refused even if nobody else held anything.
    is_over_share: bool,
}

impl fmt::Display for Exhausted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { owner, what, share, counts_bytes, is_over_share } = self;
        let share = if *counts_bytes { format!("{} of", ByteSize(*share as u64)) } else { share.to_string() };
        match owner {
            _ if !is_over_share => write!(f, "there is no room for more {what} at the moment; try again later"),
            Owner::Peer(_) | Owner::Tagged(_) => write!(f, "the limit of {share} {what} is reached; try again later"),
            Owner::Admin(user) | Owner::User(user) => {
                write!(f, "{user} has {share} {what}, the most for one user; end some, or try again later")
            }
        }
    }
}

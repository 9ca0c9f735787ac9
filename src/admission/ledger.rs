//! Who holds how much of one budget, and who waits for more. It has no lock or clock.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    task::Waker,
};

use super::Owner;

#[derive(Default)]
struct Account {
    held: usize,
    /// The amounts that the owner waits for, by ticket, and so in the order in which it asked.
    waiters: BTreeMap<u64, (usize, Waker)>,
    is_queued: bool,
}

#[derive(Default)]
pub struct Ledger {
    share: usize,
    /// What all owners may hold, without `admin_reserve`.
    total: usize,
    admin_reserve: usize,
    used: usize,
    accounts: HashMap<Owner, Account>,
    /// The owners that wait, admins first. Each gets one grant and then goes to the back.
    queue: VecDeque<Owner>,
    next_ticket: u64,
}

impl Ledger {
    pub fn new(share: usize, total: usize) -> Self {
        Self { share, total, admin_reserve: share.div_ceil(2), ..Self::default() }
    }

    pub fn set_total(&mut self, total: usize) {
        self.admin_reserve = total / 10;
        self.total = total - self.admin_reserve;
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn held(&self, owner: &Owner) -> usize {
        self.accounts.get(owner).map_or(0, |account| account.held)
    }

    /// How much more `owner` may take now.
    pub fn available(&self, owner: &Owner) -> usize {
        let reserve = if owner.is_admin() { self.admin_reserve } else { 0 };
        let held = self.held(owner);
        let left_by_others = (self.total + reserve).saturating_sub(self.used - held);
        let in_proportion = (left_by_others as u128 * self.share as u128).div_ceil(self.total.max(1) as u128);
        left_by_others.div_ceil(2).max(in_proportion as usize).min(self.share).saturating_sub(held)
    }

    pub fn take(&mut self, owner: &Owner, amount: usize) {
        if amount > 0 {
            self.used += amount;
            self.accounts.entry(owner.clone()).or_default().held += amount;
        }
    }

    pub fn give_back(&mut self, owner: &Owner, amount: usize) {
        let Some(account) = self.accounts.get_mut(owner) else { return };
        self.used -= amount;
        account.held -= amount;
        if account.held == 0 && !account.is_queued {
            self.accounts.remove(owner);
        }
    }

    /// Takes `amount` now, or returns the ticket with which it waits behind the owner's earlier ones.
    pub fn take_or_wait(&mut self, owner: &Owner, amount: usize) -> Option<u64> {
        if amount <= self.available(owner) && self.accounts.get(owner).is_none_or(|it| it.waiters.is_empty()) {
            self.take(owner, amount);
            return None;
        }
        self.next_ticket += 1;
        let account = self.accounts.entry(owner.clone()).or_default();
        account.waiters.insert(self.next_ticket, (amount, Waker::noop().clone()));
        if !std::mem::replace(&mut account.is_queued, true) {
            self.enqueue(owner.clone());
        }
        Some(self.next_ticket)
    }

    fn enqueue(&mut self, owner: Owner) {
        let place = if owner.is_admin() { self.queue.partition_point(Owner::is_admin) } else { self.queue.len() };
        self.queue.insert(place, owner);
    }

    /// Whether the ticket still waits. If so, `waker` is woken when it is granted.
    pub fn is_waiting(&mut self, owner: &Owner, ticket: u64, waker: &Waker) -> bool {
        let waiter = self.accounts.get_mut(owner).and_then(|account| account.waiters.get_mut(&ticket));
        waiter.map(|(_, registered)| registered.clone_from(waker)).is_some()
    }

    /// Returns `false` if the ticket was granted already.
    pub fn withdraw(&mut self, owner: &Owner, ticket: u64) -> bool {
        self.accounts.get_mut(owner).is_some_and(|account| account.waiters.remove(&ticket).is_some())
    }

    /// Grants every ticket that now fits, and returns whom to wake.
    pub fn grant(&mut self) -> Vec<Waker> {
        let (mut granted, mut place) = (Vec::new(), 0);
        // Stopping at an empty budget keeps a release cheap when a whole fleet waits.
        while let Some(owner) = self.queue.get(place).filter(|it| it.is_admin() || self.used < self.total) {
            let (owner, available) = (owner.clone(), self.available(owner));
            let account = self.accounts.get_mut(&owner).expect("a queued owner keeps its account");
            match account.waiters.first_entry() {
                Some(first) if first.get().0 > available => place += 1,
                Some(first) => {
                    let (amount, waker) = first.remove();
                    granted.push(waker);
                    self.take(&owner, amount);
                    self.queue.remove(place);
                    self.enqueue(owner);
                }
                None => {
                    account.is_queued = false;
                    self.queue.remove(place);
                    self.give_back(&owner, 0);
                }
            }
        }
        granted
    }
}

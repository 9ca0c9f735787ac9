//! Decides which piece a fetcher asks for next, and when. It has no socket, task or clock.
//!
//! A piece is asked for once, however many want it. Transfers take turns, and few asks are open at a time, because the
//! answers come in order: so a small transfer never waits long behind a large one.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use super::format::PIECE_BYTES;
use crate::message::{Reason, content::Digest};

/// The most asks that are open on one stream: 4 MiB, which fills 50 Mbit/s at 600 ms.
pub const MAX_OPEN_ASKS: usize = 64;
/// Two keep a slow link busy. Beyond them, as many are open as have been answered within this time, which is longer than
/// any round trip.
const OPEN_FOR: Duration = Duration::from_secs(4);
const MIN_OPEN_ASKS: usize = 2;
/// The stream stays open this long for the next transfer, which then finds its window grown.
const LINGER: Duration = Duration::from_secs(5);
/// Several times what a piece takes on the slowest link, while it yields to other traffic.
const STALLED_AFTER: Duration = Duration::from_secs(600);

type Waiter = oneshot::Sender<Result<(), Reason>>;

#[derive(Debug, PartialEq)]
pub enum Next {
    Ask(Digest),
    /// Until then, or until something changes.
    Wait(Instant),
    /// Nothing is wanted.
    Close,
    Stalled,
}

#[derive(Default)]
pub struct Schedule {
    /// Of every piece in `queue` and `open`.
    waiters: BTreeMap<Digest, Vec<Waiter>>,
    /// By turn, and then in the order of coming.
    queue: BTreeMap<(u64, u64), Digest>,
    wants: u64,
    wants_at_purge: u64,
    turn: u64,
    open: VecDeque<Digest>,
    answered: VecDeque<Instant>,
    last_progress: Option<Instant>,
    pub bytes_per_second: Option<u64>,
    /// When the last ask was made, and the bytes that the rate must allow from then before the next.
    last_ask: Option<(Instant, u64)>,
}

impl Schedule {
    /// `turn` is the transfer's own, and starts at 0. Dropping the receiver withdraws the want.
    pub fn want(&mut self, digest: Digest, turn: &mut u64) -> oneshot::Receiver<Result<(), Reason>> {
        // Withdrawn wants must not pile up. This seldom, their purge costs each want a constant time.
        if self.wants - self.wants_at_purge > self.queue.len() as u64 / 2 {
            let is_wanted = |digest: &Digest| !self.waiters[digest].iter().all(Waiter::is_closed);
            let withdrawn = Vec::from_iter(self.queue.extract_if(.., |_, digest| !is_wanted(digest)));
            withdrawn.iter().for_each(|(_, digest)| drop(self.waiters.remove(digest)));
            self.wants_at_purge = self.wants;
        }
        let (waiter, arrived) = oneshot::channel();
        let waiters = self.waiters.entry(digest).or_insert_with(|| {
            (*turn, self.wants) = (self.turn.max(*turn) + 1, self.wants + 1);
            self.queue.insert((*turn, self.wants), digest);
            Vec::new()
        });
        waiters.retain(|waiter| !waiter.is_closed());
        waiters.push(waiter);
        arrived
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn next(&mut self, now: Instant) -> Next {
        while let Some(first) = self.queue.first_entry()
            && self.waiters[first.get()].iter().all(Waiter::is_closed)
        {
            self.waiters.remove(&first.remove());
        }
        while self.answered.pop_front_if(|at| *at + OPEN_FOR < now).is_some() {}
        let last_progress = *self.last_progress.get_or_insert(now);
        let has_room = self.open.len() < (MIN_OPEN_ASKS + self.answered.len()).min(MAX_OPEN_ASKS);
        let allowed_at = self
            .last_ask
            .zip(self.bytes_per_second)
            .map_or(now, |((at, bytes), rate)| at + Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64));
        match self.queue.first_entry().filter(|_| has_room) {
            Some(_) if now < allowed_at => Next::Wait(allowed_at),
            Some(first) => {
                let ((turn, _), digest) = first.remove_entry();
                // A timer that fires a little late must not lower the rate.
                let at = if now - allowed_at < Duration::from_millis(50) { allowed_at } else { now };
                (self.turn, self.last_ask, self.last_progress) = (turn, Some((at, PIECE_BYTES as u64)), Some(now));
                self.open.push_back(digest);
                Next::Ask(digest)
            }
            None => match self.open.is_empty() {
                true if now < last_progress + LINGER => Next::Wait(last_progress + LINGER),
                true => Next::Close,
                false if now < last_progress + STALLED_AFTER => Next::Wait(last_progress + STALLED_AFTER),
                false => Next::Stalled,
            },
        }
    }

    /// What the next answer is for.
    pub fn awaited(&self) -> Option<Digest> {
        self.open.front().copied()
    }

    /// The awaited piece is in the cache and has this length, or cannot be had.
    pub fn handle_answer(&mut self, answer: Result<usize, Reason>, now: Instant) {
        let Some(digest) = self.open.pop_front() else { return };
        if let Some((_, owed)) = &mut self.last_ask {
            *owed = owed.saturating_sub(PIECE_BYTES.saturating_sub(*answer.as_ref().unwrap_or(&0)) as u64);
        }
        if answer.is_ok() && self.answered.len() < MAX_OPEN_ASKS {
            self.answered.push_back(now);
        }
        self.last_progress = Some(now);
        let answer = answer.map(drop);
        self.waiters.remove(&digest).into_iter().flatten().for_each(|waiter| drop(waiter.send(answer.clone())));
    }

    /// The stream has ended. Each transfer decides by itself when to try again.
    pub fn handle_broken(&mut self, reason: &Reason) {
        let ended = std::mem::replace(self, Self { bytes_per_second: self.bytes_per_second, ..Self::default() });
        (self.turn, self.last_ask) = (ended.turn, ended.last_ask);
        ended.waiters.into_values().flatten().for_each(|waiter| drop(waiter.send(Err(reason.clone()))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(number: u8) -> Digest {
        Digest([number; 32])
    }

    fn asks(schedule: &mut Schedule, now: Instant) -> Vec<u8> {
        std::iter::from_fn(|| if let Next::Ask(digest) = schedule.next(now) { Some(digest.0[0]) } else { None })
            .collect()
    }

    #[test]
    fn a_piece_is_asked_for_once_and_a_late_transfer_does_not_wait_for_an_earlier_one() {
        let (mut schedule, now, [mut large, mut same, mut small]) = (Schedule::default(), Instant::now(), [0; 3]);
        let mut waiters = Vec::from_iter((0..20).map(|number| schedule.want(digest(number), &mut large)));
        assert_eq!(asks(&mut schedule, now), [0, 1]);
        let mut second = schedule.want(digest(0), &mut same);
        let _small = schedule.want(digest(99), &mut small);
        drop(waiters.remove(2));
        schedule.handle_answer(Ok(PIECE_BYTES), now);
        assert_eq!([waiters[0].try_recv(), second.try_recv()], [Ok(Ok(())), Ok(Ok(()))]);
        assert_eq!(asks(&mut schedule, now), [99, 3]);
    }

    #[test]
    fn a_flood_of_new_transfers_neither_starves_an_old_one_nor_piles_up() {
        let (mut schedule, now, mut old) = (Schedule::default(), Instant::now(), 0);
        let _old = Vec::from_iter((0..10).map(|number| schedule.want(digest(number), &mut old)));
        for number in 0..10_000u32 {
            drop(schedule.want(Digest::of(&number.to_be_bytes()), &mut 0));
        }
        assert!(schedule.waiters.len() < 30, "{}", schedule.waiters.len());
        let mut asked = Vec::new();
        for number in 100..130 {
            let _new = schedule.want(digest(number), &mut 0);
            let Next::Ask(next) = schedule.next(now) else { panic!() };
            asked.push(next);
            schedule.handle_answer(Ok(1), now);
        }
        assert!(asked.contains(&digest(9)), "{asked:?}");
    }

    #[test]
    fn asks_keep_to_the_rate() {
        let (mut schedule, start, mut turn) = (Schedule::default(), Instant::now(), 0);
        schedule.bytes_per_second = Some(PIECE_BYTES as u64 / 2);
        let _waiters = Vec::from_iter((0..10).map(|number| schedule.want(digest(number), &mut turn)));
        let (mut now, mut times) = (start, Vec::new());
        while times.len() < 4 {
            match schedule.next(now) {
                Next::Ask(_) => {
                    times.push((now - start).as_secs());
                    schedule.handle_answer(Ok(if times.len() == 3 { PIECE_BYTES / 2 } else { PIECE_BYTES }), now);
                }
                Next::Wait(until) => now = until,
                other => panic!("{other:?}"),
            }
        }
        assert_eq!(times, [0, 2, 4, 5]);
    }
}

//! Electors against a model of the lock, on a virtual clock.

use std::time::{Duration, Instant};

use super::elector::{Elector, Holder, LockCall, LockReply, Record, Role, Timings, Version};

const SECOND: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);
const TIMINGS: Timings =
    Timings { lease: Duration::from_secs(15), renew_deadline: Duration::from_secs(10), retry: Duration::from_secs(2) };

#[derive(Default)]
struct Lock {
    held: Option<(Record, Version)>,
    writes: u64,
}

impl Lock {
    fn call(&mut self, call: LockCall) -> LockReply {
        if let LockCall::Write { record, replaces } = call {
            if replaces != self.held.as_ref().map(|(_, version)| version.clone()) {
                return LockReply::Conflict;
            }
            self.writes += 1;
            self.held = Some((record, Version(self.writes.to_string())));
        }
        self.held.clone().map_or(LockReply::Absent, |(record, version)| LockReply::Holds(record, version))
    }

    fn serve(&mut self, elector: &mut Elector, now: Instant) {
        while let Some(call) = elector.poll_call(now) {
            elector.handle_reply(self.call(call), now);
        }
    }

    /// Serves only this elector, and says how long it took to lead.
    fn until_leading(&mut self, elector: &mut Elector, start: Instant) -> Duration {
        let mut now = start;
        loop {
            self.serve(elector, now);
            if leads(elector, now) {
                return now - start;
            }
            now = elector.poll_deadline(now).unwrap();
        }
    }
}

/// All have one identity, as roots behind one address on hosts of one name do.
fn elector(instance: u64, now: Instant) -> Elector {
    let me = Holder { identity: "host_lb:8287".into(), instance: instance.to_string(), api_address: "lb:8289".into() };
    Elector::new(me, TIMINGS, instance, now)
}

fn leads(elector: &Elector, now: Instant) -> bool {
    matches!(elector.role(now), Role::Leader { .. })
}

#[test]
fn a_rival_waits_out_the_lease_unless_it_was_released_or_is_its_own() {
    let (mut lock, start) = (Lock::default(), Instant::now());
    assert_eq!(lock.until_leading(&mut elector(1, start), start), Duration::ZERO);
    assert_eq!(lock.until_leading(&mut elector(1, start), start), Duration::ZERO, "a restart");
    let mut second = elector(2, start);
    assert_eq!(lock.until_leading(&mut second, start), TIMINGS.lease);

    let now = start + TIMINGS.lease;
    second.release(now);
    assert!(!leads(&second, now));
    lock.serve(&mut second, now);
    assert!(second.is_released());
    assert_eq!(lock.until_leading(&mut elector(3, now), now), Duration::ZERO);
    assert_eq!(lock.held.unwrap().0.transitions, 2);
}

#[test]
fn a_renewal_counts_from_when_it_was_sent_and_a_lapsed_term_never_resumes() {
    let (mut lock, start) = (Lock::default(), Instant::now());
    let mut leader = elector(1, start);
    lock.serve(&mut leader, start);
    let reply = lock.call(leader.poll_call(start + 2 * SECOND).unwrap());
    assert_eq!(leader.role(start + 10 * SECOND), Role::Candidate);
    leader.handle_reply(reply, start + 11 * SECOND);
    assert_eq!(leader.role(start + 11 * SECOND), Role::Leader { term: 2, until: start + 12 * SECOND });
}

#[test]
fn deleting_the_lock_does_not_end_its_lease() {
    let (mut lock, start) = (Lock::default(), Instant::now());
    let (mut leader, mut rival) = (elector(1, start), elector(2, start));
    lock.serve(&mut leader, start);
    lock.serve(&mut rival, start);
    lock.held = None;
    let now = start + 2 * SECOND;
    lock.serve(&mut rival, now);
    assert!(lock.held.is_none());
    lock.serve(&mut leader, now);
    assert_eq!(leader.role(now), Role::Leader { term: 1, until: now + 10 * SECOND });
}

#[test]
fn slow_and_lost_calls_never_give_two_leaders_and_one_leads_once_they_stop() {
    for seed in 0..40 {
        let (mut random, mut lock, mut now) = (fastrand::Rng::with_seed(seed), Lock::default(), Instant::now());
        let mut electors: Vec<_> = (0..3).map(|instance| elector(instance, now)).collect();
        // A call on its way to the lock, with whoever still waits for it; and a reply on its way back.
        let mut calls: Vec<(Instant, Option<usize>, LockCall)> = Vec::new();
        let mut replies: Vec<(Instant, usize, LockReply)> = Vec::new();
        let mut leaders = 0;
        for tick in 0..4000 {
            now += TICK;
            let mut fault = || (tick < 3000 && random.u8(..8) == 0).then(|| TICK * random.u32(..200));
            for (index, elector) in electors.iter_mut().enumerate() {
                let Some(call) = elector.poll_call(now) else { continue };
                let given_up = fault().inspect(|after| replies.push((now + *after, index, LockReply::Failed)));
                calls.push((now + fault().unwrap_or_default(), given_up.is_none().then_some(index), call));
            }
            for (_, caller, call) in calls.extract_if(.., |(due, ..)| *due <= now) {
                let reply = lock.call(call);
                replies.extend(caller.map(|index| (now + fault().unwrap_or_default(), index, reply)));
            }
            for (_, index, reply) in replies.extract_if(.., |(due, ..)| *due <= now) {
                electors[index].handle_reply(reply, now);
            }
            leaders = electors.iter().filter(|elector| leads(elector, now)).count();
            assert!(leaders <= 1, "seed {seed}, tick {tick}");
        }
        assert_eq!(leaders, 1, "seed {seed}");
    }
}

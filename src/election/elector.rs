//! One root's part in the election, with no I/O: replies and the time go in, calls on the lock come out.
//!
//! No two electors lead at once, as long as the lock applies a write only to the version that it names. A leader
//! counts its renew deadline from before it sent a write, and a rival counts the longer lease from after it saw that
//! write, each on its own monotonic clock. The times inside the record are for people, and are never read.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub struct Timings {
    /// How long rivals wait after the last change of the lock. Whole seconds, as the record has no finer unit.
    pub lease: Duration,
    /// How long a leader goes on after its last renewal. Shorter than `lease`.
    pub renew_deadline: Duration,
    /// The pause between calls. Shorter than `renew_deadline`.
    pub retry: Duration,
}

/// Who holds the lock.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holder {
    /// `HOSTNAME_ADDRESS` for a root, and anything for another program.
    pub identity: String,
    /// Tells apart roots that have one identity. Two processes share it only if the first is surely dead.
    pub instance: String,
    pub api_address: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// `None` once released.
    pub holder: Option<Holder>,
    pub lease: Duration,
    pub transitions: u32,
}

/// Changes with every write of the lock.
#[derive(Clone, Debug, PartialEq)]
pub struct Version(pub String);

#[derive(Clone, Debug, PartialEq)]
pub enum LockCall {
    Read,
    /// Applies only if the lock is still at `replaces`, or still absent for `None`.
    Write {
        record: Record,
        replaces: Option<Version>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum LockReply {
    /// What was read, or what has just been written.
    Holds(Record, Version),
    Absent,
    /// The write did not apply, as the lock had changed.
    Conflict,
    /// No answer, or a refusal. A write may have applied, or may yet.
    Failed,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// A term that has reached its `until` never resumes.
    Leader {
        term: u64,
        until: Instant,
    },
    Follower(Holder),
    /// Nobody is known to lead.
    Candidate,
}

struct Seen {
    record: Record,
    /// `None` if the lock has since been deleted, which ends nobody's lease.
    version: Option<Version>,
    expires: Instant,
}

enum Step {
    Read(Instant),
    Reading,
    Write(Instant),
    Writing { sent: Instant },
    Done,
}

pub struct Elector {
    me: Holder,
    timings: Timings,
    random: fastrand::Rng,
    step: Step,
    seen: Option<Seen>,
    term: u64,
    leads_until: Option<Instant>,
    releasing: bool,
}

impl Elector {
    pub fn new(me: Holder, timings: Timings, seed: u64, now: Instant) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { me, timings, random, step: Step::Read(now), seen: None, term: 0, leads_until: None, releasing: false }
    }

    pub fn role(&self, now: Instant) -> Role {
        match (self.leads_until, self.rival(now)) {
            (Some(until), _) if now < until => Role::Leader { term: self.term, until },
            (_, Some((holder, _))) => Role::Follower(holder.clone()),
            _ => Role::Candidate,
        }
    }

    /// The next call, if one is due. Each must get exactly one reply before there is another.
    pub fn poll_call(&mut self, now: Instant) -> Option<LockCall> {
        match self.step {
            Step::Read(due) if due <= now => {
                self.step = Step::Reading;
                Some(LockCall::Read)
            }
            Step::Write(due) if due <= now => {
                self.step = Step::Writing { sent: now };
                let replaces = self.seen.as_ref().and_then(|seen| seen.version.clone());
                Some(LockCall::Write { record: self.next_record(), replaces })
            }
            _ => None,
        }
    }

    /// When a call is next due, or the role may change by itself.
    pub fn poll_deadline(&self, now: Instant) -> Option<Instant> {
        let call = match self.step {
            Step::Read(due) | Step::Write(due) => Some(due),
            _ => None,
        };
        let rival = self.rival(now).map(|(_, expires)| expires);
        [call, self.leads_until.filter(|until| now < *until), rival].into_iter().flatten().min()
    }

    pub fn handle_reply(&mut self, reply: LockReply, now: Instant) {
        self.step = match (&self.step, reply) {
            (Step::Reading, LockReply::Holds(record, version)) => {
                self.observe(record, version, now);
                self.after_read(now)
            }
            (Step::Reading, LockReply::Absent) => {
                if let Some(seen) = self.seen.as_mut().filter(|seen| seen.version.is_some()) {
                    // Its holder may have renewed it just before it went.
                    (seen.version, seen.expires) = (None, now + seen.record.lease);
                }
                self.after_read(now)
            }
            (&Step::Writing { sent }, LockReply::Holds(record, version)) => {
                self.observe(record, version, now);
                self.after_write(sent, now)
            }
            (Step::Writing { .. }, LockReply::Conflict) => Step::Read(now),
            (Step::Reading | Step::Writing { .. }, _) => Step::Read(now + self.pause()),
            _ => return,
        };
    }

    /// Stops leading at once, and then frees the lock if it is this root's. LockCall it only when dispatching has stopped.
    pub fn release(&mut self, now: Instant) {
        (self.releasing, self.leads_until) = (true, None);
        self.step = match self.step {
            Step::Write(_) if self.is_mine() => Step::Write(now),
            Step::Read(_) | Step::Write(_) => Step::Read(now),
            _ => return,
        };
    }

    pub fn is_released(&self) -> bool {
        matches!(self.step, Step::Done)
    }

    fn holder(&self) -> Option<&Holder> {
        self.seen.as_ref()?.record.holder.as_ref()
    }

    fn is_mine(&self) -> bool {
        self.holder() == Some(&self.me)
    }

    /// Another holder, while its lease lasts.
    fn rival(&self, now: Instant) -> Option<(&Holder, Instant)> {
        let expires = self.seen.as_ref()?.expires;
        self.holder().filter(|holder| **holder != self.me && now < expires).map(|holder| (holder, expires))
    }

    fn next_record(&self) -> Record {
        let taken = |seen: &Seen| seen.record.transitions.saturating_add(u32::from(!self.is_mine()));
        let transitions = self.seen.as_ref().map_or(0, taken);
        if self.releasing {
            Record { holder: None, lease: Duration::from_secs(1), transitions }
        } else {
            Record { holder: Some(self.me.clone()), lease: self.timings.lease, transitions }
        }
    }

    fn observe(&mut self, mut record: Record, version: Version, now: Instant) {
        if self.seen.as_ref().is_some_and(|seen| seen.version.as_ref() == Some(&version)) {
            return;
        }
        if record.lease.is_zero() {
            record.lease = self.timings.lease;
        }
        self.seen = Some(Seen { expires: now + record.lease, record, version: Some(version) });
        if !self.is_mine() {
            self.leads_until = None;
        }
    }

    fn after_read(&mut self, now: Instant) -> Step {
        if self.releasing && !self.is_mine() {
            return Step::Done;
        }
        match self.rival(now) {
            Some((_, expires)) => Step::Read(expires.min(now + self.pause())),
            None => Step::Write(now),
        }
    }

    fn after_write(&mut self, sent: Instant, now: Instant) -> Step {
        if self.releasing {
            return self.after_read(now);
        }
        if self.leads_until.is_none_or(|until| until <= now) {
            self.term += 1;
        }
        self.leads_until = Some(sent + self.timings.renew_deadline);
        Step::Write(sent + self.timings.retry)
    }

    /// Jittered, so that rivals do not keep colliding.
    fn pause(&mut self) -> Duration {
        self.timings.retry.mul_f64(0.8 + 0.2 * self.random.f64())
    }
}

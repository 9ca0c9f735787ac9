//! What the root knows of one cluster in a rollout, and what follows from that alone.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::protocol::{Attempt, Offer, Order, Phase, Staging, Status, Step, Target};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(deserialize = "R: Deserialize<'de>, X: Deserialize<'de>"))]
pub struct Placement<R, X> {
    /// From 0. `None` while it is skipped or untargeted.
    pub(super) wave: Option<u32>,
    /// What it is to stage.
    pub(super) offer: Option<Offer<Target<R>>>,
    /// The last go-ahead, which it may or may not have got. Its next status settles that.
    pub(super) go_ahead: Option<GoAhead<R>>,
    pub(super) failure: Option<Failure<R>>,
    /// No failure of an attempt up to this number counts any more.
    #[serde(default)]
    pub(super) excused: u64,
    /// What was healthy here before the last go-ahead.
    pub(super) before: Option<R>,
    /// Whether it took a revision that has been rolled back.
    pub(super) must_return: bool,
    pub(super) removal: Option<(u64, X)>,
    /// Whether a removal has been called off, and the site has yet to say what is left.
    pub(super) was_removing: bool,
    /// `None` until it has been asked.
    pub(super) status: Option<Status<Target<R>>>,
    pub(super) last_number: u64,
    #[serde(skip)]
    pub(super) derived: Derived<R>,
}

/// What a new leader works out again.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Derived<R> {
    pub wanted: Option<Target<R>>,
    pub is_targeted: bool,
    pub obstacle: Option<String>,
    /// Whether the go-ahead may still be sent. Once anything has spoken against that, the site is asked first.
    pub may_send_start: bool,
    pub has_lost_disk: bool,
    pub degraded_since: Option<Duration>,
    /// The save that its order waits for.
    pub ticket: u64,
}

impl<R> Default for Derived<R> {
    fn default() -> Self {
        let (is_targeted, obstacle, may_send_start, has_lost_disk, degraded_since, ticket) = Default::default();
        Self { wanted: None, is_targeted, obstacle, may_send_start, has_lost_disk, degraded_since, ticket }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct GoAhead<R> {
    pub offer: Offer<Target<R>>,
    pub at: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Failure<R> {
    pub attempt: Attempt,
    pub target: Target<R>,
    pub error: String,
}

impl<R, X> Default for Placement<R, X> {
    fn default() -> Self {
        Self {
            wave: None,
            offer: None,
            go_ahead: None,
            failure: None,
            excused: 0,
            before: None,
            must_return: false,
            removal: None,
            was_removing: false,
            status: None,
            last_number: 0,
            derived: Derived::default(),
        }
    }
}

impl<R: Clone + PartialEq, X: Clone> Placement<R, X> {
    pub fn applied(&self) -> Option<&R> {
        self.status.as_ref()?.applied.as_ref().map(|target| &target.revision)
    }

    pub fn healthy(&self) -> Option<&R> {
        self.status.as_ref()?.healthy.as_ref().map(|target| &target.revision)
    }

    /// Whether it has yet to take, or to finish trying, what it should run.
    pub fn is_behind(&self) -> bool {
        self.offer.is_some() || self.is_on_trial()
    }

    /// A site that is silent has ended its trial by itself after its soak and a few deadlines.
    pub fn may_be_on_trial(&self, now: Duration) -> bool {
        let is_recent = |GoAhead { offer, at }: &GoAhead<R>| {
            now < at.saturating_add(offer.terms.soak).saturating_add(offer.terms.deadline.saturating_mul(4))
        };
        self.is_on_trial() && self.go_ahead.as_ref().is_some_and(is_recent)
    }

    pub fn is_targeted(&self) -> bool {
        self.derived.is_targeted
    }

    pub fn is_removing(&self) -> bool {
        self.removal.is_some()
    }

    /// Whether anything may have been applied there.
    pub fn may_have_objects(&self) -> bool {
        self.go_ahead.is_some() || self.applied().is_some() || self.was_removing
    }

    /// Whether it has never said what it runs, and has no order but to say so.
    pub fn is_unknown(&self) -> bool {
        self.status.is_none() && self.removal.is_none() && self.offer.is_none()
    }

    /// Every revision that it runs, or may be told to.
    pub fn revisions(&self) -> impl Iterator<Item = &R> {
        let offers = self.offer.iter().chain(self.go_ahead.iter().map(|it| &it.offer)).map(|offer| &offer.target);
        let targets = offers.chain(self.status.iter().flat_map(Status::targets));
        targets.map(|target| &target.revision).chain(&self.before)
    }

    /// Whether the two differ only in what a new leader works out, or asks the site, again.
    pub(super) fn is_stored_as(&self, mut other: Self) -> bool
    where
        X: PartialEq,
    {
        other.derived.clone_from(&self.derived);
        if let (Some(own), Some(other)) = (&self.status, &mut other.status) {
            other.staging.clone_from(&own.staging);
        }
        *self == other
    }

    pub(super) fn excuse_failure_unless(&mut self, revision: &R) {
        let failure = self.failure.as_ref().filter(|failure| failure.target.revision != *revision);
        self.excused = failure.map_or(self.excused, |failure| failure.attempt.number);
    }

    /// From the clock, so that no number comes twice when a record is lost.
    pub(super) fn next_number(&mut self, now: Duration) -> u64 {
        self.last_number = self.last_number.saturating_add(1).max(now.as_millis() as u64);
        self.last_number
    }

    /// Of the last go-ahead, if the site is known to have got it.
    pub(super) fn phase(&self) -> Option<&Phase> {
        let (started, phase) = self.status.as_ref()?.trial.as_ref()?;
        (started.attempt == self.go_ahead.as_ref()?.offer.attempt).then_some(phase)
    }

    pub(super) fn staging(&self) -> Option<&Staging> {
        let (attempt, staging) = self.status.as_ref()?.staging.as_ref()?;
        (*attempt == self.offer.as_ref()?.attempt).then_some(staging)
    }

    pub(super) fn trouble(&self) -> Option<&str> {
        self.status.as_ref()?.trouble.as_deref()
    }

    /// Whether it has had a go-ahead, and has neither passed nor failed.
    pub(super) fn is_on_trial(&self) -> bool {
        self.go_ahead.is_some() && matches!(self.phase(), None | Some(Phase::Applying | Phase::Soaking))
    }

    pub(super) fn is_returning(&self) -> bool {
        matches!(self.phase(), Some(Phase::Failed { is_returning: true, .. }))
    }

    /// What it runs, or is on its way to without another order. `None` if it is left with a revision that failed.
    pub(super) fn heading_for(&self) -> Option<&Target<R>> {
        if let Some(go_ahead) = self.go_ahead.as_ref().filter(|_| self.is_on_trial()) {
            return Some(&go_ahead.offer.target);
        }
        let status = self.status.as_ref()?;
        status.healthy.as_ref().filter(|_| self.is_returning() || status.applied == status.healthy)
    }

    pub(super) fn handle_status(&mut self, mut status: Status<Target<R>>, knows: impl Fn(&R) -> bool, now: Duration) {
        status.clean();
        self.was_removing = false;
        let is_known = |known: &&mut Status<Target<R>>| known.targets().any(|target| knows(&target.revision));
        let to_recover = self.status.as_mut().filter(|known| status.is_blank() && is_known(known));
        self.derived.has_lost_disk = to_recover.is_some();
        let status = match to_recover {
            Some(known) => {
                (known.staging, known.removal) = (status.staging, None);
                &*known
            }
            None => self.status.insert(status),
        };
        let started = status.trial.as_ref();
        let is_staged = |attempt| status.staging == Some((attempt, Staging::Ready));
        match &self.go_ahead {
            Some(it) if self.derived.may_send_start && is_staged(it.offer.attempt) => {}
            Some(it) if started.is_some_and(|(offer, _)| offer.attempt == it.offer.attempt) => {
                self.derived.may_send_start = false;
            }
            // It never got the go-ahead, or it runs what this root has no record of.
            _ => {
                self.go_ahead = started.map(|(offer, _)| GoAhead { offer: offer.clone(), at: now });
                self.derived.may_send_start = false;
            }
        }
        let failed = match (self.staging(), self.phase()) {
            (Some(Staging::Failed(error)), _) => self.offer.as_ref().map(|offer| (offer, error)),
            (_, Some(Phase::Failed { error, .. })) => self.go_ahead.as_ref().map(|it| (&it.offer, error)),
            _ => None,
        };
        let is_news = |(offer, _): &(&Offer<_>, _)| {
            self.failure.as_ref().is_none_or(|known| known.attempt.number < offer.attempt.number)
        };
        if let Some((offer, error)) = failed.filter(is_news) {
            self.failure = Some(Failure { attempt: offer.attempt, target: offer.target.clone(), error: error.clone() });
        }
        // After going back, a cluster still shows why it had to.
        if let Some(GoAhead { offer, .. }) = self.go_ahead.as_ref().filter(|_| self.phase() == Some(&Phase::Passed)) {
            self.failure.take_if(|failure| {
                let is_way_back = offer.terms.is_rollback && offer.target.revision != failure.target.revision;
                failure.attempt.number < offer.attempt.number && !is_way_back
            });
        }
        let is_degraded = self.trouble().is_some() && !self.is_on_trial();
        self.derived.degraded_since = is_degraded.then(|| self.derived.degraded_since.unwrap_or(now));
    }

    /// `None` if the site has heard all that it needs to.
    pub(super) fn order(&self) -> Option<Order<Target<R>, X>> {
        let (status, is_lost) = (self.status.as_ref(), self.derived.has_lost_disk);
        let has_leftovers = status.is_none_or(|status| status.staging.is_some() || status.removal.is_some());
        let step = match (&self.removal, &self.go_ahead, &self.offer) {
            (Some((number, _)), ..) if status.and_then(|it| it.removal.as_ref()).is_some_and(|it| it.0 == *number) => {
                return None;
            }
            (Some((number, how)), ..) => Step::Remove(*number, how.clone()),
            (_, Some(go_ahead), _) if self.derived.may_send_start => Step::Start(go_ahead.offer.attempt),
            (.., Some(offer)) if is_lost || self.staging().is_none() => Step::Stage(offer.clone()),
            (_, go_ahead, None) if is_lost || has_leftovers || (go_ahead.is_some() && self.phase().is_none()) => {
                Step::Keep
            }
            _ => return None,
        };
        // A site that has lost its disk would otherwise say that it had nothing to remove.
        let needs_recovery = is_lost || self.removal.is_some();
        Some(Order { step, recovery: status.filter(|_| needs_recovery).cloned().map(Box::new) })
    }
}

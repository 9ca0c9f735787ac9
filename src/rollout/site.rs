//! A site's end of a rollout: what it has staged, is trying and last found healthy, and when it goes back by itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::protocol::{Attempt, Offer, Order, Phase, Removal, Staging, Status, Step};

/// What a revision is left of its deadline after a restart, however long the site was down.
const GRACE_AFTER_RESTART: Duration = Duration::from_secs(60);

/// The driver stores it, and does the [`Work`] that it names. It also stages whatever [`Installation::to_stage`] gives.
#[derive(Clone, Serialize, Deserialize)]
pub struct Installation<T, X> {
    /// Not stored: the root offers it again.
    #[serde(skip, default = "Option::default")]
    staging: Option<(Offer<T>, Staging)>,
    trial: Option<Trial<T>>,
    applied: Option<T>,
    healthy: Option<T>,
    removal: Option<(u64, X, Removal)>,
    #[serde(skip)]
    trouble: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Trial<T> {
    offer: Offer<T>,
    phase: Phase,
    deadline: Duration,
    /// While it soaks, since when it has been healthy without a break.
    #[serde(skip)]
    healthy_since: Option<Duration>,
}

/// When it changes, the driver drops what it was doing.
#[derive(Clone, Debug, PartialEq)]
pub enum Work<T, X> {
    Idle,
    /// Check it, call `handle_applying`, apply it, and once it is healthy call `handle_applied`.
    Apply(Offer<T>),
    /// Call `handle_health` often.
    Soak(T),
    /// Apply it again, and once it is healthy call `handle_returned`.
    Return(T),
    /// Call `handle_health` now and then, and repair it.
    Watch(T),
    Remove(X),
}

impl<T, X> Default for Installation<T, X> {
    fn default() -> Self {
        Self { staging: None, trial: None, applied: None, healthy: None, removal: None, trouble: None }
    }
}

impl<T> Trial<T> {
    fn new(offer: Offer<T>, phase: Phase, now: Duration) -> Self {
        Self { deadline: now.saturating_add(offer.terms.deadline), offer, phase, healthy_since: None }
    }
}

impl<T: Clone + PartialEq, X: Clone> Installation<T, X> {
    /// For what runs without ever having been rolled out.
    pub fn running(target: T) -> Self {
        Self { applied: Some(target.clone()), healthy: Some(target), ..Self::default() }
    }

    /// Call it on what was stored. The clock may have been set meanwhile, in either direction.
    pub fn restart(&mut self, now: Duration) {
        if let Some(trial) = &mut self.trial {
            let (whole, left) = (trial.offer.terms.deadline, trial.deadline.saturating_sub(now));
            trial.deadline = now.saturating_add(left.max(GRACE_AFTER_RESTART).min(whole));
        }
    }

    pub fn handle_order(&mut self, Order { step, recovery }: Order<T, X>, now: Duration) {
        if let Some(known) =
            recovery.filter(|_| self.trial.is_none() && self.applied.is_none() && self.removal.is_none())
        {
            self.trial = known.trial.map(|(offer, phase)| Trial::new(offer, phase, now));
            (self.applied, self.healthy) = (known.applied, known.healthy);
        }
        if !matches!(step, Step::Remove(..)) && self.removal.take().is_some() {
            self.trouble = None;
        }
        match step {
            Step::Keep => self.staging = None,
            Step::Stage(offer) if self.staging.as_ref().is_some_and(|(staged, _)| staged.attempt == offer.attempt) => {}
            Step::Stage(offer) => self.staging = Some((offer, Staging::Fetching)),
            Step::Start(attempt) => {
                let is_meant = |it: &mut (Offer<T>, Staging)| it.0.attempt == attempt && it.1 == Staging::Ready;
                if let Some((offer, _)) = self.staging.take_if(is_meant) {
                    (self.trial, self.trouble) = (Some(Trial::new(offer, Phase::Applying, now)), None);
                }
            }
            Step::Remove(number, _) if self.removal.as_ref().is_some_and(|removal| removal.0 == number) => {}
            Step::Remove(number, how) => {
                // What is half removed is no longer healthy, should the removal be called off.
                (self.staging, self.trial, self.healthy, self.trouble) = (None, None, None, None);
                self.removal = Some((number, how, Removal::Running));
            }
        }
    }

    /// It stays the same until the offer is started or withdrawn.
    pub fn to_stage(&self) -> Option<&Offer<T>> {
        self.staging.as_ref().map(|(offer, _)| offer)
    }

    pub fn handle_staging(&mut self, attempt: Attempt, progress: Staging) {
        if let Some((_, staging)) = self.staging.as_mut().filter(|(offer, _)| offer.attempt == attempt) {
            *staging = progress;
        }
    }

    pub fn work(&self) -> Work<T, X> {
        match (&self.removal, self.trial.as_ref().map(|trial| (&trial.offer, &trial.phase)), &self.healthy) {
            (Some((_, how, Removal::Running)), ..) => Work::Remove(how.clone()),
            (Some(_), ..) => Work::Idle,
            (_, Some((offer, Phase::Applying)), _) => Work::Apply(offer.clone()),
            (_, Some((offer, Phase::Soaking)), _) => Work::Soak(offer.target.clone()),
            (_, Some((_, Phase::Failed { is_returning: true, .. })), Some(healthy)) => Work::Return(healthy.clone()),
            (.., Some(healthy)) if self.applied == self.healthy => Work::Watch(healthy.clone()),
            _ => Work::Idle,
        }
    }

    pub fn applied(&self) -> Option<&T> {
        self.applied.as_ref()
    }

    pub fn healthy(&self) -> Option<&T> {
        self.healthy.as_ref()
    }

    /// All that it may yet need.
    pub fn targets(&self) -> impl Iterator<Item = &T> {
        let trial = self.trial.iter().filter(|trial| !matches!(trial.phase, Phase::Failed { .. }));
        let offers = self.to_stage().into_iter().chain(trial.map(|trial| &trial.offer));
        offers.map(|offer| &offer.target).chain(&self.applied).chain(&self.healthy)
    }

    /// The present work is about to change the cluster.
    pub fn handle_applying(&mut self) {
        match self.work() {
            Work::Apply(Offer { target, .. }) | Work::Return(target) => self.applied = Some(target),
            _ => {}
        }
    }

    /// What the present work is waiting for.
    pub fn handle_trouble(&mut self, cause: String) {
        self.trouble = Some(cause);
    }

    pub fn handle_applied(&mut self, now: Duration) {
        if self.begin_soak() {
            self.handle_health(None, now);
        }
    }

    /// For a driver that times the soak itself, and then calls `handle_passed`. Returns false unless it was applying.
    pub fn begin_soak(&mut self) -> bool {
        let trial = self.trial.as_mut().filter(|trial| trial.phase == Phase::Applying);
        trial.map(|trial| (trial.phase, self.trouble) = (Phase::Soaking, None)).is_some()
    }

    /// It holds also if another attempt has begun meanwhile.
    pub fn handle_passed(&mut self, offer: &Offer<T>) {
        self.healthy = Some(offer.target.clone());
        self.trial.iter_mut().filter(|it| it.offer.attempt == offer.attempt).for_each(|it| it.phase = Phase::Passed);
    }

    /// Gives up an attempt with no verdict, as if its go-ahead had never come. What was healthy runs again.
    pub fn withdraw(&mut self) {
        (self.trial, self.applied, self.trouble) = (None, self.healthy.clone(), None);
    }

    pub fn handle_health(&mut self, trouble: Option<String>, now: Duration) {
        self.trouble = trouble;
        let Some(trial) = self.trial.as_mut().filter(|trial| trial.phase == Phase::Soaking) else { return };
        trial.healthy_since = self.trouble.is_none().then(|| trial.healthy_since.unwrap_or(now));
        if trial.healthy_since.is_some_and(|since| now.saturating_sub(since) >= trial.offer.terms.soak) {
            trial.phase = Phase::Passed;
            self.healthy = Some(trial.offer.target.clone());
        }
    }

    pub fn handle_failure(&mut self, error: String) {
        let is_open = |trial: &&mut Trial<T>| matches!(trial.phase, Phase::Applying | Phase::Soaking);
        if let Some(trial) = self.trial.as_mut().filter(is_open) {
            let is_returning = trial.offer.terms.rolls_back && self.healthy.is_some() && self.applied != self.healthy;
            (trial.phase, self.trouble) = (Phase::Failed { error, is_returning }, None);
        }
    }

    pub fn handle_returned(&mut self) {
        if let Some(Trial { phase: Phase::Failed { is_returning, .. }, .. }) = &mut self.trial {
            (*is_returning, self.trouble) = (false, None);
        }
    }

    pub fn handle_removed(&mut self) {
        if let Some((.., removal)) = &mut self.removal {
            (*removal, self.applied, self.trouble) = (Removal::Done, None, None);
        }
    }

    /// A revision that is healthy at its deadline may finish its soak, but fails at the next trouble.
    pub fn poll_deadline(&self) -> Option<Duration> {
        let is_due = |trial: &&Trial<T>| match trial.phase {
            Phase::Applying => true,
            Phase::Soaking => self.trouble.is_some(),
            _ => false,
        };
        self.trial.as_ref().filter(is_due).map(|trial| trial.deadline)
    }

    pub fn handle_deadline(&mut self, now: Duration) {
        if let Some(trial) = self.trial.as_ref().filter(|_| self.poll_deadline().is_some_and(|due| due <= now)) {
            let cause = self.trouble.as_deref().unwrap_or("it was still being applied");
            let deadline = humantime::format_duration(trial.offer.terms.deadline);
            self.handle_failure(format!("{cause} (not healthy within {deadline})"));
        }
    }

    pub fn status(&self) -> Status<T> {
        Status {
            staging: self.staging.as_ref().map(|(offer, staging)| (offer.attempt, staging.clone())),
            trial: self.trial.as_ref().map(|trial| (trial.offer.clone(), trial.phase.clone())),
            applied: self.applied.clone(),
            healthy: self.healthy.clone(),
            removal: self.removal.as_ref().map(|(number, _, removal)| (*number, removal.clone())),
            trouble: self.trouble.clone(),
        }
    }

    /// Whether there is nothing to store. A removal that is done may be forgotten, as the root repeats its order.
    pub fn is_empty(&self) -> bool {
        self.targets().next().is_none() && self.trial.is_none() && !matches!(self.removal, Some((.., Removal::Running)))
    }
}

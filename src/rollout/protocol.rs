//! What the root tells a site, and what the site says back. Every order is safe to repeat.
//!
//! The driver must send a site one order at a time, and the site must ignore any that a later one has overtaken. A status
//! then settles what became of every order before it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::text;

/// A revision as one cluster gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target<R> {
    pub revision: R,
    /// A hash of what the cluster fills in, so that a change of that is applied too.
    pub inputs: u64,
}

/// One try of one revision at one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// The serial of the rollout that it belongs to.
    pub rollout: u64,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub soak: Duration,
    pub deadline: Duration,
    /// Whether the site goes back by itself when the revision fails.
    pub rolls_back: bool,
    /// Whether this is itself the way back.
    pub is_rollback: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer<T> {
    pub attempt: Attempt,
    pub target: T,
    pub terms: Terms,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order<T, X> {
    pub step: Step<T, X>,
    /// What the site last reported, for one that has lost its disk. Any other ignores it.
    pub recovery: Option<Box<Status<T>>>,
}

/// `X` says how to remove.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step<T, X> {
    /// Go on with what runs, and drop what is staged.
    Keep,
    /// Fetch this, and change nothing yet.
    Stage(Offer<T>),
    /// The go-ahead for what is staged.
    Start(Attempt),
    Remove(u64, X),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Staging {
    Fetching,
    /// It goes on trying, but nothing has arrived for a while.
    Stalled(String),
    Ready,
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Applying,
    Soaking,
    /// It has been healthy for the whole soak.
    Passed,
    Failed {
        error: String,
        is_returning: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Removal {
    Running,
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status<T> {
    pub staging: Option<(Attempt, Staging)>,
    /// The last attempt that it started.
    pub trial: Option<(Offer<T>, Phase)>,
    pub applied: Option<T>,
    /// The last to pass its soak.
    pub healthy: Option<T>,
    pub removal: Option<(u64, Removal)>,
    /// Why what it is applying, running or removing is not as it should be.
    pub trouble: Option<String>,
}

impl<T> Default for Status<T> {
    fn default() -> Self {
        Self { staging: None, trial: None, applied: None, healthy: None, removal: None, trouble: None }
    }
}

impl<T> Offer<T> {
    pub fn try_map<U>(&self, map: impl FnOnce(&T) -> Option<U>) -> Option<Offer<U>> {
        Some(Offer { attempt: self.attempt, target: map(&self.target)?, terms: self.terms })
    }
}

impl<T> Status<T> {
    /// Whether the site knows of nothing that it has started or removed.
    pub fn is_blank(&self) -> bool {
        self.trial.is_none() && self.applied.is_none() && self.removal.is_none()
    }

    pub fn targets(&self) -> impl Iterator<Item = &T> {
        self.trial.iter().map(|(offer, _)| &offer.target).chain(&self.applied).chain(&self.healthy)
    }

    /// Leaves out the targets that `map` does not know.
    pub fn filter_map<U>(&self, map: impl Fn(&T) -> Option<U>) -> Status<U> {
        Status {
            staging: self.staging.clone(),
            trial: self.trial.as_ref().and_then(|(offer, phase)| Some((offer.try_map(&map)?, phase.clone()))),
            applied: self.applied.as_ref().and_then(&map),
            healthy: self.healthy.as_ref().and_then(&map),
            removal: self.removal.clone(),
            trouble: self.trouble.clone(),
        }
    }

    /// Makes a site's words harmless and short.
    pub(super) fn clean(&mut self) {
        let staging = match &mut self.staging {
            Some((_, Staging::Stalled(cause) | Staging::Failed(cause))) => Some(cause),
            _ => None,
        };
        let failure = if let Some((_, Phase::Failed { error, .. })) = &mut self.trial { Some(error) } else { None };
        [staging, failure, self.trouble.as_mut()].into_iter().flatten().for_each(|words| *words = text::line(words));
    }
}

impl<T, X> Order<T, X> {
    /// `None` if `map` does not know the revision to stage.
    pub fn try_map<U>(self, map: impl Fn(&T) -> Option<U>) -> Option<Order<U, X>> {
        let step = match self.step {
            Step::Keep => Step::Keep,
            Step::Stage(offer) => Step::Stage(offer.try_map(&map)?),
            Step::Start(attempt) => Step::Start(attempt),
            Step::Remove(number, how) => Step::Remove(number, how),
        };
        Some(Order { step, recovery: self.recovery.map(|status| Box::new(status.filter_map(&map))) })
    }
}

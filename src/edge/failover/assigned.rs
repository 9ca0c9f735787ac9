//! The trial of a parent that the root has assigned. It has two steps, each with a deadline.
//!
//! First the cluster dials that parent while it stays attached where it is, so most failures cost nothing. Once the
//! parent shows a path to the root, the cluster attaches there, and keeps the parent only when the root has replied
//! through it. The path alone is no proof: two clusters that are given each other both see one, until both have moved.

use std::time::{Duration, Instant};

use super::{Failover, Uplink};
use crate::{
    edge::assignment::{KeptParent, ParentOutcome},
    message::{ClusterName, Code, Reason},
    services::settings::ParentOrder,
    tunnel::transport::ParentAddress,
};

/// For each step: several dials, or one handshake over a satellite link with losses.
const STEP_DEADLINE: Duration = Duration::from_secs(20);

pub(super) struct Trial {
    deadline: Instant,
    /// Whether it is at its second step.
    pub is_attached: bool,
    /// The latest failure to reach the parent.
    fault: Option<(ParentAddress, Reason)>,
}

impl Failover {
    /// An order that the cluster has had already changes nothing, so one that failed is not tried again.
    pub fn assign_parent(&mut self, order: Option<ParentOrder>, now: Instant) {
        if self.candidates.known().assignment.latest == order {
            return;
        }
        if order.is_none() {
            (self.hurry_until, self.home_follows) = (Some(now + STEP_DEADLINE), false);
            self.candidates.reset_backoff();
            self.hold_dials(now);
        }
        self.candidates.assign(order);
        // A parent whose trial is broken off has proved nothing, so the cluster must not adopt it.
        if let (true, Some(id)) = (self.trial.take().is_some_and(|trial| trial.is_attached), self.primary) {
            self.note_attached(now);
            if !self.awaits_root() && !self.is_at_kept_parent() {
                self.drop_link(id, self.moved_away(), now);
            }
        }
        self.handle_deadline(now);
    }

    /// Whether the cluster is attached to a parent on trial, and needs a reply from the root.
    pub fn awaits_root(&self) -> bool {
        self.trial.as_ref().is_some_and(|trial| trial.is_attached)
    }

    /// The root has replied to a question that was asked after the cluster last attached.
    pub fn handle_root_reply(&mut self, now: Instant) {
        if self.awaits_root() {
            self.keep_parent();
            self.handle_deadline(now);
        }
    }

    /// `None` while there is no order, or it is on trial.
    pub fn parent_outcome(&self) -> Option<ParentOutcome> {
        let assignment = &self.candidates.known().assignment;
        let order = assignment.latest.clone().filter(|_| assignment.on_trial().is_none())?;
        let outcome = match (&assignment.refusal, self.primary_link()) {
            (Some(refusal), _) => Err(refusal.to_string()),
            (None, Some(Uplink { parent, .. })) if !self.is_at_kept_parent() => {
                let cause = self.home_fault.as_ref().map(|fault| format!(": {fault}")).unwrap_or_default();
                Err(format!("the site has failed over to {parent}, and returns when it can{cause}"))
            }
            (None, _) => Ok(()),
        };
        Some((order, outcome))
    }

    /// The cluster that home must be, if the operator gave a name and not an address.
    pub(super) fn home_name(&self) -> Option<&ClusterName> {
        let assignment = &self.candidates.known().assignment;
        let order = if self.trial.is_some() { assignment.latest.as_ref()? } else { &assignment.kept.as_ref()?.order };
        order.name.as_ref()
    }

    fn is_at_kept_parent(&self) -> bool {
        self.primary_link().zip(self.candidates.kept()).is_some_and(|(link, kept)| link.parent == kept.name)
    }

    /// Whether the primary is what `order` asks for, and has a path to the root.
    fn meets(&self, order: &ParentOrder) -> bool {
        let is_there = self.primary_link().is_some_and(|link| match &order.name {
            Some(name) => link.parent == *name,
            None => {
                order.address.as_ref() == Some(&link.address)
                    || (self.candidates.trial_follows() && link.parent.is_root())
            }
        });
        is_there && self.own_path.reaches_root()
    }

    /// Starts a trial, or ends one that is over.
    pub(super) fn review_assignment(&mut self, now: Instant) {
        let assignment = &self.candidates.known().assignment;
        let Some(order) = assignment.unmet() else { return };
        let (is_refused, is_met) = (assignment.refusal.is_some(), self.meets(order));
        if is_met && !self.awaits_root() && (!is_refused || self.is_at_kept_parent()) {
            return self.keep_parent();
        }
        if is_refused {
            return;
        }
        if !self.awaits_root() && !self.own_path.reaches_root() {
            // While the cluster is cut off, a failure says nothing about the new parent. The trial starts anew later.
            self.trial = None;
            return;
        }
        if self.trial.is_none() {
            self.trial = Some(Trial { deadline: now + STEP_DEADLINE, is_attached: false, fault: None });
            self.candidates.reset_backoff();
            self.hold_dials(now);
        }
        let Some(address) = self.candidates.trial_addresses().next().cloned() else {
            let text = "that cluster no longer takes children, or has left the fleet; choose another parent";
            return self.refuse_parent(Reason::new(Code::WRONG_PARENT, text));
        };
        if self.trial.as_ref().map(|trial| trial.deadline).is_some_and(|deadline| self.is_due(deadline, now)) {
            self.time_out(address, now);
        }
    }

    fn time_out(&mut self, address: ParentAddress, now: Instant) {
        if let (true, Some(id)) = (self.awaits_root(), self.primary) {
            let text = format!("the root did not reply through it in {STEP_DEADLINE:?}");
            return self.drop_link(id, Reason::new(Code::NO_PATH, text), now);
        }
        let cut_off = self.links.values().find(|link| link.path.is_some() && self.leads_home(&link.address));
        let cut_off = cut_off.map(|Uplink { address, parent, .. }| {
            (address.clone(), Reason::new(Code::NO_PATH, format!("{parent} has no path to the root")))
        });
        let silent = (address, Reason::new(Code::TIMEOUT, format!("it did not answer in {STEP_DEADLINE:?}")));
        let (address, reason) = cut_off.or(self.trial.take().and_then(|trial| trial.fault)).unwrap_or(silent);
        self.fail_trial(&address, &reason);
    }

    /// The cluster has a new primary.
    pub(super) fn note_attached(&mut self, now: Instant) {
        if self.candidates.known().assignment.on_trial().is_some_and(|order| self.meets(order)) {
            let first = self.trial.take().filter(|trial| trial.is_attached);
            self.trial = first.or(Some(Trial { deadline: now + STEP_DEADLINE, is_attached: true, fault: None }));
        } else if let Some(trial) = &mut self.trial {
            trial.is_attached = false;
        }
        if self.is_at_kept_parent() {
            self.home_fault = None;
        }
    }

    /// A dial has failed, or a link has ended.
    pub(super) fn note_fault(&mut self, address: &ParentAddress, reason: &Reason) {
        if reason.code == Code::MOVED {
            return;
        }
        // The text may differ at each try, and each change of the outcome costs a call from the root.
        let is_new = self.home_fault.as_ref().is_none_or(|fault| fault.code != reason.code);
        if is_new && self.candidates.kept_addresses().any(|it| it == address) {
            self.home_fault = Some(reason.clone());
        }
        let is_on_trial = self.candidates.trial_addresses().any(|it| it == address);
        match self.trial.as_mut().filter(|trial| is_on_trial && !trial.is_attached) {
            // Waiting would not change these.
            Some(_) if matches!(reason.code, Code::LOOP | Code::TOO_DEEP) => self.fail_trial(address, reason),
            Some(trial) => trial.fault = Some((address.clone(), reason.clone())),
            None => {}
        }
    }

    pub(super) fn fail_trial(&mut self, address: &ParentAddress, reason: &Reason) {
        let text = format!("the site could not move to {address}, and stays where it was: {reason}");
        self.refuse_parent(Reason::new(reason.code, text));
    }

    fn refuse_parent(&mut self, reason: Reason) {
        tracing::warn!(code = reason.code.label(), %reason, "refused the parent that the root assigned");
        self.trial = None;
        self.candidates.settle(Err(reason));
        // If it has left its home already, that is dialled first.
        self.candidates.reset_backoff();
    }

    fn keep_parent(&mut self) {
        let (Some(link), Some(order)) = (self.primary_link(), self.candidates.known().assignment.latest.clone()) else {
            return;
        };
        let address = order.address.clone().filter(|_| order.name.is_none()).unwrap_or_else(|| link.address.clone());
        tracing::info!(parent = %link.parent, %address, "kept the parent that the root assigned");
        let (name, home_follows) = (link.parent.clone(), address != link.address);
        self.candidates.settle(Ok(KeptParent { order, name, address }));
        (self.trial, self.home_fault, self.home_follows) = (None, None, home_follows);
        self.update_path();
    }
}

//! A site's [`Installation`], with work that takes a random time.

use std::time::Duration;

use super::{Reply, Request, works_at};
use crate::{
    message::ClusterName,
    rollout::{Installation, Phase, Staging, Target, Work},
    testing::sim::{
        SECOND,
        world::{Event, Input, Pid, World},
    },
};

pub struct Installer {
    name: ClusterName,
    /// `None` for a clone, which keeps its disk to itself.
    machine: Option<usize>,
    pid: Pid,
    installation: Installation<Target<u32>, ()>,
    sequence: (u64, u64),
    is_busy: bool,
}

fn clock(world: &World) -> Duration {
    world.now - world.start
}

impl Installer {
    pub fn start(world: &mut World, pid: Pid, at: usize, is_clone: bool) -> Self {
        let machine = &world.machines[at];
        let mut installation: Installation<_, _> =
            serde_json::from_slice(&machine.disk.installation).unwrap_or_default();
        installation.restart(clock(world));
        let (name, machine) = (machine.name.clone(), (!is_clone).then_some(at));
        let mut installer = Self { name, machine, pid, installation, sequence: (0, 0), is_busy: false };
        installer.finish(world);
        installer
    }

    pub fn status(&self) -> Reply {
        self.installation.status()
    }

    /// `None` if a later request has overtaken it.
    pub fn handle_request(&mut self, Request { sequence, order }: Request, world: &mut World) -> Option<Reply> {
        if sequence.0 == self.sequence.0 && sequence.1 <= self.sequence.1 {
            return None;
        }
        self.sequence = sequence;
        let before = self.status();
        order.into_iter().for_each(|order| self.installation.handle_order(order, clock(world)));
        let started = self.status().trial.map(|(offer, _)| offer);
        if let Some(offer) = started.filter(|offer| before.staging.is_some_and(|(staged, _)| staged == offer.attempt)) {
            world.ledger.note_start(&self.name, before.applied.map(|it| it.revision), offer.target.revision);
        }
        self.finish(world);
        Some(self.status())
    }

    /// Does one step of whatever there is to do.
    pub fn work(&mut self, world: &mut World) {
        let (now, installation) = (clock(world), &mut self.installation);
        self.is_busy = false;
        if let Some((attempt, Staging::Fetching | Staging::Stalled(_))) = installation.status().staging {
            let stalls = !world.is_healed && world.rng.u8(..8) == 0;
            installation.handle_staging(attempt, if stalls { Staging::Stalled(String::new()) } else { Staging::Ready });
        }
        match installation.work() {
            Work::Apply(offer) if installation.applied() != Some(&offer.target) => installation.handle_applying(),
            // Half of those that are broken look healthy at first.
            Work::Apply(offer) if works_at(offer.target.revision, &self.name) || offer.target.revision % 8 < 4 => {
                installation.handle_applied(now);
            }
            Work::Soak(target) => {
                installation.handle_health((!works_at(target.revision, &self.name)).then(String::new), now)
            }
            Work::Return(target) if installation.applied() != Some(&target) => installation.handle_applying(),
            Work::Return(_) => {
                world.ledger.rollouts.returns += 1;
                installation.handle_returned();
            }
            Work::Remove(()) => installation.handle_removed(),
            Work::Apply(_) | Work::Watch(_) | Work::Idle => {}
        }
        installation.handle_deadline(now);
        self.finish(world);
    }

    fn finish(&mut self, world: &mut World) {
        let status = self.status();
        let has_work = !matches!(self.installation.work(), Work::Idle | Work::Watch(_));
        let is_fetching = matches!(status.staging, Some((_, Staging::Fetching | Staging::Stalled(_))));
        if (has_work || is_fetching) && !std::mem::replace(&mut self.is_busy, true) {
            let delay = world.up_to(3 * SECOND);
            world.after(delay, Event::For(self.pid, Input::Install));
        }
        if let Some((offer, Phase::Passed)) = &status.trial {
            world.ledger.rollouts.proven.insert(offer.target.revision);
        }
        if let Some(at) = self.machine {
            let stored = Some(&self.installation).filter(|installation| !installation.is_empty());
            world.machines[at].disk.installation = stored.map(|it| serde_json::to_vec(it).unwrap()).unwrap_or_default();
            world.ledger.rollouts.statuses.insert(self.name.clone(), status);
        }
    }
}

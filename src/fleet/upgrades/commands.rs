//! What admins do: add and remove releases, and start and steer an upgrade.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Upgrades, library,
    records::{Member, Release, UpgradeRecord},
    state::{State, Upgrade, World},
    types::{NewRelease, NewUpgrade, ReleaseId, ReleaseInfo, UpgradeStatus},
    view,
};
use crate::{
    fleet::{
        Caller, Refusal, Refused, Timestamp,
        content::compute_or_refuse,
        rollouts::{name_some, not_now},
    },
    limits::MIB,
    message::ClusterName,
    rollout::{Cause, ClusterState, Policy, Rollout, RolloutState},
    services::upgrades::Revision,
    text,
};

/// Of the files of all releases, compressed.
pub const MAX_STORED_BYTES: usize = 256 * MIB;
pub const MAX_RELEASES: usize = 100;

pub fn no_upgrade() -> Refusal {
    Refused::NotFound.because("there has been no upgrade; see `clustercontroller upgrade start --help`")
}

impl World {
    /// `name` is an id or a version.
    fn find(&self, name: &str) -> Result<ReleaseId, Refusal> {
        let (id, version) = (name.trim().parse().ok(), name.trim().trim_start_matches(['v', 'V']));
        let found = self.releases.iter().filter(|(own, release)| id == Some(**own) || release.version == version);
        let name = text::line(name);
        match &Vec::from_iter(found.map(|(id, _)| *id))[..] {
            [id] => Ok(*id),
            [] => {
                Err(Refused::NotFound
                    .because(format!("there is no release {name}; see `clustercontroller release list`")))
            }
            ids => Err(Refused::Conflict
                .because(format!("{} have the version {name}; give one of those ids", text::first_of(ids, 10)))),
        }
    }
}

impl State {
    fn add_release(&mut self, mut uploads: Vec<library::Upload>, user: &str) -> Result<ReleaseId, Refusal> {
        let (id, releases) = (ReleaseId::of(uploads.iter().map(|it| it.build.file.digest)), &self.world.releases);
        let stored = BTreeMap::from_iter(releases.values().flat_map(|it| &it.builds).map(|it| (it.file.digest, it)));
        let new = uploads.iter().filter(|it| !stored.contains_key(&it.build.file.digest));
        let bytes = stored.values().copied().chain(new.map(|it| &it.build)).map(|it| it.stored_bytes).sum::<usize>();
        if bytes > MAX_STORED_BYTES || (releases.len() >= MAX_RELEASES && !releases.contains_key(&id)) {
            return Err(Refused::TooLarge.because(format!(
                "the root keeps at most {MAX_RELEASES} releases, in {} MiB; see `release list` and `release remove`",
                MAX_STORED_BYTES / MIB
            )));
        }
        for library::Upload { build, compressed, .. } in &mut uploads {
            match stored.get(&build.file.digest) {
                Some(old) => {
                    build.stored_bytes = old.stored_bytes;
                    build.file.signature = build.file.signature.take().or_else(|| old.file.signature.clone());
                }
                None => self.unsaved_data.push((build.file.digest, Some(compressed.clone()))),
            }
        }
        let (user, added) =
            releases.get(&id).map_or((user.to_owned(), Timestamp::now()), |it| (it.user.clone(), it.added));
        let (version, builds) = (uploads[0].version.clone(), uploads.into_iter().map(|it| it.build).collect());
        self.world.releases.insert(id, Release { version, builds, user, added });
        self.review_all();
        Ok(id)
    }

    fn remove_release(&mut self, name: &str) -> Result<(), Refusal> {
        let id = self.world.find(name)?;
        let mut waiting = Vec::new();
        for upgrade in self.upgrades.iter().filter(|upgrade| upgrade.record.release == id) {
            if upgrade.rollout.head().is_running() {
                return Err(Refused::Conflict.because(format!("{id} is being rolled out; wait, or `upgrade rollback`")));
            }
            let is_complete = upgrade.rollout.head().state() == RolloutState::Complete;
            waiting.extend(upgrade.members.keys().filter(|name| is_complete && upgrade.is_busy_with(name)).cloned());
        }
        if !waiting.is_empty() {
            return Err(Refused::Conflict.because(format!(
                "{} will take {id} on return; wait, start another upgrade there, or remove the cluster",
                name_some(&waiting)
            )));
        }
        for build in self.world.releases.remove(&id).into_iter().flat_map(|release| release.builds) {
            let is_shared = self.world.releases.values().any(|release| release.has(build.file.digest));
            self.unsaved_data.extend((!is_shared).then_some((build.file.digest, None)));
        }
        self.review_all();
        Ok(())
    }

    /// After a restore: asks for a confirmation of all upgrades, and lets those before the latest go on.
    fn resume_earlier(&mut self, yes: bool) -> Result<(), Refusal> {
        let Self { world, upgrades, .. } = self;
        let mut at_risk = BTreeSet::new();
        for upgrade in upgrades.iter().filter(|upgrade| upgrade.rollout.head().is_restored() && !yes) {
            let is_back = upgrade.rollout.head().own_state() == RolloutState::RolledBack;
            let release = world.releases.get(&upgrade.record.release).filter(|_| !is_back);
            let stays = |name| world.sites.get(name).zip(release).is_some_and(|(site, it)| site.standing.runs(it));
            at_risk.extend(upgrade.members.keys().filter(|name| !stays(*name)).cloned());
        }
        if !at_risk.is_empty() {
            return Err(Refused::Unconfirmed.because(format!(
                "the upgrade comes from a backup, and {} may go back from a later release; add --yes to agree, or \
                 `upgrade start` what should run",
                name_some(&Vec::from_iter(at_risk))
            )));
        }
        for earlier in upgrades.iter_mut().rev().skip(1).filter(|upgrade| upgrade.rollout.head().is_restored()) {
            earlier.drive(world, |rollout, fleet, now| rollout.resume(fleet, now));
        }
        Ok(())
    }

    fn review_all(&mut self) {
        for upgrade in &mut self.upgrades {
            upgrade.drive(&self.world, |rollout, fleet, now| rollout.review_all(fleet, now));
        }
    }

    fn start(&mut self, caller: &Caller, new: NewUpgrade, names: &[ClusterName]) -> Result<Vec<String>, Refusal> {
        let (release, policy) = (self.world.find(&new.release)?, new.rollout.applied_to(Policy::default())?);
        let Self { world, upgrades, .. } = self;
        if let Some(same) = upgrades.last_mut().filter(|latest| latest.record.release == release) {
            let (head, has_same_sites) = (same.rollout.head(), same.members.keys().eq(names));
            let is_reinstalled =
                |(name, it)| world.sites.get(name).is_some_and(|site| site.standing.is_reinstalled(it));
            let is_done = head.state() == RolloutState::Complete && !same.members.iter().any(is_reinstalled);
            if has_same_sites && (head.is_running() || is_done) {
                same.drive(world, |rollout, fleet, now| rollout.set_policy(policy, fleet, now));
                return Ok(Vec::new());
            }
            let is_repeat = has_same_sites || same.record.targets == new.targets;
            if let Some(cause @ Cause::Failures { .. }) = head.cause().filter(|_| is_repeat) {
                return Err(Refused::Conflict.because(format!(
                    "the upgrade to {release} is {}, as {}; `upgrade resume` tries it again",
                    head.state(),
                    view::reason(cause)
                )));
            }
        }
        let mut warnings = Vec::new();
        for earlier in upgrades.iter_mut() {
            let (why, id) = (format!("the upgrade to {release} has taken over"), earlier.record.release);
            if earlier.drive(world, |rollout, fleet, now| rollout.halt(why, fleet, now)) {
                warnings.push(format!("this ends the upgrade to {id}, which was under way"));
            } else if earlier.rollout.head().is_restored() {
                warnings.push(format!("this ends the upgrade to {id}, which was paused after a restore"));
            }
        }
        let sites = || names.iter().filter_map(|name| Some((name, &world.sites.get(name)?.standing)));
        let members =
            sites().map(|(name, it)| (name.clone(), Member { above: it.above.clone(), installed: it.installed() }));
        let after = upgrades.last().map_or(0, |latest| latest.rollout.head().serial());
        let (version, user) = (world.releases[&release].version.clone(), caller.name.clone());
        let record = UpgradeRecord { number: 0, release, version, targets: new.targets, user };
        let mut upgrade = Upgrade::new(record, members.collect(), Rollout::after(Revision::Release(release), after));
        upgrade.drive(world, |rollout, fleet, now| rollout.start(Revision::Release(release), policy, fleet, now));
        upgrade.record.number = upgrade.rollout.head().serial();
        upgrades.last().inspect(|latest| upgrade.rollout.inherit(&latest.rollout));
        upgrades.push(upgrade);
        let lacks_base = |name: &&ClusterName| {
            let standing =
                self.world.sites.get(*name).map(|site| &site.standing).filter(|it| it.architecture().is_ok());
            standing.and_then(|it| it.program.as_ref()).is_some_and(|program| !self.has_binary(program.binary))
        };
        let whole = Vec::from_iter(names.iter().filter(lacks_base).cloned());
        warnings.extend((!whole.is_empty()).then(|| {
            format!(
                "{} will fetch the whole release; to send differences, `release add` what runs there too",
                name_some(&whole)
            )
        }));
        Ok(warnings)
    }
}

impl Upgrades {
    async fn commit(&self) -> Result<(), Refusal> {
        {
            // A command can change any member's state, such as by removing the release that it waits for.
            let State { upgrades, to_wake, .. } = &mut *self.shared.state.lock();
            to_wake.extend(upgrades.iter().flat_map(|upgrade| upgrade.members.keys()).cloned());
        }
        self.shared.changed.notify_one();
        self.writer.commit_applied().await
    }

    pub async fn add_release(&self, caller: &Caller, new: NewRelease) -> Result<ReleaseInfo, Refusal> {
        let uploads = compute_or_refuse(|| library::examine_all(new.builds)).await?;
        let id = self.shared.state.lock().add_release(uploads, &caller.name)?;
        self.commit().await?;
        let removed = || Refused::Conflict.because("the release has been removed meanwhile; add it again");
        self.releases().into_iter().find(|release| release.id == id).ok_or_else(removed)
    }

    pub async fn remove_release(&self, name: &str) -> Result<(), Refusal> {
        self.shared.state.lock().remove_release(name)?;
        self.commit().await
    }

    /// `names` are the resolved targets, in order.
    pub async fn start_upgrade(
        &self,
        caller: &Caller,
        new: NewUpgrade,
        names: &[ClusterName],
    ) -> Result<UpgradeStatus, Refusal> {
        if names.iter().any(ClusterName::is_root) {
            return Err(Refusal::invalid("a root is upgraded by hand, before its sites; leave root out"));
        }
        self.refresh(names, true);
        let status = {
            let state = &mut *self.shared.state.lock();
            let warnings = state.start(caller, new, names)?;
            UpgradeStatus { warnings, ..view::summary(state.upgrades.last().ok_or_else(no_upgrade)?, &state.world) }
        };
        self.commit().await.map(|()| status)
    }

    /// `change` returns whether there was anything to do.
    async fn change(
        &self,
        action: &str,
        change: impl FnOnce(&mut Upgrade, &World) -> Result<bool, Refusal>,
    ) -> Result<(UpgradeStatus, Vec<ClusterName>), Refusal> {
        let changed = {
            let State { world, upgrades, .. } = &mut *self.shared.state.lock();
            let upgrade = upgrades.last_mut().ok_or_else(no_upgrade)?;
            if !change(upgrade, world)? {
                return Err(not_now(upgrade.record.release, upgrade.rollout.head(), "upgrade", action));
            }
            (view::summary(upgrade, world), upgrade.members.keys().cloned().collect())
        };
        self.commit().await.map(|()| changed)
    }

    pub async fn pause(&self, caller: &Caller) -> Result<(UpgradeStatus, Vec<ClusterName>), Refusal> {
        self.change("pause", |it, world| {
            Ok(it.drive(world, |rollout, fleet, now| rollout.pause(&caller.name, fleet, now)))
        })
        .await
    }

    pub async fn promote(&self) -> Result<(UpgradeStatus, Vec<ClusterName>), Refusal> {
        self.change("promote", |it, world| Ok(it.drive(world, |rollout, fleet, now| rollout.promote(fleet, now)))).await
    }

    pub async fn roll_back(&self, caller: &Caller) -> Result<(UpgradeStatus, Vec<ClusterName>), Refusal> {
        let why = format!("rolled back by {}", caller.name);
        self.change("roll back", |upgrade, world| {
            let is_undone = upgrade.drive(world, |rollout, fleet, now| rollout.undo(why, fleet, now));
            if is_undone || upgrade.rollout.head().is_restored() {
                return Ok(is_undone);
            }
            Err(Refused::Conflict.because(format!(
                "there is nothing to roll back: the latest upgrade, to {}, is rolled-back; to undo an earlier one, \
                 `upgrade start` the release that should run",
                upgrade.record.release
            )))
        })
        .await
    }

    pub async fn resume(&self, yes: bool) -> Result<(UpgradeStatus, Vec<ClusterName>), Refusal> {
        self.shared.state.lock().resume_earlier(yes)?;
        self.change("resume", |upgrade, world| {
            let (state, id) = (upgrade.rollout.head().state(), upgrade.record.release);
            if !world.releases.contains_key(&id) && !upgrade.rollout.head().is_restored() {
                return Err(Refused::Conflict.because(format!("the release {id} has been removed; add it again")));
            }
            let has_failed = view::summary(upgrade, world).counts.contains_key(&ClusterState::Failed);
            let is_resumed = state != RolloutState::Complete || has_failed;
            Ok(is_resumed.then(|| upgrade.drive(world, |rollout, fleet, now| rollout.resume(fleet, now))).is_some())
        })
        .await
    }
}

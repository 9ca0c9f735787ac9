//! All apps and their rollouts, under one lock, and how they are loaded and saved.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use parking_lot::{Mutex, ReentrantMutex};
use tokio::sync::{Notify, watch};

use super::{
    library,
    records::{AppRecord, DATA, Revision, StoredApp, StoredPlacement, data_key},
    sites::{AppFleet, Sites},
    types::{AppName, Drift, Vars},
};
use crate::{
    fleet::{Caller, Refusal, Refused, Timestamp, types::Role, writer::Changes},
    identity::random,
    message::{ClusterName, content::Digest},
    rollout::{Rollout, RolloutState},
    services::apps::{RevisionId, Uninstall},
    store::{Record, Store, StoreError, backup::ROLLOUTS_RESTORED},
    text,
};

/// Beside those that are still in use.
pub const KEPT_REVISIONS: usize = 10;

pub type AppRollout = Rollout<RevisionId, Uninstall>;

pub struct Shared {
    pub state: Mutex<State>,
    /// Wakes the driver.
    pub changed: Notify,
    /// Fires when a site has answered for the first time.
    pub heard: watch::Sender<()>,
    /// Keeps an older copy of a cluster's facts from overwriting a newer one.
    pub refreshing: ReentrantMutex<()>,
    /// Random, to tell this leader's requests from another's.
    pub term: u64,
}

impl Shared {
    pub fn new(state: State) -> Self {
        let (changed, heard, refreshing) = Default::default();
        Self { state: Mutex::new(state), changed, heard, refreshing, term: u64::from_le_bytes(random()) }
    }
}

#[derive(Default)]
pub struct State {
    pub apps: BTreeMap<AppName, App>,
    pub sites: Sites,
    /// Whether `sites` has every cluster. A fleet without apps is spared that.
    pub follows_all: bool,
    /// The number of the last request to any site.
    pub sequence: u64,
    /// Sites whose facts change with the time alone.
    pub timed: BTreeSet<ClusterName>,
    /// Sites that have sent news.
    pub to_ask: BTreeSet<ClusterName>,
    /// Sites that may need a request.
    pub to_wake: BTreeSet<ClusterName>,
    /// By key. `None` deletes.
    pub unsaved_data: Vec<(String, Option<Bytes>)>,
    is_from_backup: bool,
}

pub struct App {
    pub record: AppRecord,
    pub rollout: AppRollout,
    /// What each cluster last reported. The sites say it again to a new leader.
    pub drift: HashMap<ClusterName, Vec<Drift>>,
    pub is_unsaved: bool,
    /// What was last logged.
    pub logged: Option<(RevisionId, RolloutState)>,
}

pub fn unknown(name: &AppName) -> Refusal {
    Refused::NotFound.because(format!("there is no app named {name}; see `clustercontroller app list`"))
}

impl App {
    pub fn new(record: AppRecord, rollout: AppRollout) -> Self {
        Self { record, rollout, drift: HashMap::new(), is_unsaved: false, logged: None }
    }

    /// Calls the rollout, and keeps the history in step with it.
    pub fn drive<T>(&mut self, sites: &Sites, call: impl FnOnce(&mut AppRollout, &AppFleet, Duration) -> T) -> T {
        let (now, before) = (Timestamp::now(), self.rollout.head().revision);
        let result = call(&mut self.rollout, &AppFleet { sites, app: &self.record, now }, now.unix());
        let head = self.rollout.head();
        if let Some(left) = self.record.revisions.get_mut(&before.number).filter(|_| before != head.revision) {
            left.state.take_if(|state| matches!(state, RolloutState::Progressing | RolloutState::Paused));
        }
        if let Some(current) =
            self.record.revisions.get_mut(&head.revision.number).filter(|it| it.state != Some(head.own_state()))
        {
            (current.state, current.cause) =
                (Some(head.own_state()), head.cause().filter(|_| !head.is_restored()).cloned());
            current.was_completed |= head.own_state() == RolloutState::Complete;
        }
        result
    }

    pub fn fleet<'a>(&'a self, sites: &'a Sites) -> AppFleet<'a> {
        AppFleet { sites, app: &self.record, now: Timestamp::now() }
    }

    /// That of the latest rollout, which is never dropped.
    pub fn current(&self) -> &Revision {
        &self.record.revisions[&self.rollout.head().revision.number]
    }

    /// It is deleted, and no cluster has it any more.
    pub fn is_gone(&self) -> bool {
        self.rollout.head().is_deleted && self.rollout.placements().is_empty()
    }

    fn coverage(&self, caller: &Caller, sites: &Sites) -> impl Iterator<Item = bool> {
        let covers = move |name| sites.get(name).is_some_and(|site| caller.covers(&site.facts.labels));
        self.rollout.placements().keys().map(covers)
    }

    pub fn is_seen_by(&self, caller: &Caller, sites: &Sites) -> bool {
        let caller = &caller.clone().needing(Role::Viewer);
        !self.is_gone()
            && (caller.sees_all()
                || self.current().grant.user == caller.name
                || self.coverage(caller, sites).any(|it| it))
    }

    pub fn check_change(&self, name: &AppName, caller: &Caller, sites: &Sites) -> Result<(), Refusal> {
        let fault = match caller.role {
            Role::Admin => return Ok(()),
            Role::Viewer => "a viewer may change no app; ask an admin for the operator role".to_owned(),
            _ if self.record.is_admins => format!(
                "{name} is an admin's app, so only an admin may change it; to hand it over, they run `app delete {name} --keep-objects`, and you apply it with --adopt"
            ),
            _ if caller.sees_all() || self.coverage(caller, sites).all(|it| it) => return Ok(()),
            _ => format!("the app {name} has clusters outside your labels; ask someone who covers them all"),
        };
        Err(Refused::Forbidden.because(fault))
    }

    /// Drops the revisions that are old and that no cluster needs.
    pub fn drop_old_revisions(&mut self) {
        let (head, placements) = (self.rollout.head(), self.rollout.placements().values());
        let in_use = placements.flat_map(|it| it.revisions()).chain(&head.completed).chain([&head.revision]);
        let newest = self.record.revisions.keys().rev().take(KEPT_REVISIONS).copied();
        let kept = BTreeSet::from_iter(in_use.map(|id| id.number).chain(newest));
        self.record.revisions.retain(|number, _| kept.contains(number));
    }
}

impl State {
    pub async fn load(store: &dyn Store) -> Result<Self, StoreError> {
        let damaged = |table, key: &str| {
            StoreError::damaged(store.place(), format!("{table} has a bad record {}", text::line(key)))
        };
        let is_from_backup = store.get(ROLLOUTS_RESTORED.0, ROLLOUTS_RESTORED.1).await?.is_some();
        let mut state = Self { is_from_backup, ..Self::default() };
        for (key, StoredApp { mut app, rollout: head }) in store.load_all::<StoredApp>("").await? {
            let name: AppName = key
                .parse()
                .ok()
                .filter(|_| app.revision(&head.revision).is_some())
                .ok_or_else(|| damaged(StoredApp::TABLE, &key))?;
            let mut known_vars = HashMap::<Digest, Arc<Vars>>::new();
            for revision in app.revisions.values_mut() {
                revision.grant.parse();
                let Some(vars) = revision.vars else { continue };
                if let Entry::Vacant(vacant) = known_vars.entry(vars.digest) {
                    let parsed = serde_json::from_slice(&library::load(store, &name, vars.digest).await?);
                    vacant.insert(parsed.map_err(|_| damaged(DATA, &data_key(&name, vars.digest)))?);
                }
                revision.var_values = known_vars[&vars.digest].clone();
            }
            let (prefix, mut placements) = (format!("{name}/"), Vec::new());
            for (key, StoredPlacement(placement)) in store.load_all(&prefix).await? {
                placements
                    .push((key[prefix.len()..].parse().map_err(|_| damaged(StoredPlacement::TABLE, &key))?, placement));
            }
            let logged = Some((head.revision, head.state()));
            let rollout = Rollout::load(head, placements.into_iter().collect(), is_from_backup);
            state.apps.insert(name, App { logged, ..App::new(app, rollout) });
        }
        Ok(state)
    }

    pub fn take_changes(&mut self, changes: &mut Changes) {
        if std::mem::take(&mut self.is_from_backup) {
            changes.set_bytes(ROLLOUTS_RESTORED.0, ROLLOUTS_RESTORED.1.to_owned(), None);
        }
        self.unsaved_data.drain(..).for_each(|(key, bytes)| changes.set_bytes(DATA, key, bytes));
        self.apps.retain(|name, app| {
            let taken = app.rollout.take_changes();
            for (cluster, placement) in taken.placements {
                if placement.is_none() {
                    app.drift.remove(&cluster);
                    // It may have a revision staged.
                    self.to_wake.insert(cluster.clone());
                }
                changes.set(format_args!("{name}/{cluster}"), placement.map(StoredPlacement));
            }
            if app.is_gone() {
                app.record.data().into_keys().for_each(|digest| changes.set_bytes(DATA, data_key(name, digest), None));
                changes.set(name, None::<StoredApp>);
            } else if std::mem::take(&mut app.is_unsaved) || taken.head.is_some() {
                changes.set(name, Some(StoredApp { app: app.record.clone(), rollout: app.rollout.head().clone() }));
            }
            !app.is_gone()
        });
    }

    pub fn seen(&self, name: &AppName, caller: &Caller) -> Result<&App, Refusal> {
        self.apps.get(name).filter(|app| app.is_seen_by(caller, &self.sites)).ok_or_else(|| unknown(name))
    }

    pub fn for_change(&mut self, name: &AppName, caller: &Caller) -> Result<(&mut App, &Sites), Refusal> {
        self.seen(name, caller)?.check_change(name, caller, &self.sites)?;
        let app = self.apps.get_mut(name).ok_or_else(|| unknown(name))?;
        app.is_unsaved = true;
        Ok((app, &self.sites))
    }
}

//! Clusters that the root reaches itself, by a kubeconfig.
//!
//! Each has a record in the registry, so names, labels, selection and history are those of any cluster, and a shim of
//! its own in this process. It is online while its API server answers. Its kubeconfig goes only to the store.

use std::{collections::HashMap, time::Duration};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{
    Fleet, Refusal, Refused, Timestamp,
    clusters::check_labels,
    registry::Enrolled,
    selection::unknown,
    state::State,
    table::Table,
    types::{Cluster, NewImport},
};
use crate::{
    channel::ClusterMessage,
    identity::random,
    message::{Claim, ClusterName, Code, KeyId, ProcessId, Reason, payload::NoAnswer},
    services::Services,
    shim::{self, Kube, KubeError, Shim, inventory::Scope},
    store::{Record, SiteStore, Store, StoreError},
};

/// Each costs the root a probe, four watches and their connections.
const MAX_IMPORTS: usize = 1000;
/// A site that had the name a moment ago may yet be reported gone, so the state is set again this often.
const RESTATE_INTERVAL: Duration = Duration::from_secs(10);
/// Longer than a probe takes to fail.
const FIRST_PROBE_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
pub struct Import {
    kubeconfig: String,
}

impl Record for Import {
    const TABLE: &str = "imports";
    const VERSION: u32 = 1;
}

/// What stands in for a site's controller.
#[derive(Clone)]
pub struct Agent {
    local: Services,
    stop: CancellationToken,
}

#[derive(Default)]
pub struct Imports {
    pub records: Table<ClusterName, Import>,
    agents: HashMap<ClusterName, Agent>,
}

impl Imports {
    pub async fn load(store: &dyn Store) -> Result<Self, StoreError> {
        Ok(Self { records: Table::load(store, |_| ()).await?, agents: HashMap::new() })
    }

    pub fn holds(&self, name: &ClusterName) -> bool {
        self.records.contains_key(name)
    }

    pub fn agent(&self, name: &ClusterName) -> Option<Agent> {
        self.agents.get(name).cloned()
    }
}

impl Agent {
    fn end(&self) {
        self.stop.cancel();
        self.local.shim().close();
    }

    pub async fn answer(self, request: ClusterMessage) -> Result<ClusterMessage, NoAnswer> {
        let ended = || Err(NoAnswer::unknown(Code::REMOVED, "the cluster was removed, or imported anew"));
        self.stop.run_until_cancelled(self.local.answer(request)).await.map_or_else(ended, Ok)
    }

    pub fn notice(self, notice: ClusterMessage) {
        self.local.notice(notice);
    }
}

impl State {
    /// Says whether `name` was imported. If so, it is offline, for the caller to remove.
    pub(super) fn forget_import(&mut self, name: &ClusterName) -> bool {
        self.imports.agents.remove(name).inspect(Agent::end);
        let was_imported = self.imports.records.remove(name).is_some();
        if was_imported {
            self.registry.detach(name, Reason::new(Code::REMOVED, "it was removed"), Timestamp::now());
        }
        was_imported
    }

    fn note_probe(&mut self, name: &ClusterName, probe: Result<String, Reason>) {
        let Some(Enrolled { offline, .. }) = self.registry.get(name) else { return };
        let now = Timestamp::now();
        match probe {
            Ok(_) if offline.is_some() => {
                let (parent, process) = (ClusterName::root(), ProcessId(0));
                let claim =
                    Claim { name: name.clone(), parent, process, epoch: 0, version: String::new(), address: None };
                self.registry.attach(claim, Timestamp::default(), now);
                // It runs no release of ours.
                self.registry.edit_lazily(name).into_iter().for_each(|record| record.version = None);
                tracing::info!(cluster = %name, "an imported cluster answers");
            }
            Err(reason) if offline.as_ref() != Some(&reason) => {
                tracing::warn!(cluster = %name, %reason, "an imported cluster does not answer");
                self.registry.detach(name, reason.clone(), now);
                self.registry.edit_lazily(name).into_iter().for_each(|record| record.offline = Some(reason.clone()));
            }
            _ => {}
        }
    }
}

/// Off this thread, as it may load the system's certificates.
async fn open(name: &ClusterName, kubeconfig: &str) -> Result<Kube, Refusal> {
    let (name, kubeconfig) = (name.clone(), kubeconfig.to_owned());
    let opened = tokio::task::spawn_blocking(move || Kube::imported(name, kubeconfig)).await;
    opened.map_err(|_| Refusal::not_leader())?.map_err(|error: KubeError| Refusal::invalid(error))
}

impl Fleet {
    /// Returns once the cluster is stored and has been probed, whether or not it answered.
    pub async fn import(&self, NewImport { name, kubeconfig, labels, replace }: NewImport) -> Result<Cluster, Refusal> {
        if name.is_root() {
            return Err(Refusal::invalid("the name root is the root's own; choose another"));
        }
        let kube = open(&name, &kubeconfig).await?;
        self.leads()?;
        let shim = self.change(|state| {
            let taken = |text: &str| Err(Refused::Conflict.because(format!("the name {name} belongs to {text}")));
            let mut all = match (state.registry.get(&name), state.imports.holds(&name)) {
                (Some(_), false) => return taken("a site; choose another, or remove that cluster first"),
                (Some(_), true) if !replace => return taken("an imported cluster; --replace gives it this kubeconfig"),
                (Some(record), true) => record.labels.clone(),
                (None, _) if state.imports.records.len() >= MAX_IMPORTS => {
                    let text = format!("a root imports at most {MAX_IMPORTS} clusters; run a controller on this one");
                    return Err(Refused::Conflict.because(text));
                }
                (None, _) => Default::default(),
            };
            let before = all.clone();
            all.extend(labels);
            check_labels(&all)?;
            if state.registry.get(&name).is_none() {
                // No certificate has this key. It tells this cluster from an earlier one of its name.
                let new = Enrolled::new(KeyId(random()), Timestamp::now(), Timestamp::default());
                let offline = Some(Reason::new(Code::OFFLINE, "it was imported, and has not yet been probed"));
                state.registry.insert(&name, Enrolled { parent: Some(ClusterName::root()), offline, ..new });
            }
            state.users.end_sessions_if(|caller| caller.covers(&before) && !caller.covers(&all));
            state.registry.set(&name, all, false);
            state.imports.records.insert(name.clone(), Import { kubeconfig });
            Ok(self.start_agent(state, &name, kube))
        })?;
        tracing::info!(cluster = %name, "imported a cluster");
        self.commit_applied().await?;

        let mut probes = shim.api_state();
        let _ = tokio::time::timeout(FIRST_PROBE_PATIENCE, probes.wait_for(Option::is_some)).await;
        self.take_probe(&shim);
        self.cluster(&name).ok_or_else(|| unknown(name.as_str()))
    }

    /// Serves the stored imports for this term.
    pub(super) async fn resume_imports(self) {
        let names: Vec<_> = self.0.state.lock().imports.records.keys().cloned().collect();
        for name in names {
            let stored = self.0.state.lock().imports.records.get(&name).map(|import| import.kubeconfig.clone());
            let Some(kubeconfig) = stored else { continue };
            let opened = open(&name, &kubeconfig).await;
            self.change(|state| match opened {
                // It was removed or imported anew meanwhile.
                _ if !state.imports.holds(&name) || state.imports.agents.contains_key(&name) => {}
                Ok(kube) => drop(self.start_agent(state, &name, kube)),
                Err(refusal) => state.note_probe(&name, Err(Reason::new(Code::DESTINATION, refusal.text))),
            });
        }
    }

    pub(super) fn end_imports(&self) {
        self.0.state.lock().imports.agents.drain().for_each(|(_, agent)| agent.end());
    }

    fn start_agent(&self, state: &mut State, name: &ClusterName, kube: Kube) -> Shim {
        let (exposed, max_answer) = (Default::default(), self.0.config.max_answer);
        let shim = Shim::new(shim::Config { name: name.clone(), kube: Some(kube), exposed, max_answer });
        shim.set_path(vec![ClusterName::root(), name.clone()]);
        // A journal that dies with its agent still runs nothing twice: the queue has stored which agent a task was
        // sent to, and calls it unknown when another answers.
        let local = Services::new(shim.clone(), SiteStore::forgetful());
        let (stop, fleet, watched) = (CancellationToken::new(), self.clone(), shim.clone());
        state.imports.agents.insert(name.clone(), Agent { local, stop: stop.clone() }).inspect(Agent::end);
        self.spawn(async move { _ = stop.run_until_cancelled(Box::pin(fleet.watch_import(&watched))).await });
        shim
    }

    async fn watch_import(&self, shim: &Shim) {
        let health = async {
            let mut probes = shim.api_state();
            loop {
                self.take_probe(shim);
                let _ = tokio::time::timeout(RESTATE_INTERVAL, probes.changed()).await;
            }
        };
        let inventory = async {
            let _ = shim.api_state().wait_for(|probe| matches!(probe, Some(Ok(_)))).await;
            self.take_probe(shim);
            self.watch_inventory(shim, &Scope::default()).await;
        };
        tokio::join!(health, inventory);
    }

    fn take_probe(&self, shim: &Shim) {
        let probe = shim.api_state().borrow().clone();
        if let Some(probe) = probe.filter(|_| !shim.is_closed()) {
            self.change(|state| state.note_probe(shim.name(), probe));
        }
    }
}

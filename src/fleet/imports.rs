//! Clusters that the root reaches itself, by a kubeconfig.
//!
//! Each has a record in the registry like any cluster, and a task that runs its services in this process. It is online
//! while its API server answers.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Budgets, Config, Dispatch, Refusal, Registry, Timestamp,
    apps::Library,
    registry::{Attachment, Backend, Core, ImportId},
    types::NewImport,
};
use crate::{
    admission::Owner,
    identity::random,
    message::{ClusterName, Code, ProcessId, Reason},
    reconciler::{self, Reconciler},
    services::Services,
    shim::{self, Kube, Shim, inventory::Scope},
    store::SiteStore,
};

/// A site that had the name a moment ago may yet be reported gone, so the state is set again this often.
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);
/// Longer than a probe takes to fail.
const FIRST_PROBE_DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Imports {
    running: Arc<Mutex<HashMap<ClusterName, Running>>>,
    registry: Registry,
    dispatch: Dispatch,
    budgets: Arc<Budgets>,
    library: Library,
    max_answer: u64,
}

/// Dropping it ends the cluster's requests and streams.
struct Running {
    shim: Shim,
    _task: AbortOnDropHandle<()>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shim.close();
    }
}

/// Off this thread, as it may load the system's certificates.
async fn open(name: &ClusterName, kubeconfig: &str) -> Result<Kube, Refusal> {
    let (name, kubeconfig) = (name.clone(), kubeconfig.to_owned());
    let opened = tokio::task::spawn_blocking(move || Kube::imported(name, kubeconfig)).await;
    opened.map_err(|_| Refusal::not_leader())?.map_err(Refusal::invalid)
}

fn is_imported(core: &Core, name: &ClusterName) -> bool {
    matches!(core.backend(name), Some(Backend::Imported { .. }))
}

/// Sets the cluster online or offline, by the last probe of its API server.
fn record_probe(registry: &Registry, name: &ClusterName, probe: Option<Result<String, Reason>>) {
    registry.update(|core| match probe.filter(|_| is_imported(core, name)) {
        Some(Ok(_)) if !core.is_online(name) => {
            let attachment = Attachment {
                parent: ClusterName::root(),
                process: ProcessId(0),
                version: None,
                address: None,
                seal_key: None,
                program: None,
            };
            core.attach(name, attachment, Timestamp::now());
        }
        Some(Err(reason)) => core.set_offline(name, reason, Timestamp::now()),
        _ => {}
    });
}

impl Imports {
    pub(super) fn start(config: &Config, dispatch: &Dispatch, budgets: &Arc<Budgets>, library: Library) -> Self {
        let (registry, dispatch, budgets) = (dispatch.registry().clone(), dispatch.clone(), budgets.clone());
        let imports =
            Self { running: Arc::default(), registry, dispatch, budgets, library, max_answer: config.max_answer };
        let (term, running) = (imports.registry.term().clone(), imports.clone());
        tokio::spawn(async move {
            term.token().run_until_cancelled(futures::future::join(running.resume(), running.stop_removed())).await;
            running.running.lock().clear();
        });
        imports
    }

    /// Returns once the cluster is stored and has been probed, whether or not it answered.
    pub async fn import(&self, NewImport { name, kubeconfig, labels, replace }: NewImport) -> Result<(), Refusal> {
        let kube = open(&name, &kubeconfig).await?;
        self.registry.term().leads()?;
        self.registry
            .update(|core| core.import(&name, kubeconfig, labels, replace, ImportId(random()), Timestamp::now()))?;
        let mut probes = self.run(&name, kube).api_state();
        tracing::info!(cluster = %name, "imported a cluster");
        self.registry.writer().commit_applied().await?;
        let _ = timeout(FIRST_PROBE_DEADLINE, probes.wait_for(Option::is_some)).await;
        // Of the import that runs now, as another may have replaced this one.
        let probe = self.running.lock().get(&name).and_then(|running| running.shim.api_state().borrow().clone());
        record_probe(&self.registry, &name, probe);
        Ok(())
    }

    /// Runs the imports that were stored.
    async fn resume(&self) {
        let names = self.registry.read().imported();
        for name in names {
            let Some(kubeconfig) = self.registry.read().kubeconfig(&name).map(str::to_owned) else { continue };
            match open(&name, &kubeconfig).await {
                // It was removed or imported anew meanwhile.
                _ if !is_imported(&self.registry.read(), &name) => {}
                _ if self.running.lock().contains_key(&name) => {}
                Ok(kube) => drop(self.run(&name, kube)),
                Err(refusal) => {
                    record_probe(&self.registry, &name, Some(Err(Reason::new(Code::DESTINATION, refusal.text))))
                }
            }
        }
    }

    async fn stop_removed(&self) {
        let mut changes = self.registry.subscribe();
        loop {
            for name in changes.next().await.iter().filter(|name| !is_imported(&self.registry.read(), name)) {
                self.running.lock().remove(name);
            }
        }
    }

    fn run(&self, name: &ClusterName, kube: Kube) -> Shim {
        let (exposed, max_answer) = (Default::default(), self.max_answer);
        // What it knows of the apps is lost with the process too, and the rollouts then tell it again.
        let apps = Reconciler::start_empty(reconciler::kubernetes(kube.clone(), None), Arc::new(self.library.clone()));
        apps.announce();
        let shim = Shim::new(shim::Config { name: name.clone(), kube: Some(kube), exposed, max_answer });
        shim.set_path(vec![ClusterName::root(), name.clone()]);
        let rows = (self.budgets.imported_rows.clone(), Owner::peer(name.as_str()));
        // The journal is lost with the process, and still no task runs twice: the queue has stored which process a task
        // was sent to, and calls it unknown when another answers.
        let services =
            Services::new(shim.clone(), SiteStore::forgetful()).with_inventory(&Scope::default(), Some(rows));
        let (serving, registry, mut probes, cluster) = (
            self.dispatch.serve_in_process(apps.serve_root(services)),
            self.registry.clone(),
            shim.api_state(),
            name.clone(),
        );
        let probing = async move {
            loop {
                record_probe(&registry, &cluster, probes.borrow_and_update().clone());
                let _ = timeout(REFRESH_INTERVAL, probes.changed()).await;
            }
        };
        let task = AbortOnDropHandle::new(tokio::spawn(async move { _ = tokio::join!(serving, probing) }));
        self.running.lock().insert(name.clone(), Running { shim: shim.clone(), _task: task });
        shim
    }
}

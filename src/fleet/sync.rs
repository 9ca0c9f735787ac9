//! Keeps sites up to date with what a part of the root wants of them: when that changes, and when a site attaches.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{Dispatch, registry::Backend};
use crate::{
    admission::Owner,
    message::{ClusterName, Code, ProcessId, Reason, codec, content::Digest},
    services::Service,
};

const CALLS_AT_ONCE: usize = 256;
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// What a part wants of each site, as one request of `S` that is safe to repeat.
pub trait Desired<S: Service>: Send + Sync + 'static {
    /// Whether imported clusters have the service too.
    fn reaches_imports(&self) -> bool {
        false
    }

    /// `None` if the site needs to hear nothing.
    fn wanted(&self, site: &ClusterName) -> Option<S::Request>;

    /// An error is tried again, unless the site lacks the service.
    fn handle_outcome(&self, site: &ClusterName, request: S::Request, outcome: Result<S::Response, Reason>);

    /// The cluster has left the fleet.
    fn forget(&self, site: &ClusterName);
}

pub struct Syncer<S: Service>(Arc<Shared<S>>);

impl<S: Service> Clone for Syncer<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

struct Shared<S: Service> {
    desired: Arc<dyn Desired<S>>,
    dispatch: Dispatch,
    /// The sites that have a task, each with whether it must look again.
    running: Mutex<HashMap<ClusterName, bool>>,
    /// The request that each site last took, and which process of it did.
    taken: Mutex<HashMap<ClusterName, (Option<ProcessId>, Digest)>>,
    calls: Semaphore,
}

impl<S: Service> Syncer<S> {
    /// `known` are the clusters that the part has a record of, some of which may have been removed under another leader.
    pub fn start(desired: Arc<dyn Desired<S>>, dispatch: &Dispatch, known: Vec<ClusterName>) -> Self {
        let (running, taken, calls) = (Mutex::default(), Mutex::default(), Semaphore::new(CALLS_AT_ONCE));
        let syncer = Self(Arc::new(Shared { desired, dispatch: dispatch.clone(), running, taken, calls }));
        let (following, mut changes) = (syncer.clone(), dispatch.registry().subscribe());
        dispatch.registry().term().spawn(async move {
            let mut names = known;
            loop {
                names.iter().for_each(|name| following.wake(name));
                names = changes.next().await;
            }
        });
        syncer
    }

    /// Call it when what is wanted of the site has changed.
    pub fn wake(&self, site: &ClusterName) {
        let Shared { desired, dispatch, running, taken, .. } = &*self.0;
        if dispatch.registry().backend(site).is_none() {
            taken.lock().remove(site);
            desired.forget(site);
        } else if desired.wanted(site).is_some() && running.lock().insert(site.clone(), true).is_none() {
            dispatch.registry().term().spawn(self.clone().run(site.clone()));
        }
    }

    /// Sends the request even if the site has taken it already, because its response would be another now.
    pub fn resend(&self, site: &ClusterName) {
        self.0.taken.lock().remove(site);
        self.wake(site);
    }

    async fn run(self, site: ClusterName) {
        let mut pause = FIRST_PAUSE;
        while self.take_wake(&site) {
            while !Box::pin(self.sync(&site)).await {
                sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
    }

    fn take_wake(&self, site: &ClusterName) -> bool {
        let mut running = self.0.running.lock();
        running.get_mut(site).is_some_and(std::mem::take) || running.remove(site).is_none()
    }

    /// Returns whether there is nothing more to do until the next wake.
    async fn sync(&self, site: &ClusterName) -> bool {
        let Shared { desired, dispatch, taken, calls, .. } = &*self.0;
        let _turn = calls.acquire().await;
        let record = dispatch.registry().read().get(site).map(|it| (it.backend, it.offline.is_none(), it.process));
        let (Some((backend, true, process)), Some(request)) = (record, desired.wanted(site)) else { return true };
        let state = (process, Digest::of(&codec::encode(&request)));
        // A call that fails may have been taken all the same, so what was taken before no longer counts.
        if taken.lock().insert(site.clone(), state) == Some(state) {
            return true;
        }
        let is_served = match backend {
            Backend::Tunnel { .. } => true,
            Backend::Imported { .. } => desired.reaches_imports(),
            Backend::Local | Backend::Ote => false,
        };
        let outcome = match is_served {
            true => match timeout(CALL_TIMEOUT, dispatch.call::<S>(&Owner::FLEET, site, &request)).await {
                Ok(Ok(response)) => Ok(response.value),
                Ok(Err(why)) => Err(why.reason),
                Err(_) => Err(Reason::new(Code::TIMEOUT, "the site has not replied")),
            },
            false => Err(Reason::new(Code::VERSION, "it is not an enrolled site, with a controller of its own")),
        };
        let is_final = !outcome.as_ref().is_err_and(|reason| reason.code != Code::VERSION);
        if !is_final {
            taken.lock().remove(site);
        }
        desired.handle_outcome(site, request, outcome);
        is_final
    }
}

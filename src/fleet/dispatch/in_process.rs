//! The local and imported back ends: clusters whose services run in the root's own process.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Adapter, PendingAnswer, not_sent};
use crate::{
    channel::ClusterMessage,
    message::{ClusterName, Code, Kind, Reason, Route, payload::NoAnswer},
    services::Services,
};

/// Each cluster's services, with the token that is cancelled when they are unregistered.
#[derive(Clone, Default)]
pub struct InProcess(Arc<Mutex<HashMap<ClusterName, (Services, CancellationToken)>>>);

/// Dropping it fails the cluster's requests.
pub struct Registration(InProcess, ClusterName, CancellationToken);

impl Drop for Registration {
    fn drop(&mut self) {
        let Self(InProcess(clusters), name, ended) = self;
        ended.cancel();
        // A newer registration may have the name by now.
        let mut clusters = clusters.lock();
        if clusters.get(name).is_some_and(|(_, ended)| ended.is_cancelled()) {
            clusters.remove(name);
        }
    }
}

fn gone() -> Reason {
    Reason::new(Code::REMOVED, "the cluster was removed or imported anew, or this root no longer leads")
}

impl InProcess {
    pub fn register(&self, services: Services) -> Registration {
        let (name, ended) = (services.shim().name().clone(), CancellationToken::new());
        self.0.lock().insert(name.clone(), (services, ended.clone()));
        Registration(self.clone(), name, ended)
    }

    fn get(&self, name: &ClusterName) -> Option<(Services, CancellationToken)> {
        self.0.lock().get(name).cloned()
    }
}

impl Adapter for InProcess {
    fn request(&self, kind: Kind, payload: &Bytes, names: Vec<ClusterName>) -> Vec<(ClusterName, PendingAnswer)> {
        let ask = |name: ClusterName| {
            let Some((services, ended)) = self.get(&name) else { return not_sent(name, gone()) };
            let request = ClusterMessage::raw(kind, 0, Route::Request(vec![name.clone()]), payload.clone());
            let answering = ended.run_until_cancelled_owned(async move { services.answer(request).await });
            (name, answering.map(|answer| answer.ok_or_else(|| NoAnswer::maybe_run(gone()))).boxed())
        };
        names.into_iter().map(ask).collect()
    }

    fn notice(&self, name: ClusterName, notice: ClusterMessage) {
        match self.get(&name) {
            Some((services, _)) => services.notice(notice),
            None => notice.refuse(gone()),
        }
    }
}

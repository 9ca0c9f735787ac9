//! `Cluster` and `ClusterController` objects in the root's own cluster, as OTE-Stack has them.
//!
//! The store is the truth, and these objects only show it or ask of it. They are read untyped, because definitions
//! from OTE-Stack check little, and one malformed object must not hide the others.

mod clusters;
mod controllers;
mod definitions;
mod schedule;
mod status;

use std::time::Duration;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, CustomResourceExt, ResourceExt,
    api::{DynamicObject, PostParams},
    runtime::watcher::{self, Event, watcher},
};
use tracing::{info, warn};

pub use self::definitions::{definitions, definitions_yaml};
use crate::{
    fleet::Fleet,
    store::objects::{self, NAMESPACE},
    text,
};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(10);

/// Runs until the fleet's term ends.
pub fn start(fleet: &Fleet, client: Client) {
    fleet.term.spawn(clusters::publish(fleet.clone(), Objects::new::<definitions::Cluster>(&client)));
    fleet.term.spawn(controllers::run(fleet.clone(), Objects::new::<definitions::ClusterController>(&client)));
}

/// The objects of one kind.
struct Objects {
    api: Api<DynamicObject>,
    definitions: Api<CustomResourceDefinition>,
    definition: CustomResourceDefinition,
}

impl Objects {
    fn new<K: CustomResourceExt>(client: &Client) -> Self {
        let api = Api::namespaced_with(client.clone(), NAMESPACE, &K::api_resource());
        Self { api, definitions: Api::all(client.clone()), definition: K::crd() }
    }

    /// Every object and then every change, for ever. A definition that is missing is installed; none is ever changed.
    fn watch(self) -> BoxStream<'static, Event<DynamicObject>> {
        // An object can be as large as 1.5 MiB, so pages are short.
        let events = watcher(self.api.clone(), watcher::Config::default().page_size(100)).boxed();
        let next = |(objects, mut events, mut backoff): (Self, BoxStream<'static, _>, Backoff)| async move {
            loop {
                let cause = match events.next().await? {
                    Ok(event) => {
                        // Each new try begins with `Init`, before any call.
                        if !matches!(event, Event::Init) {
                            backoff.reset();
                        }
                        return Some((event, (objects, events, backoff)));
                    }
                    Err(error) => objects.recover(error).await,
                };
                backoff.wait(cause).await;
            }
        };
        let backoff = Backoff::new(format!("watch {}", self.definition.name_any()));
        stream::unfold((self, events, backoff), next).boxed()
    }

    /// Why the watch failed, unless that is part of its ordinary life.
    async fn recover(&self, error: watcher::Error) -> Option<String> {
        let error = match error {
            watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error) => error,
            watcher::Error::WatchError(status) if status.code == 410 => return None,
            watcher::Error::WatchError(status) => kube::Error::Api(status),
            error => return Some(text::causes(&error)),
        };
        let error = objects::CallError::from(error);
        if error.code != Some(404) {
            // The API server answers 429 while it fills its cache for a new definition.
            return (error.code != Some(429)).then(|| error.to_string());
        }
        match objects::call(self.definitions.create(&PostParams::default(), &self.definition)).await {
            Ok(_) => info!(name = %self.definition.name_any(), "installed a custom resource definition"),
            Err(error) if error.code == Some(409) => {}
            Err(error) => return Some(format!("{error}, or run `clustercontroller crds | kubectl apply -f -`")),
        }
        None
    }
}

/// Backs off, and logs a run of failures once, and its end.
struct Backoff {
    job: String,
    pause: Duration,
    logged: bool,
}

impl Backoff {
    fn new(job: String) -> Self {
        Self { job, pause: FIRST_RETRY, logged: false }
    }

    async fn wait(&mut self, cause: Option<String>) {
        if let Some(cause) = cause.filter(|_| !self.logged) {
            warn!(job = %self.job, %cause, "cannot keep custom resources up to date");
            self.logged = true;
        }
        tokio::time::sleep(self.pause).await;
        self.pause = LAST_RETRY.min(self.pause * 2);
    }

    fn reset(&mut self) {
        if self.logged {
            info!(job = %self.job, "custom resources work again");
        }
        (self.pause, self.logged) = (FIRST_RETRY, false);
    }
}

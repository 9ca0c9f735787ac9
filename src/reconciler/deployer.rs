//! What the reconciler asks of a cluster. Kubernetes is the one real implementation; the benchmarks' sites have another.

use std::collections::BTreeSet;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::message::{
    app::{AppName, Drift, DriftMode},
    payload::Impersonation,
};

/// One revision of an app, with this cluster's values filled in.
pub struct Rendered {
    pub app: AppName,
    /// Hexadecimal, and the same for the same objects and values. A hook runs once for each.
    pub digest: String,
    /// Of the objects that name none. It is made if it is missing, and never deleted.
    pub namespace: String,
    /// Whom every call acts as. `None` is the site itself.
    pub user: Option<Impersonation>,
    /// Whether objects that belong to nobody are taken over.
    pub adopt: bool,
    /// In the order of their source.
    pub objects: Vec<Value>,
}

/// Why a revision is applied, which decides its hooks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occasion {
    Install,
    Upgrade,
    /// Going back to a revision other than the last that was healthy here. No hook runs.
    Rollback,
    /// Applying the last healthy revision again. No hook runs, and nothing is tried out first.
    Return,
}

impl Occasion {
    pub fn goes_back(self) -> bool {
        matches!(self, Self::Rollback | Self::Return)
    }
}

/// An object that an app may have made.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectRef {
    pub api_version: String,
    pub kind: String,
    /// As the object or the app gives it, and so also set for a kind that has no namespaces.
    pub namespace: String,
    pub name: String,
}

/// What a site must remember of an app across revisions and restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Owned {
    /// What may have to be pruned. The reconciler adds a revision's objects before it applies them.
    pub objects: BTreeSet<ObjectRef>,
    /// Hooks and Jobs that have succeeded, and must not run again when they are gone, in the deployer's own words.
    pub finished: BTreeSet<String>,
}

/// The reconciler's record of one app, as a deployer sees it.
pub trait Journal: Send + Sync {
    fn owned(&self) -> Owned;
    /// Whether another app of this cluster lists the namespace, or has objects in it.
    fn is_shared(&self, namespace: &str) -> bool;
    /// Durable on return.
    fn save(&self, owned: Owned) -> BoxFuture<'_, Result<(), Fault>>;
    /// Says what the revision is waiting for. If its deadline passes, the last of these is the cause that is shown.
    fn note_waiting(&self, cause: String);
}

/// The text names the object and the cause. The reconciler takes secrets out of it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// Trying again may do: the API server or a webhook is down, for example.
    #[error("{0}")]
    Transient(String),
    #[error("{0}")]
    Final(String),
}

#[derive(Debug, Default, PartialEq)]
pub struct Inspection {
    /// The first object that is not healthy, and why.
    pub unhealthy: Option<String>,
    pub drift: Vec<Drift>,
}

/// Any call may be dropped at any point, and made again.
pub trait Deployer: Send + Sync {
    /// Whether the cluster answers now.
    fn probe(&self) -> BoxFuture<'_, Result<(), Fault>>;

    /// Tries the whole revision without changing anything, as far as that can be done.
    fn dry_run<'a>(&'a self, app: &'a Rendered, journal: &'a dyn Journal) -> BoxFuture<'a, Result<(), Fault>>;

    /// Applies the objects and runs the hooks, in their order, and returns once all are healthy. It has no deadline.
    fn apply<'a>(
        &'a self,
        app: &'a Rendered,
        occasion: Occasion,
        journal: &'a dyn Journal,
    ) -> BoxFuture<'a, Result<(), Fault>>;

    /// Deletes what the app owns and `app` does not hold, and takes that out of the journal. To remove an app, pass it
    /// without objects. With `keep_objects` they are only disowned.
    fn prune<'a>(
        &'a self,
        app: &'a Rendered,
        keep_objects: bool,
        journal: &'a dyn Journal,
    ) -> BoxFuture<'a, Result<(), Fault>>;

    /// Looks once at the health of a revision that has been applied, and at its drift as `mode` says.
    fn inspect<'a>(
        &'a self,
        app: &'a Rendered,
        mode: DriftMode,
        journal: &'a dyn Journal,
    ) -> BoxFuture<'a, Result<Inspection, Fault>>;

    /// Whether a revision that has passed can still drift or fall ill, and so must be inspected now and then.
    fn needs_watching(&self) -> bool {
        true
    }
}

impl Rendered {
    pub fn refs(&self) -> impl Iterator<Item = ObjectRef> {
        self.objects.iter().map(|object| self.ref_of(object))
    }

    pub fn ref_of(&self, object: &Value) -> ObjectRef {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let namespace = object["metadata"]["namespace"].as_str().filter(|it| !it.is_empty());
        ObjectRef {
            api_version: text(&object["apiVersion"]),
            kind: text(&object["kind"]),
            namespace: namespace.unwrap_or(&self.namespace).to_owned(),
            name: text(&object["metadata"]["name"]),
        }
    }
}

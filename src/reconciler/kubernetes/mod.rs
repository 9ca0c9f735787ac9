//! Applies, watches over and prunes an app's objects at a Kubernetes API server. `docs/app-objects.md` has the rules.

mod api;
mod apply;
mod autoscalers;
mod caches;
mod context;
mod controller;
mod desired;
mod discovery;
mod drift;
mod dry_run;
mod failure;
mod fields;
mod health;
mod hooks;
mod inspect;
mod json;
mod marks;
mod object;
mod own;
mod pods;
mod prune;
mod readiness;
mod trial;
mod wait;
mod write;

use std::{collections::BTreeSet, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;

use self::{context::Cluster, json::items};
pub use self::{
    controller::OwnSite,
    trial::{TRIAL_PARENT_VARIABLE, TRIAL_VARIABLE},
};
use super::deployer::{Deployer, Fault, Inspection, Journal, Occasion, Rendered};
use crate::{message::app::DriftMode, shim::Kube};

/// One for all the apps of a cluster. An imported one has no `site`.
pub fn deployer(kube: Kube, site: Option<OwnSite>) -> Arc<dyn Deployer> {
    Arc::new(Cluster::new(kube, site))
}

/// The images that the pods of these objects will run.
pub fn images(objects: &[Value]) -> BTreeSet<String> {
    /// A pod's spec may be anywhere, also in a custom resource.
    fn collect(value: &Value, found: &mut BTreeSet<String>) {
        let containers = items(&value["containers"]).chain(items(&value["initContainers"])).map(|it| &it["image"]);
        let volumes = items(&value["volumes"]).map(|it| &it["image"]["reference"]);
        found.extend(containers.chain(volumes).filter_map(Value::as_str).filter(|it| !it.is_empty()).map(String::from));
        let below = items(value).chain(value.as_object().into_iter().flat_map(|map| map.values()));
        below.for_each(|value| collect(value, found));
    }
    let mut found = BTreeSet::new();
    let definitions_aside = objects.iter().filter(|object| object["kind"] != "CustomResourceDefinition");
    definitions_aside.for_each(|object| collect(&object["spec"], &mut found));
    found
}

impl Deployer for Cluster {
    fn probe(&self) -> BoxFuture<'_, Result<(), Fault>> {
        async { self.connection.kube.check().await.map(drop).map_err(|reason| Fault::Transient(reason.to_string())) }
            .boxed()
    }

    fn dry_run<'a>(&'a self, app: &'a Rendered, journal: &'a dyn Journal) -> BoxFuture<'a, Result<(), Fault>> {
        async move { Ok(dry_run::run(&self.context(app, journal)).await?) }.boxed()
    }

    fn apply<'a>(
        &'a self,
        app: &'a Rendered,
        occasion: Occasion,
        journal: &'a dyn Journal,
    ) -> BoxFuture<'a, Result<(), Fault>> {
        async move { Ok(apply::run(&self.context(app, journal), occasion).await?) }.boxed()
    }

    fn prune<'a>(
        &'a self,
        app: &'a Rendered,
        keep_objects: bool,
        journal: &'a dyn Journal,
    ) -> BoxFuture<'a, Result<(), Fault>> {
        async move { Ok(prune::run(&self.context(app, journal), keep_objects).await?) }.boxed()
    }

    fn inspect<'a>(
        &'a self,
        app: &'a Rendered,
        mode: DriftMode,
        journal: &'a dyn Journal,
    ) -> BoxFuture<'a, Result<Inspection, Fault>> {
        async move { Ok(inspect::run(&self.context(app, journal), mode).await?) }.boxed()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn images_are_found_in_every_pod_template() {
        let pod = |image| json!({"containers": [{"image": image}], "initContainers": [{"image": "init"}, {}]});
        let objects = [
            json!({"kind": "Pod", "spec": pod("a")}),
            json!({"kind": "CronJob", "spec": {"jobTemplate": {"spec": {"template": {"spec": pod("b")}}}}}),
            json!({"kind": "Cluster", "spec": {"groups": [{"pod": pod("c")}], "containers": 7}}),
            json!({"kind": "ConfigMap", "data": {"image": "no"}}),
        ];
        assert_eq!(Vec::from_iter(images(&objects)), ["a", "b", "c", "init"]);
    }
}

//! Applies, watches over and prunes an app's objects at a Kubernetes API server.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use super::deployer::Deployer;
use crate::shim::Kube;

/// One for all the apps of a cluster.
pub fn deployer(_kube: Kube) -> Arc<dyn Deployer> {
    todo!()
}

/// The images that the pods of these objects will run.
pub fn images(_objects: &[Value]) -> BTreeSet<String> {
    todo!()
}

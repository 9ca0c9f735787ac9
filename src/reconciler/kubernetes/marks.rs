//! How a hook that has run is recognised, on the live object and in the journal.

use super::{
    json::annotation,
    object::{Object, Phase},
};
use crate::reconciler::deployer::Rendered;

/// On a hook: the revision and phase that it was made for.
pub const MARK: &str = "clustercontroller/hook";
/// Starts each of the hooks' entries in the journal.
pub const KEY_PREFIX: &str = "hook ";

pub fn mark(app: &Rendered, hook: &Object<'_>) -> String {
    format!("{} {}", app.digest, hook.phase.map_or("", Phase::name))
}

pub fn is_marked(app: &Rendered, hook: &Object<'_>, live: &serde_json::Value) -> bool {
    annotation(live, MARK) == mark(app, hook)
}

pub fn key(app: &Rendered, hook: &Object<'_>) -> String {
    format!("{KEY_PREFIX}{} {} {}/{}", mark(app, hook), hook.id.kind, hook.id.namespace, hook.id.name)
}

//! What is sent for an object: its source with the owner's label, and without what is left to others.

use serde_json::Value;

use super::{
    api::Address,
    context::Context,
    controller::IDENTITY_SECRET,
    failure::Result,
    fields::{self, FieldSet, MANAGER, Path},
    json::{items, listed, name, remove, set, uid, unescape},
    object::{IGNORE, OWNER, Object, owner},
};

/// Annotations that kubectl writes for its own ends. Removing the first would restart the pods once more.
const NOT_EDITS: [&str; 3] =
    ["f:kubectl.kubernetes.io/restartedAt", "f:kubernetes.io/change-cause", "f:deployment.kubernetes.io/revision"];

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Takes back every field that the app gives a value.
    Revision,
    /// Leaves those that controllers have changed, as they would only change them again.
    Repair,
}

pub struct Desired {
    pub body: Value,
    pub manager: String,
    /// The fields that a controller has changed, and its name.
    pub ceded: Vec<(Path, String)>,
    /// JSON pointers into the live object.
    ignored: Vec<String>,
}

impl Desired {
    /// For an object that does not exist.
    pub fn new(cx: &Context<'_>, object: &Object<'_>, at: &Address) -> Self {
        let mut body = object.source.clone();
        // What `kubectl get -o yaml` leaves in a manifest.
        for key in
            ["creationTimestamp", "generation", "managedFields", "namespace", "resourceVersion", "selfLink", "uid"]
        {
            remove(&mut body, &format!("/metadata/{key}"));
        }
        remove(&mut body, "/status");
        if let Some(namespace) = &at.namespace {
            set(&mut body, &["metadata", "namespace"], namespace.as_str());
        }
        set(&mut body, &["metadata", "labels", OWNER], cx.app.app.as_str());
        // Until its success is in the journal, a Job must not vanish: nobody could tell whether it had run, or how.
        if object.kind() == "Job" && !cx.has_run(object) {
            remove(&mut body, "/spec/ttlSecondsAfterFinished");
        }
        // Apps share Namespaces, and under one name each would remove the labels of the others.
        let manager = if object.kind() == "Namespace" { format!("{MANAGER}-{}", cx.app.app) } else { MANAGER.into() };
        Self { body, manager, ceded: Vec::new(), ignored: Vec::new() }
    }

    pub async fn over(
        cx: &Context<'_>,
        object: &Object<'_>,
        at: &Address,
        live: &Value,
        purpose: Purpose,
    ) -> Result<Self> {
        let mut desired = Self::new(cx, object, at);
        if object.kind() == "Namespace" && !cx.owns(live) && (owner(live).is_some() || !cx.app.adopt) {
            remove(&mut desired.body, "/metadata/labels/clustercontroller~1app");
        }
        if cx.has_run(object) {
            // If its TTL removes it meanwhile, the apply must not make it anew.
            set(&mut desired.body, &["metadata", "uid"], uid(live));
        }
        let (managers, ours) = (fields::managers(live), fields::applied_by(live, &desired.manager));
        for pointer in listed(object.source, IGNORE) {
            // A Secret's `stringData` has become `data` by now.
            let in_data = pointer.strip_prefix("/stringData").filter(|_| object.kind() == "Secret");
            desired.keep_live_value(&in_data.map_or(pointer.to_owned(), |rest| format!("/data{rest}")), live);
        }
        let replicas = ["f:spec", "f:replicas"].map(String::from);
        let setters = Vec::from_iter(managers.iter().filter(|it| it.fields.touches(&replicas)));
        if cx.autoscalers.decide(cx, &desired.body["spec"]["replicas"], live, &setters).await? {
            if ours.touches(&replicas) {
                // To leave out a field that nobody else has set would reset it.
                desired.keep_live_value("/spec/replicas", live);
            } else {
                remove(&mut desired.body, "/spec/replicas");
                desired.ignored.push("/spec/replicas".into());
            }
        }
        for controller in managers.iter().filter(|it| it.is_controller()) {
            for path in controller.fields.leaves().into_iter().filter(|path| !ours.touches(path)) {
                desired.cede(path, controller.name, live, purpose);
            }
        }
        Ok(desired)
    }

    fn keep_live_value(&mut self, pointer: &str, live: &Value) {
        let Some(in_live) = same_field(&self.body, pointer, live) else { return };
        match (live.pointer(&in_live), self.body.pointer_mut(pointer)) {
            (Some(value), Some(place)) => *place = value.clone(),
            (Some(value), None) => {
                let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
                if let Some(parent) = self.body.pointer_mut(parent) {
                    set(parent, &[&unescape(key)], value.clone());
                }
            }
            (None, _) => drop(remove(&mut self.body, pointer)),
        }
        // The copied value must not overwrite a newer one.
        set(&mut self.body, &["metadata", "resourceVersion"], live["metadata"]["resourceVersion"].clone());
        self.ignored.push(in_live);
    }

    fn cede(&mut self, path: &Path, controller: &str, live: &Value, purpose: Purpose) {
        let Some((pointer, value)) = fields::find(&self.body, path) else { return };
        if fields::find(live, path).is_none_or(|(_, it)| it == value) {
            return;
        }
        // Such as the rules of an aggregated role, which a manifest holds only for a controller to fill them in.
        let is_placeholder = pointer.ends_with("/caBundle")
            || value.is_null()
            || value == ""
            || value.as_array().is_some_and(Vec::is_empty)
            || value.as_object().is_some_and(|it| it.is_empty());
        if is_placeholder {
            remove(&mut self.body, &pointer);
        } else if purpose == Purpose::Repair && remove(&mut self.body, &pointer).is_some() {
            self.ceded.push((path.clone(), controller.into()));
        }
    }

    /// The fields that people have set, and that are not left alone.
    pub fn hand_edits(&self, live: &Value) -> FieldSet {
        // Others label a Namespace too. The site writes its identity itself, and a person may have restored it.
        if live["kind"] == "Namespace" || (live["kind"] == "Secret" && name(live) == IDENTITY_SECRET) {
            return FieldSet::default();
        }
        let is_left_alone = |path: &Path| {
            let is_ignored = |pointer: String| {
                let mut rests = self.ignored.iter().filter_map(|it| pointer.strip_prefix(it.as_str()));
                rests.any(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            path.last().is_some_and(|step| NOT_EDITS.contains(&step.as_str()))
                || (!self.ignored.is_empty() && fields::find(live, path).is_some_and(|it| is_ignored(it.0)))
        };
        let (mut edits, mut others) = (FieldSet::default(), FieldSet::default());
        for manager in fields::managers(live).into_iter().filter(|it| it.name != self.manager) {
            let is_person = manager.is_person();
            for path in manager.fields.0 {
                if is_person && !is_left_alone(&path) {
                    edits.0.insert(path)
                } else {
                    others.0.insert(path)
                };
            }
        }
        edits.0.retain(|path| !others.touches(path));
        edits
    }
}

/// The pointer into `live` for one into `source`. Items go by their names, as a webhook may have put one before them.
fn same_field(mut source: &Value, pointer: &str, mut live: &Value) -> Option<String> {
    let mut found = String::new();
    for token in pointer.strip_prefix('/')?.split('/') {
        let step = format!("/{token}");
        source = source.pointer(&step).unwrap_or(&Value::Null);
        let step = match &source["name"] {
            name if live.is_array() && name.is_string() => {
                format!("/{}", items(live).position(|item| item["name"] == *name)?)
            }
            _ => step,
        };
        live = live.pointer(&step).unwrap_or(&Value::Null);
        found.push_str(&step);
    }
    Some(found)
}

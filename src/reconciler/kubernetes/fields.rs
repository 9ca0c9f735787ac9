//! `metadata.managedFields`: who has set which field of a live object.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::json::{escape, items, set, text};

/// Not the program's own name, under which the API server records the site's other calls.
pub const MANAGER: &str = "clustercontroller-apps";

/// The tools with which people change objects, by the first word of their manager. Any other is taken for a controller.
const TOOLS: [&str; 12] = [
    "kubectl",
    "oc",
    "helm",
    "k9s",
    "curl",
    "Mozilla",
    "dashboard",
    "headlamp",
    "clustercontroller",
    "OpenAPI",
    "python",
    "unknown",
];

/// Steps as the API server writes them: `f:NAME` for a field, and `k:KEYS` or `v:VALUE` for an item of a list.
pub type Path = Vec<String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSet(pub BTreeSet<Path>);

/// One entry of `managedFields`.
pub struct Manager<'a> {
    pub name: &'a str,
    pub entry: &'a Value,
    pub fields: FieldSet,
}

/// Leaves out those that only write the status.
pub fn managers(live: &Value) -> Vec<Manager<'_>> {
    let entries = items(&live["metadata"]["managedFields"]).filter(|entry| entry["subresource"] != "status");
    entries.map(|entry| Manager { name: text(&entry["manager"]), entry, fields: FieldSet::of(entry) }).collect()
}

/// What `manager` has applied.
pub fn applied_by(live: &Value, manager: &str) -> FieldSet {
    let mut entries = items(&live["metadata"]["managedFields"]);
    entries.find(|entry| is_apply_of(entry, manager)).map(FieldSet::of).unwrap_or_default()
}

fn is_apply_of(entry: &Value, manager: &str) -> bool {
    entry["manager"] == manager && entry["operation"] == "Apply"
}

impl Manager<'_> {
    pub fn is_person(&self) -> bool {
        // The server gives this name to whoever wrote an object before it tracked the fields.
        self.name == "before-first-apply"
            || (!self.name.starts_with(MANAGER)
                && self.name.split(['-', '.']).next().is_some_and(|it| TOOLS.contains(&it)))
    }

    pub fn is_controller(&self) -> bool {
        !self.is_person() && self.name != MANAGER
    }
}

impl FieldSet {
    fn of(entry: &Value) -> Self {
        fn walk(node: &Value, path: &mut Path, all: &mut BTreeSet<Path>) {
            let Some(steps) = node.as_object() else { return };
            if !path.is_empty() && (steps.is_empty() || steps.contains_key(".")) {
                all.insert(path.clone());
            }
            // Before Kubernetes 1.22, an entry does not say that it is for the status.
            for (step, below) in steps.iter().filter(|(step, _)| *step != ".") {
                path.push(step.clone());
                if path[0] != "f:status" {
                    walk(below, path, all);
                }
                path.pop();
            }
        }
        let mut all = BTreeSet::new();
        walk(&entry["fieldsV1"], &mut Vec::new(), &mut all);
        Self(all)
    }

    fn encode(&self) -> Value {
        let mut tree = json!({});
        for path in &self.0 {
            let mut steps = Vec::from_iter(path.iter().map(String::as_str));
            steps.extend(self.has_below(path).then_some("."));
            set(&mut tree, &steps, json!({}));
        }
        tree
    }

    /// Whether it has this field, or one within it.
    pub fn touches(&self, path: &[String]) -> bool {
        self.0.range(path.to_vec()..).next().is_some_and(|next| next.starts_with(path))
    }

    fn has_below(&self, path: &[String]) -> bool {
        self.0.range(path.to_vec()..).find(|next| *next != path).is_some_and(|next| next.starts_with(path))
    }

    pub fn leaves(&self) -> Vec<&Path> {
        self.0.iter().filter(|path| !self.has_below(path)).collect()
    }
}

/// `managedFields` with these fields moved from people to `manager`, whose next apply then removes those that it lacks.
pub fn take_over(live: &Value, manager: &str, taken: &FieldSet) -> Value {
    let mut ours = applied_by(live, manager);
    ours.0.extend(taken.0.iter().cloned());
    let mut entries = vec![json!({
        "manager": manager, "operation": "Apply", "apiVersion": live["apiVersion"],
        "fieldsType": "FieldsV1", "fieldsV1": ours.encode(),
    })];
    for entry in items(&live["metadata"]["managedFields"]).filter(|entry| !is_apply_of(entry, manager)) {
        let mut other = Manager { name: text(&entry["manager"]), entry, fields: FieldSet::of(entry) };
        let mut entry = entry.clone();
        if other.is_person() && entry["subresource"] != "status" {
            other.fields.0.retain(|path| !taken.0.contains(path));
            if other.fields.0.is_empty() {
                continue;
            }
            set(&mut entry, &["fieldsV1"], other.fields.encode());
        }
        entries.push(entry);
    }
    entries.into()
}

/// The field's JSON pointer in this object, and its value.
pub fn find<'a>(object: &'a Value, path: &[String]) -> Option<(String, &'a Value)> {
    path.iter().try_fold((String::new(), object), |(pointer, at), step| {
        let (kind, rest) = step.split_once(':')?;
        if kind == "f" {
            return Some((format!("{pointer}/{}", escape(rest)), at.get(rest)?));
        }
        let wanted: Value = serde_json::from_str(rest).ok()?;
        // A manifest may leave out a key that has a default, such as a port's protocol.
        let has_keys = |item: &Value| {
            wanted
                .as_object()
                .is_some_and(|keys| keys.iter().all(|(key, it)| item.get(key).is_none_or(|own| own == it)))
        };
        let index = items(at).position(|item| if kind == "k" { has_keys(item) } else { *item == wanted })?;
        Some((format!("{pointer}/{index}"), &at[index]))
    })
}

/// Such as `.spec.containers[name=till].image`.
pub fn show(path: &[String]) -> String {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let show_step = |step: &String| match step.split_once(':').unwrap_or_default() {
        ("f", name) => format!(".{name}"),
        (_, item) => match serde_json::from_str(item).unwrap_or_default() {
            Value::Object(keys) => {
                format!("[{}]", Vec::from_iter(keys.iter().map(|(key, it)| format!("{key}={}", plain(it)))).join(","))
            }
            value => format!("[{}]", plain(&value)),
        },
    };
    path.iter().map(show_step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_set_survives_a_round_trip_and_its_paths_find_their_values() {
        let port = r#"k:{"port":80,"protocol":"TCP"}"#;
        let tree = json!({"f:spec": {"f:ports": {port: {".": {}, "f:a/b": {}}}, "f:tags": {"v:\"x\"": {}}}});
        let fields = FieldSet::of(&json!({"fieldsV1": tree}));
        assert_eq!(fields.encode(), tree);
        let object = json!({"spec": {"ports": [{"port": 79}, {"port": 80, "a/b": 1}], "tags": ["x"]}});
        let found = Vec::from_iter(fields.leaves().into_iter().map(|it| (show(it), find(&object, it).unwrap().0)));
        let expected =
            [(".spec.ports[port=80,protocol=TCP].a/b", "/spec/ports/1/a~1b"), (".spec.tags[x]", "/spec/tags/0")];
        assert_eq!(found, expected.map(|(shown, pointer)| (shown.to_owned(), pointer.to_owned())));
    }
}

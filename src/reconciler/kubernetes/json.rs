//! Reads and changes Kubernetes objects of any shape without a panic.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Map, Value};

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default()
}

pub fn items(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map_or(&[][..], Vec::as_slice).iter()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["annotations"][key])
}

/// The words of an annotation that holds a list.
pub fn listed<'a>(object: &'a Value, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    annotation(object, key).split([',', '\n']).map(str::trim).filter(|word| !word.is_empty())
}

pub fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    items(&object["status"]["conditions"]).find(|it| it["type"] == name).unwrap_or(&Value::Null)
}

pub fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// Makes the maps on the way. Where there is something else it does nothing, and the API server will name the fault.
pub fn set(object: &mut Value, path: &[&str], value: impl Into<Value>) {
    let place = path.iter().try_fold(object, |at, key| {
        if at.is_null() {
            *at = Map::new().into();
        }
        Some(at.as_object_mut()?.entry(*key).or_insert(Value::Null))
    });
    if let Some(place) = place {
        *place = value.into();
    }
}

pub fn remove(object: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, key) = pointer.rsplit_once('/')?;
    object.pointer_mut(parent)?.as_object_mut()?.remove(&unescape(key))
}

pub fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

pub fn unescape(token: &str) -> String {
    token.replace("~1", "/").replace("~0", "~")
}

/// Only for memory: it may differ in the next release.
pub fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

//! Where a Secret holds its values, and how they are kept out of sight.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::{HIDDEN, object};

/// Also with a mistyped `apiVersion` such as `core/v1`. The group of a custom resource always has a dot.
pub fn is_secret(object: &Value) -> bool {
    object["kind"] == "Secret" && !object::text(&object["apiVersion"]).contains('.')
}

pub fn check(secret: &Value) -> Result<(), String> {
    let is_key = |key: &String| key.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
    for field in ["data", "stringData"] {
        // Keys are shown, and `{password:hunter2}` is one key to YAML.
        if secret[field].as_object().is_some_and(|data| !data.keys().all(is_key)) {
            return Err(format!("a key in {field} has more than letters, digits, '-', '_' and '.'; write KEY: VALUE"));
        }
        object::check_text_map(&secret[field], field)?;
    }
    Ok(())
}

/// Moves `stringData` into `data`. Otherwise the API server would keep a key that a later revision drops.
pub fn encode_string_data(secret: &mut Value) {
    let Some(Value::Object(plain)) = secret.as_object_mut().and_then(|it| it.remove("stringData")) else { return };
    if !secret["data"].is_object() {
        secret["data"] = Value::Object(Default::default());
    }
    for (key, value) in plain {
        let text = match value {
            Value::String(text) => text,
            Value::Null => String::new(),
            typed => typed.to_string(),
        };
        secret["data"][key] = STANDARD.encode(text).into();
    }
}

/// The values in `data`, decoded where they are base64.
pub fn values(secret: &Value) -> impl Iterator<Item = Vec<u8>> {
    let encoded = secret["data"].as_object().into_iter().flat_map(|data| data.values()).map(object::text);
    encoded.map(|text| STANDARD.decode(text.replace(['\n', '\r'], "")).unwrap_or_else(|_| text.into()))
}

/// A copy with keys only. A value that differs from the one in `before` is marked as changed.
pub fn hidden(secret: &Value, before: Option<&Value>) -> Value {
    let mut shown = secret.clone();
    let Some(fields) = shown.as_object_mut() else { return shown };
    let hide = |value: &mut Value, before: Option<&Value>| {
        let is_changed = before.is_some_and(|before| before != value);
        *value = if is_changed { "(hidden, changed)" } else { HIDDEN }.into();
    };
    // Not `data` alone, as a mistyped `stringdata` holds the same.
    let is_public = |field: &str| ["apiVersion", "kind", "metadata", "type", "immutable"].contains(&field);
    for (field, value) in fields.iter_mut().filter(|(field, _)| !is_public(field)) {
        let before = before.and_then(|before| before.get(field));
        match value {
            Value::Null => {}
            Value::Object(data) => {
                data.iter_mut().for_each(|(key, value)| hide(value, before.and_then(|it| it.get(key))))
            }
            _ => hide(value, before),
        }
    }
    // kubectl's last-applied-configuration, and its like from other tools, hold the whole Secret as JSON.
    let annotations = shown.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut).into_iter().flatten();
    for (key, value) in annotations {
        if key.ends_with("/last-applied-configuration") || object::text(value).trim_start().starts_with('{') {
            hide(value, before.and_then(|before| before["metadata"]["annotations"].get(key)));
        }
    }
    shown
}

//! Applies a Kubernetes strategic merge patch, which merges the lists that an object's schema gives a key.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::openapi::{Document, Schema};

const DIRECTIVE: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const ORDER: &str = "$setElementOrder/";
const DELETE_FROM: &str = "$deleteFromPrimitiveList/";

/// The error says what is wrong with the patch.
pub fn merge(target: &mut Value, patch: &Value, schema: Option<&Schema>, document: &Document) -> Result<(), String> {
    let has = |strategy| schema.is_some_and(|schema| schema.has_strategy(strategy));
    match (&mut *target, patch, schema) {
        (Value::Object(object), Value::Object(patch), _) if !has("replace") && !patch.contains_key(DIRECTIVE) => {
            merge_object(object, patch, schema, document)
        }
        (Value::Array(list), Value::Array(patch), Some(schema)) if has("merge") => {
            merge_list(list, patch, schema, document)
        }
        _ => literal(patch).map(|value| *target = value),
    }
}

fn merge_object(
    object: &mut Map<String, Value>,
    patch: &Map<String, Value>,
    schema: Option<&Schema>,
    document: &Document,
) -> Result<(), String> {
    let (old, field) = (object.clone(), |name: &str| document.field(schema?, name));
    for (name, value) in patch.iter().filter(|(name, _)| !is_directive(name)) {
        if value.is_null() {
            object.remove(name);
        } else {
            merge(object.entry(name).or_insert(Value::Null), value, field(name), document)?;
        }
    }
    for (directive, value) in patch.iter().filter(|(name, _)| is_directive(name)) {
        let listed = value.as_array().ok_or_else(|| format!("{directive} is not a list"))?;
        let Some((_, name)) = directive.split_once('/') else {
            let is_kept = |name: &String| listed.iter().any(|kept| kept == name);
            let mut set = patch.iter().filter(|(name, value)| !is_directive(name) && !value.is_null());
            if let Some((name, _)) = set.find(|(name, _)| !is_kept(name)) {
                return Err(format!("it sets {name}, which its {RETAIN_KEYS} does not list"));
            }
            object.retain(|name, _| is_kept(name));
            continue;
        };
        let Some(Value::Array(list)) = object.get_mut(name) else { continue };
        if directive.starts_with(DELETE_FROM) {
            list.retain(|item| !listed.contains(item));
        } else {
            let old = old.get(name).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
            reorder(list, listed, old, field(name).and_then(|schema| schema.merge_key.as_deref()));
        }
    }
    Ok(())
}

fn merge_list(list: &mut Vec<Value>, patch: &[Value], schema: &Schema, document: &Document) -> Result<(), String> {
    let (key, old) = (schema.merge_key.as_deref(), list.clone());
    let (directives, items): (Vec<_>, Vec<_>) = patch.iter().cloned().partition(|item| item.get(DIRECTIVE).is_some());
    if directives.iter().any(|item| item[DIRECTIVE] == "replace") {
        return items.iter().map(literal).collect::<Result<_, _>>().map(|items| *list = items);
    }
    if let Some(key) = key.filter(|key| patch.iter().any(|item| item.get(key).is_none())) {
        return Err(format!("an item of a list lacks {key}, by which that list is merged"));
    }
    for directive in &directives {
        if directive[DIRECTIVE] != "delete" {
            return Err(unknown(&directive[DIRECTIVE]));
        }
        list.retain(|item| identity(item, key) != identity(directive, key));
    }
    for item in &items {
        match list.iter().position(|other| identity(other, key) == identity(item, key)) {
            Some(at) => merge(&mut list[at], item, schema.items.as_deref(), document)?,
            None => list.push(literal(item)?),
        }
    }
    reorder(list, &items, &old, key);
    Ok(())
}

/// Puts the items that `order` names in that order. Each other item stays before those that it was before in `old`.
fn reorder(list: &mut Vec<Value>, order: &[Value], old: &[Value], key: Option<&str>) {
    let (wanted, earlier) = (positions(order, key), positions(old, key));
    let (mut named, mut others): (Vec<_>, Vec<_>) = list.drain(..).partition(|item| wanted(item).is_some());
    named.sort_by_cached_key(&wanted);
    others.sort_by_cached_key(&earlier);
    let mut others = others.into_iter().peekable();
    for item in named {
        let was_before = |other: &Value| earlier(other).zip(earlier(&item)).is_some_and(|(a, b)| a < b);
        list.extend(std::iter::from_fn(|| others.next_if(was_before)));
        list.push(item);
    }
    list.extend(others);
}

fn identity<'a>(item: &'a Value, key: Option<&str>) -> &'a Value {
    key.map_or(item, |key| &item[key])
}

/// Finds where an item first is in `list`.
fn positions(list: &[Value], key: Option<&str>) -> impl Fn(&Value) -> Option<usize> {
    let first: HashMap<_, _> = list.iter().enumerate().rev().map(|(at, item)| (identity(item, key), at)).collect();
    move |item| first.get(identity(item, key)).copied()
}

/// A part of a patch as a value of its own, where there is nothing to merge it with.
fn literal(patch: &Value) -> Result<Value, String> {
    match (patch, patch.get(DIRECTIVE)) {
        (_, Some(directive)) if directive == "delete" => Ok(Map::new().into()),
        (_, Some(directive)) if directive != "replace" => Err(unknown(directive)),
        (Value::Object(fields), _) => {
            let kept = fields.iter().filter(|(name, value)| !is_directive(name) && !value.is_null());
            kept.map(|(name, value)| Ok((name.clone(), literal(value)?))).collect()
        }
        (Value::Array(items), _) => items.iter().filter(|item| item.get(DIRECTIVE).is_none()).map(literal).collect(),
        _ => Ok(patch.clone()),
    }
}

fn is_directive(name: &str) -> bool {
    name == DIRECTIVE || name == RETAIN_KEYS || name.starts_with(ORDER) || name.starts_with(DELETE_FROM)
}

fn unknown(directive: &Value) -> String {
    format!("{DIRECTIVE} is {directive}, and must be \"replace\" or \"delete\"")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_that_is_set_but_not_retained_is_refused() {
        let document = serde_json::from_value(json!({"definitions": {}})).unwrap();
        let merged = |patch| {
            let mut object = json!({"a": 1, "b": 2});
            merge(&mut object, &patch, None, &document).map(|()| object)
        };
        assert_eq!(merged(json!({RETAIN_KEYS: ["c"], "a": null, "c": 3})), Ok(json!({"c": 3})));
        assert!(merged(json!({RETAIN_KEYS: ["a"], "c": 3})).unwrap_err().contains("sets c"));
    }

    /// The list comes from a plain peer. Searching it once for each item would block a thread of the root for minutes.
    #[test]
    fn a_very_long_list_is_merged() {
        let document = serde_json::from_value(json!({"definitions": {}})).unwrap();
        let schema = serde_json::from_value(json!({"x-kubernetes-patch-strategy": "merge"})).unwrap();
        let mut list = Value::from_iter(0..300_000);
        merge(&mut list, &json!([-1, 7]), Some(&schema), &document).unwrap();
        assert!(list == Value::from_iter(-1..300_000));
    }
}

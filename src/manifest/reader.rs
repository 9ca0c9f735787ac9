//! Gathers the objects of any number of sources into one app, and names the file and line of whatever is wrong.

use std::{collections::HashMap, fmt, sync::Arc};

use serde_json::Value;

use super::{
    MAX_BYTES, MAX_OBJECTS, ManifestError, Manifests,
    budget::Budget,
    documents,
    object::{self, Identity},
    placeholder, secret,
    yaml::{Document, Fault},
};
use crate::{limits::MIB, text};

const MAX_WARNINGS: usize = 20;

#[derive(Clone)]
struct Place {
    source: Arc<str>,
    line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.source, self.line)
    }
}

#[derive(Default)]
pub struct Reader {
    budget: Budget,
    objects: Objects,
}

#[derive(Default)]
struct Objects {
    lines: Vec<String>,
    origins: Vec<(Identity, Place)>,
    bytes: usize,
    warnings: Vec<String>,
}

impl Reader {
    /// Adds the objects of one source, and says how many it has.
    pub fn read(&mut self, source_name: &str, text: &str) -> Result<usize, ManifestError> {
        let (source, before) = (Arc::from(source_name), self.objects.lines.len());
        documents::for_each(text, &mut self.budget, |document| self.objects.add_document(&source, document))
            .map_err(|(line, cause)| ManifestError::new(format!("{}: {cause}", Place { source, line })))?;
        Ok(self.objects.lines.len() - before)
    }

    /// What was accepted, but is unlikely to do what its author meant.
    pub fn warnings(&self) -> &[String] {
        &self.objects.warnings
    }

    /// Checks the whole. `sources` names all that was read, and `namespace` is that of objects that name none.
    pub fn finish(self, sources: &str, namespace: &str) -> Result<Manifests, ManifestError> {
        let Objects { lines, origins, .. } = self.objects;
        if lines.is_empty() {
            let remedy = "check the source, or to remove the app use `app delete`";
            return Err(ManifestError::new(format!("there is no object in {sources}; {remedy}")));
        }
        let mut seen = HashMap::new();
        for (identity, place) in origins {
            let identity = identity.or_in(namespace);
            if let Some(first) = seen.get(&identity) {
                return Err(ManifestError::new(format!(
                    "{place}: {identity} is there twice, first in {first}; keep one"
                )));
            }
            seen.insert(identity, place);
        }
        Ok(Manifests(lines))
    }
}

impl Objects {
    fn add_document(&mut self, source: &Arc<str>, document: Document) -> Result<(), Fault> {
        let Document { line, mut value, item_lines, repeated_key } = document;
        let place = |line| Place { source: source.clone(), line };
        if let Some((line, key)) = repeated_key {
            let hint = if key == "apiVersion" || key == "kind" { "; put --- between two objects" } else { "" };
            self.warn(format!("{}: the key {key} is repeated, and only the last counts{hint}", place(line)));
        }
        if value.is_null() {
            return Ok(());
        }
        let Some(items) = take_items(&mut value) else {
            return self.add(value, place(line)).map_err(|cause| (line, cause));
        };
        for (index, mut item) in items.into_iter().enumerate() {
            // The API server leaves these out of the items of a list such as a PodList.
            if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
                item["kind"] = object::text(&value["kind"]).trim_end_matches("List").into();
                item["apiVersion"] = value["apiVersion"].clone();
            }
            let line = item_lines.get(index).copied().unwrap_or(line);
            let added = match take_items(&mut item) {
                Some(_) => Err("a list cannot hold another; move its items up".to_owned()),
                None => self.add(item, place(line)),
            };
            added.map_err(|cause| (line, format!("item {} of the list: {cause}", index + 1)))?;
        }
        Ok(())
    }

    fn add(&mut self, object: Value, place: Place) -> Result<(), String> {
        let identity = Identity::of(&object);
        if let Some(events) = object::unused_hook(&object) {
            self.warn(format!(
                "{identity} is left out: it is a hook for {events}, and only install and upgrade hooks run"
            ));
            return Ok(());
        }
        object::check_identity(&object)?;
        let (line, is_secret) = (object.to_string(), secret::is_secret(&object));
        let named = |cause| format!("{identity}: {cause}");
        object::check_metadata(&object).map_err(named)?;
        if is_secret {
            secret::check(&object).map_err(named)?;
        }
        if line.contains("${") {
            placeholder::check(&object, !is_secret).map_err(named)?;
        }
        self.bytes += line.len() + 1;
        if self.lines.len() == MAX_OBJECTS {
            return Err(format!("an app has at most {MAX_OBJECTS} objects; split it into several"));
        } else if self.bytes > MAX_BYTES {
            return Err(format!("an app has at most {} MiB as JSON; split it into several", MAX_BYTES / MIB));
        }
        self.lines.push(line);
        self.origins.push((identity, place));
        Ok(())
    }

    fn warn(&mut self, warning: String) {
        match self.warnings.len() {
            ..MAX_WARNINGS => self.warnings.push(text::line(&warning)),
            MAX_WARNINGS => self.warnings.push("further warnings are left out".to_owned()),
            _ => {}
        }
    }
}

/// To kubectl, whatever has `items` is a list.
fn take_items(object: &mut Value) -> Option<Vec<Value>> {
    let is_plain_list = object["kind"] == "List";
    match object.get_mut("items") {
        Some(Value::Array(items)) => Some(std::mem::take(items)),
        Some(Value::Null) => Some(Vec::new()),
        None if is_plain_list => Some(Vec::new()),
        _ => None,
    }
}

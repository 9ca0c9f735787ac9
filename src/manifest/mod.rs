//! An app's Kubernetes objects as data: reading them, filling in a cluster's values, and showing them without secrets.

mod budget;
mod diff;
mod documents;
mod object;
mod placeholder;
mod reader;
mod redact;
mod render;
mod scalar;
mod secret;
#[cfg(test)]
mod tests;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{placeholder::is_var_name, reader::Reader, redact::Redactor, yaml::to_yaml};
use crate::{limits::MIB, text};

/// Of one revision, as compact JSON. One cluster's values may add as much again.
pub const MAX_BYTES: usize = 32 * MIB;
pub const MAX_OBJECTS: usize = 5000;

/// Stands for the value of a Secret or of a variable.
const HIDDEN: &str = "(hidden)";

/// Names the file, line or object, the cause and the remedy. It never quotes a Secret's value or a variable's.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ManifestError(String);

impl ManifestError {
    fn new(message: impl AsRef<str>) -> Self {
        Self(text::line(message.as_ref()))
    }
}

/// Checked objects in the order of their source, with their placeholders still in them.
///
/// Each is kept as a line of JSON, which takes a tenth of the memory of its parsed form.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifests(Vec<String>);

/// What one cluster fills in.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Values {
    pub cluster: String,
    pub labels: BTreeMap<String, String>,
    pub vars: BTreeMap<String, String>,
}

/// Which values some objects use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placeholders {
    pub labels: BTreeSet<String>,
    pub vars: BTreeSet<String>,
}

impl Manifests {
    /// Reads YAML or JSON as kubectl does, and checks the whole. `namespace` is that of objects that name none.
    #[cfg(any(test, fuzzing))]
    pub fn parse(source_name: &str, text: &str, namespace: &str) -> Result<Self, ManifestError> {
        let mut reader = Reader::default();
        reader.read(source_name, text)?;
        reader.finish(source_name, namespace)
    }

    /// One line of compact JSON for each object, with sorted keys. Equal objects give equal bytes, which `parse`
    /// reads.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.0.iter().map(|line| line.len() + 1).sum());
        for line in &self.0 {
            bytes.extend_from_slice(line.as_bytes());
            bytes.push(b'\n');
        }
        bytes
    }

    /// The reverse of [`Manifests::encode`], without the checks.
    pub fn decode(bytes: &[u8]) -> Result<Self, ManifestError> {
        // Each line is parsed when it is used.
        let is_object = |line: &str| line.starts_with('{') && line.ends_with('}');
        let lines = str::from_utf8(bytes).map_err(|_| damaged())?.lines();
        lines
            .map(|line| is_object(line).then(|| line.to_owned()).ok_or_else(damaged))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

fn parse_line(line: &str) -> Result<Value, ManifestError> {
    serde_json::from_str(line).map_err(|_| damaged())
}

fn damaged() -> ManifestError {
    ManifestError::new("the stored objects are damaged; apply the app again")
}

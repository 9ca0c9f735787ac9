//! An app's Kubernetes objects as data: reading them, filling in a cluster's values, and showing them without secrets.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::limits::MIB;

/// Of one revision, as compact JSON.
pub const MAX_BYTES: usize = 32 * MIB;
pub const MAX_OBJECTS: usize = 5000;

/// Names the file, line or object, the cause and the remedy. It never quotes a Secret's value or a variable's.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ManifestError(String);

/// Checked objects in the order of their source, with their placeholders still in them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifests(Vec<Value>);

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

/// Takes the values of Secrets and of variables out of a text, such as an API server's error.
#[derive(Default)]
pub struct Redactor;

impl Manifests {
    /// Reads YAML or JSON as kubectl does, and checks the whole. `namespace` is that of objects that name none.
    pub fn parse(_source_name: &str, _text: &str, _namespace: &str) -> Result<Self, ManifestError> {
        todo!()
    }

    /// One line of compact JSON for each object, with sorted keys. Equal objects give equal bytes, and `parse` reads them.
    pub fn encode(&self) -> Vec<u8> {
        todo!()
    }

    /// The reverse of [`Manifests::encode`], without the checks.
    pub fn decode(_bytes: &[u8]) -> Result<Self, ManifestError> {
        todo!()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn placeholders(&self) -> Placeholders {
        todo!()
    }

    /// Whether `render` would work, without the cost of it.
    pub fn checker(&self) -> impl Fn(&Values) -> Result<(), ManifestError> + use<> {
        |_| todo!()
    }

    /// Fills in the values, and turns each Secret's `stringData` into `data`.
    pub fn render(self, _values: &Values) -> Result<(Vec<Value>, Redactor), ManifestError> {
        todo!()
    }

    /// For people: with the cluster's name and labels, but with the placeholders of variables, and no value of a Secret.
    pub fn render_hidden(self, _values: &Values) -> Result<Vec<Value>, ManifestError> {
        todo!()
    }

    /// A unified diff of YAML from `old` to these, each with the namespace of its objects that name none. Placeholders
    /// stay, and a Secret shows only which of its keys change. Empty if nothing differs.
    pub fn diff(&self, _namespace: &str, _old: &Self, _old_namespace: &str) -> String {
        todo!()
    }
}

impl Redactor {
    pub fn redact(&self, _text: &str) -> String {
        todo!()
    }
}

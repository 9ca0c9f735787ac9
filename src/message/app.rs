//! The names and small values of apps that the root, the sites and the operator API share.

use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text;

/// That of a Helm release, which leaves a chart room for its suffixes.
const MAX_NAME_BYTES: usize = 53;

/// A DNS label, so that it can be a label's value, a file's name and a Helm release's. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct AppName(Arc<str>);

impl AppName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for AppName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let fits = (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
            && !name.starts_with('-')
            && !name.ends_with('-');
        fits.then(|| Self(name.into())).ok_or_else(|| {
            format!(
                "\"{}\" is not an app's name; use up to {MAX_NAME_BYTES} lower-case letters, digits and '-', with no \
                 '-' at either end",
                text::line(name)
            )
        })
    }
}

impl fmt::Display for AppName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Borrow<str> for AppName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

text::stored_as_text!(AppName);

/// What a site does about objects that differ from the app's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DriftMode {
    #[default]
    Repair,
    Report,
    Off,
}

/// One way in which a cluster differs, or differed, from its app.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    /// Such as `Deployment shop/till`.
    pub object: String,
    /// Such as `.spec.replicas`. Null if the whole object was deleted.
    pub field: Option<String>,
    /// Who changed it, as the API server recorded that: `kubectl-edit`, for example.
    pub manager: Option<String>,
    pub repaired: bool,
}

//! A registry as an admin has added it.

use serde::{Deserialize, Serialize};

use crate::{
    fleet::Timestamp,
    selector::{LabelSelector, Labels},
    store::Record,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct RegistryRecord {
    pub username: Option<String>,
    pub password: Option<String>,
    /// In PEM.
    pub ca: Option<String>,
    pub plain_http: bool,
    /// A selector for the sites that may pull.
    pub labels: Option<String>,
    pub added: Timestamp,
}

impl Record for RegistryRecord {
    const TABLE: &str = "registries";
    const VERSION: u32 = 1;
}

impl RegistryRecord {
    pub fn admits(&self, labels: &Labels) -> bool {
        self.labels.as_ref().is_none_or(|selector| selector.parse::<LabelSelector>().is_ok_and(|it| it.matches(labels)))
    }
}

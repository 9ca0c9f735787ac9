//! What `install` and its agent on a host send to each other: lines of JSON on ssh's standard input and output.
//!
//! The agent begins with [`Found`], answers a [`Plan`] with [`Applied`], and then each [`Check`] with [`Seen`]. Every
//! answer is a `Result`, whose error ends the exchange. `--binary` may name another release, so fields are only added.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::message::ClusterName;

/// Marks the agent's lines, as the host's login scripts may print anything.
pub const MARK: &str = "clustercontroller-install:";

#[derive(Serialize, Deserialize)]
pub struct Found {
    pub enrolled: Option<Enrolled>,
    /// Whether its config names a parent.
    pub has_parent: bool,
    /// The ids of the controller's processes. An agent of release 0.1.0 gives none.
    pub processes: Option<Vec<i32>>,
}

#[derive(Serialize, Deserialize)]
pub struct Enrolled {
    pub name: ClusterName,
    /// As the operator API shows them.
    pub key: String,
    pub fleet: String,
}

/// It has no `Debug`, as it holds the token.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub name: ClusterName,
    /// If empty, the host keeps its own.
    pub parents: Vec<String>,
    pub token: Option<String>,
    pub extras: Extras,
}

/// The keys of a host's config that [`Upgrades`] and `upgrade_keys` set. Release 0.1.0 refuses both.
pub const ACCEPT_UPGRADES: &str = "accept-upgrades";
pub const UPGRADE_KEY: &str = "upgrade-key";

/// What every host of one call is given.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Extras {
    /// TOML, whose keys replace those in the host's config.
    pub config: String,
    /// Each action's program, in base64.
    pub actions: BTreeMap<String, String>,
    /// `None` keeps what the host has, and confines a new one.
    pub unconfined: Option<bool>,
    #[serde(default, skip_serializing_if = "Upgrades::is_keep")]
    pub upgrades: Upgrades,
    /// The text of each. Unless empty, they replace the host's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upgrade_keys: Vec<String>,
}

/// Whether a host is to take releases from the root.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Upgrades {
    /// For `install` of release 0.1.0, which could not tell its user of any change.
    #[default]
    Keep,
    OnIfNew,
    On,
    Off,
}

impl Upgrades {
    fn is_keep(&self) -> bool {
        *self == Self::Keep
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    Systemd,
    Detached,
    /// Started by someone else, and left alone.
    Other,
}

#[derive(Serialize, Deserialize)]
pub struct Applied {
    pub service: Service,
    pub has_changed: bool,
    /// As in [`Found`], after the plan was applied.
    pub processes: Option<Vec<i32>>,
    /// What its config says. An agent of release 0.1.0 gives none, and nor is there any for [`Service::Other`].
    pub accepts_upgrades: Option<bool>,
}

#[derive(Serialize, Deserialize)]
pub struct Check {
    /// If so, the token file is deleted.
    pub is_online: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Seen {
    pub has_ended: bool,
    /// As the operator API shows it, once the site has enrolled.
    pub key: Option<String>,
    /// The latest warning or error in its log.
    pub last_problem: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is read whole, and written with no field lost or changed.
    #[test]
    fn the_released_lines_keep_their_fields() {
        fn holds<T: Serialize + serde::de::DeserializeOwned>(line: &str) {
            let written = serde_json::to_value(serde_json::from_str::<T>(line).unwrap()).unwrap();
            let fields: BTreeMap<String, serde_json::Value> = serde_json::from_str(line).unwrap();
            assert!(fields.iter().all(|(name, value)| written.get(name) == Some(value)), "{line} became {written}");
        }
        assert_eq!(MARK, "clustercontroller-install:");
        holds::<Result<Found, String>>(r#"{"Err":"why"}"#);
        holds::<Found>(r#"{"enrolled":{"name":"a","key":"k","fleet":"f"},"has_parent":true}"#);
        holds::<Plan>(
            r#"{"name":"a","parents":["p"],"token":"t","extras":{"config":"c","actions":{"x":"eA=="},"unconfined":true}}"#,
        );
        for service in ["systemd", "detached", "other"] {
            holds::<Applied>(&format!(r#"{{"service":"{service}","has_changed":true}}"#));
        }
        holds::<Check>(r#"{"is_online":true}"#);
        holds::<Seen>(r#"{"has_ended":true,"key":"k","last_problem":"c"}"#);
    }
}

//! The bodies that OTE-Stack writes in JSON, and what a child says of itself when it dials.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use super::wire::{Command, Head, Message, unix_seconds};
use crate::{
    message::{ClusterName, Reason},
    net::Address,
};

/// Enough to fail over to. Naming all siblings, as OTE-Stack does, would mean telling every child of every join.
const MAX_NEIGHBOURS: usize = 8;

/// The payload of [`Kind::PLAIN_HELLO`](crate::message::Kind::PLAIN_HELLO).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub name: ClusterName,
    pub listen: Option<Address>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Registration {
    pub name: String,
    pub user_define_name: String,
    pub listen: String,
    pub time: i64,
    pub parent_name: String,
}

impl Registration {
    pub fn new(name: &str, listen: String, parent: &str) -> Self {
        let (name, user_define_name, parent_name) = (name.into(), name.into(), parent.into());
        Self { name, user_define_name, listen, time: unix_seconds(), parent_name }
    }

    pub fn message(&self, is_online: bool) -> Message {
        let command = if is_online { Command::ClusterRegist } else { Command::ClusterUnregist };
        Message::with_json(Head { parent: self.parent_name.clone(), ..Head::of(command) }, self)
    }
}

type Addresses = Option<BTreeMap<String, String>>;

/// What a parent tells its children: they fail over to its `neighbor`s, and pass its `childs` down as their own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Neighbours {
    pub childs: Addresses,
    pub neighbor: Addresses,
    pub parent_neighbor: Addresses,
}

impl Neighbours {
    /// The first few of these names and addresses.
    pub fn few(all: impl IntoIterator<Item = (String, String)>) -> Addresses {
        Some(all.into_iter().take(MAX_NEIGHBOURS).collect())
    }

    pub fn message(&self) -> Message {
        Message::with_json(Head::of(Command::NeighborRoute), self)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub resource_type: u32,
    /// Go writes bytes in base64, and none as null.
    #[serde(default, deserialize_with = "from_base64")]
    pub body: Vec<u8>,
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(Option::<String>::deserialize(deserializer)?.unwrap_or_default()).map_err(D::Error::custom)
}

/// The entries of an edge report, each with the JSON of one type of resource.
pub fn edge_reports(message: &Message) -> Result<Vec<Report>, Reason> {
    message.json::<Option<_>>().map(Option::unwrap_or_default)
}

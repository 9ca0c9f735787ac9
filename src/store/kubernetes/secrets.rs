//! The Secrets of the Kubernetes store: one head that changes, and packs, cut into parts, that never do.

use std::collections::VecDeque;

use bytes::Bytes;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client,
    api::{DeleteParams, ListParams, PostParams},
};
use parking_lot::Mutex;
use tracing::debug;

use super::view::{Extent, Head, Pack};
use crate::{
    limits::KIB,
    message::codec,
    store::{
        StoreError,
        checksummed::{self, Format},
        objects::{self, NAMESPACE, PART_LABEL},
    },
};

const HEAD_NAME: &str = "clustercontroller-store";
const HEAD: Format = Format { kind: "store", version: 1 };
const PART: Format = Format { kind: "pack", version: 1 };
const KEY: &str = "content";
/// A Secret holds 1 MiB, and a read of one small value fetches its whole part.
const PART_BYTES: usize = 512 * KIB;
const CACHED_PARTS: usize = 8;

/// A pack's id, and a number from 0.
pub type PartId = (u64, u64);

pub struct Secrets {
    api: Api<Secret>,
    /// Values that were written together tend to be read together.
    recent: Mutex<VecDeque<(PartId, Bytes)>>,
}

fn place_of(name: &str) -> String {
    format!("the Secret {NAMESPACE}/{name}")
}

pub fn place() -> String {
    place_of(HEAD_NAME)
}

fn name_of((id, number): PartId) -> String {
    format!("{HEAD_NAME}-{id:016x}-{number}")
}

fn part_named(name: &str) -> Option<PartId> {
    let (id, number) = name.strip_prefix(HEAD_NAME)?.strip_prefix('-')?.split_once('-')?;
    Some((u64::from_str_radix(id, 16).ok()?, number.parse().ok()?))
}

pub fn parts_of(pack: Pack) -> impl Iterator<Item = PartId> {
    (0..pack.len.div_ceil(PART_BYTES as u64)).map(move |number| (pack.id, number))
}

impl Secrets {
    pub fn new(client: Client) -> Self {
        Self { api: Api::namespaced(client, NAMESPACE), recent: Mutex::default() }
    }

    /// A Secret's content and resource version.
    async fn read(&self, name: &str, format: &Format) -> Result<Option<(Bytes, Option<String>)>, StoreError> {
        let found = objects::call(self.api.get_opt(name)).await.map_err(|error| error.at(place_of(name)))?;
        let Some(mut secret) = found else { return Ok(None) };
        let content = format.open(objects::value_of(&mut secret, KEY).unwrap_or_default().into(), &place_of(name))?;
        Ok(Some((content, secret.metadata.resource_version)))
    }

    pub async fn read_head(&self) -> Result<Option<(Head, Option<String>)>, StoreError> {
        let Some((content, version)) = self.read(HEAD_NAME, &HEAD).await? else { return Ok(None) };
        let head = codec::decode(&content).map_err(|_| StoreError::damaged(place(), "it cannot be read"))?;
        Ok(Some((head, version)))
    }

    /// Returns the new version, or `None` if the head is no longer at `replaces`.
    pub async fn write_head(&self, head: &Head, replaces: Option<String>) -> Result<Option<String>, StoreError> {
        let mut content = HEAD.start();
        codec::append(head, &mut content);
        let mut secret = objects::secret(HEAD_NAME, "store", KEY, checksummed::add_checksum(content));
        let exists = replaces.is_some();
        secret.metadata.resource_version = replaces;
        let written = if exists {
            objects::call(self.api.replace(HEAD_NAME, &PostParams::default(), &secret)).await
        } else {
            objects::call(self.api.create(&PostParams::default(), &secret)).await
        };
        match written {
            Ok(secret) => Ok(secret.metadata.resource_version),
            Err(error) if error.code == Some(409) || (exists && error.code == Some(404)) => Ok(None),
            Err(error) => Err(error.at(place())),
        }
    }

    pub async fn write_pack(&self, id: u64, bytes: &[u8]) -> Result<(), StoreError> {
        for (number, part) in (0..).zip(bytes.chunks(PART_BYTES)) {
            let (name, mut content) = (name_of((id, number)), PART.start());
            content.extend_from_slice(part);
            let secret = Secret {
                immutable: Some(true),
                ..objects::secret(&name, "pack", KEY, checksummed::add_checksum(content))
            };
            let created = objects::call(self.api.create(&PostParams::default(), &secret)).await;
            created.map_err(|error| error.at(place_of(&name)))?;
        }
        Ok(())
    }

    pub async fn read_extent(&self, extent: Extent) -> Result<Bytes, StoreError> {
        let (mut bytes, end) = (Vec::new(), extent.offset.saturating_add(extent.len));
        let mut at = extent.offset;
        while at < end {
            let id = (extent.pack.id, at / PART_BYTES as u64);
            let part = self.read_part(id).await?;
            let rest = part.get((at % PART_BYTES as u64) as usize..).filter(|rest| !rest.is_empty());
            let rest = rest.ok_or_else(|| StoreError::damaged(place_of(&name_of(id)), "it is too short"))?;
            let wanted = (end - at).min(rest.len() as u64);
            bytes.extend_from_slice(&rest[..wanted as usize]);
            at += wanted;
        }
        Ok(bytes.into())
    }

    async fn read_part(&self, id: PartId) -> Result<Bytes, StoreError> {
        if let Some((_, part)) = self.recent.lock().iter().find(|(cached, _)| *cached == id) {
            return Ok(part.clone());
        }
        let name = name_of(id);
        let missing = || StoreError::damaged(place(), format!("its part {name} is missing"));
        let (part, _) = self.read(&name, &PART).await?.ok_or_else(missing)?;
        let mut recent = self.recent.lock();
        recent.truncate(CACHED_PARTS - 1);
        recent.push_front((id, part.clone()));
        Ok(part)
    }

    pub async fn list_parts(&self) -> Result<Vec<PartId>, StoreError> {
        let (mut parts, mut page) =
            (Vec::new(), ListParams::default().labels(&format!("{PART_LABEL}=pack")).limit(500));
        loop {
            let list = objects::call(self.api.list_metadata(&page)).await.map_err(|error| error.at(place()))?;
            parts.extend(list.items.iter().filter_map(|item| part_named(item.metadata.name.as_ref()?)));
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(parts);
            }
        }
    }

    /// In the background. What this leaves behind, the next claim finds.
    pub fn discard(&self, parts: Vec<PartId>) {
        if parts.is_empty() {
            return;
        }
        let api = self.api.clone();
        tokio::spawn(async move {
            for part in parts {
                if let Err(cause) = objects::call(api.delete_opt(&name_of(part), &DeleteParams::default())).await {
                    return debug!(%cause, "left unused Secrets of the store for the next leader to delete");
                }
            }
        });
    }
}

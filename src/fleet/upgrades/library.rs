//! The files of releases: checked when they are added, and made into content for the sites that ask.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;

use super::{
    records::{DATA, StoredBuild},
    types::NewBuild,
};
use crate::{
    binary::{self, NotABuild, Signature},
    compression,
    fleet::{
        Refusal, Refused,
        content::{Origin, compute},
    },
    message::{Code, Reason, content::Digest},
    services::{
        Patch,
        upgrades::{Build, BuildRequest},
    },
    store::{Store, StoreError},
    text,
};

pub struct Upload {
    pub name: String,
    pub version: String,
    pub build: StoredBuild,
    pub compressed: Bytes,
}

/// Blocks.
fn examine(NewBuild { name, zstd, signature }: NewBuild) -> Result<Upload, Refusal> {
    let name = text::line(&name);
    let compressed =
        STANDARD.decode(zstd).map_err(|_| Refusal::invalid(format!("{name} is not in base64; encode it")))?;
    let bytes = compression::apply_patch(&[], &compressed, binary::MAX_BYTES).map_err(|reason| match reason.code {
        Code::TOO_LARGE => Refused::TooLarge.because(format!("{name} {}", NotABuild::TooLarge)),
        _ => {
            Refusal::invalid(format!("{name} is not one zstd frame that states its size; compress it with `zstd FILE`"))
        }
    })?;
    let found = binary::describe(&bytes).map_err(|fault| Refusal::invalid(format!("{name} {fault}")))?;
    if let Some(Err(fault)) = signature.as_deref().map(str::parse::<Signature>) {
        return Err(Refusal::invalid(format!("{name}.minisig {fault}")));
    }
    let file = Build { digest: Digest::of(&bytes), bytes: bytes.len() as u64, signature };
    let (architecture, stored_bytes) = (found.architecture.name().to_owned(), compressed.len());
    let build = StoredBuild { architecture, commit: found.commit, file, stored_bytes };
    Ok(Upload { name, version: found.version, build, compressed: compressed.into() })
}

/// Blocks. The builds come back in the order of their architectures, and there is at least one.
pub fn examine_all(builds: Vec<NewBuild>) -> Result<Vec<Upload>, Refusal> {
    let mut uploads = Vec::<Upload>::new();
    for build in builds {
        let new = examine(build)?;
        let clash = |old: &Upload| match (old.version == new.version, old.build.architecture == new.build.architecture)
        {
            (false, _) => Some(format!("{} is version {}, and {} is {}", old.name, old.version, new.name, new.version)),
            (_, true) => Some(format!("{} and {} are both for {}", old.name, new.name, new.build.architecture)),
            _ => None,
        };
        if let Some(clash) = uploads.iter().find_map(clash) {
            return Err(Refusal::invalid(format!(
                "{clash}; a release is one version, with one build for each architecture"
            )));
        }
        uploads.push(new);
    }
    uploads.sort_by(|one, other| one.build.architecture.cmp(&other.build.architecture));
    (!uploads.is_empty()).then_some(uploads).ok_or_else(|| Refusal::invalid("a release needs a build; give its file"))
}

fn unreadable(store: &dyn Store, digest: Digest) -> Reason {
    let error = StoreError::damaged(store.place(), format!("the record {DATA}/{digest} is missing or damaged"));
    Reason::new(Code::STORAGE, error.to_string())
}

async fn compressed(store: &dyn Store, digest: Digest) -> Result<Bytes, Reason> {
    let stored = store.get(DATA, &digest.to_string()).await;
    stored.map_err(|error| Reason::new(Code::STORAGE, error.to_string()))?.ok_or_else(|| unreadable(store, digest))
}

/// A build of a release, or the root's own binary.
async fn binary(store: &dyn Store, digest: Digest) -> Result<Vec<u8>, Reason> {
    let bytes = match binary::own().is_some_and(|own| own.digest == digest) {
        true => compute(|| std::fs::read(binary::OWN_FILE).ok()).await?,
        false => {
            let stored = compressed(store, digest).await?;
            compute(move || compression::apply_patch(&[], &stored, binary::MAX_BYTES).ok()).await?
        }
    };
    bytes.ok_or_else(|| unreadable(store, digest))
}

/// Every site with the same base gets the same content, so it crosses each link once.
pub async fn publish(origin: &Origin, store: Arc<dyn Store>, request: BuildRequest) -> Result<Patch, Reason> {
    let BuildRequest { build, base } = request;
    let make = async move {
        let Some(base) = base else { return compressed(&*store, build).await };
        let (base, build) = (binary(&*store, base).await?, binary(&*store, build).await?);
        compute(move || binary::make_delta(&base, &build).into()).await
    };
    let content = origin.publish_once(format!("release {build} from {base:?}"), make).await?;
    Ok(Patch { content, has_base: base.is_some() })
}

//! What a site stores: its identity, which it cannot do without, and what it knows of the fleet, which it can learn
//! again.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{assignment::KeptParent, candidates::KnownParents};
use crate::{
    identity::{Certificate, Key, Member, Trust},
    message::ClusterName,
    store::{Document, SiteStore, StoreError},
};

pub const SAVE_RETRY: Duration = Duration::from_secs(5);

/// Keys and certificates are PEM.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub enrolled: Option<Enrolled>,
    /// Stored before it is sent to be certified, so that a crash cannot lose a key that the root has accepted.
    pub next_key: Option<String>,
    /// The name that `next_key` was made for. Copies of a disk that get names of their own must not share it, or each
    /// could pass for the others, and the removal of one would cut off all.
    pub next_name: Option<ClusterName>,
    /// The parent that the root has moved it to. A new pod has only this document, and its `-p` addresses may be dead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<KeptParent>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Enrolled {
    key: String,
    certificate: String,
    authorities: String,
    pub token_id: String,
}

impl Document for Identity {
    const NAME: &str = "identity";
    const VERSION: u32 = 1;
    const FOLLOWS_POD: bool = true;
}

impl Identity {
    pub fn of(member: &Member, token_id: String) -> Self {
        let (key, certificate) = (member.key().to_pem(), member.certificate().to_pem());
        let authorities = member.trust().authorities().iter().map(Certificate::to_pem).collect();
        Self { enrolled: Some(Enrolled { key, certificate, authorities, token_id }), ..Self::default() }
    }

    /// The member, if it has enrolled, and the key that waits to be certified.
    pub fn open(&self) -> Result<(Option<Member>, Option<Key>), &'static str> {
        let key = |pem: &String| Key::from_pem(pem).map_err(|_| "its key cannot be read");
        let next_key = self.next_key.as_ref().map(key).transpose()?;
        let Some(enrolled) = &self.enrolled else {
            return next_key.map(|key| (None, Some(key))).ok_or("it holds no key");
        };
        let unreadable = "a certificate in it cannot be read";
        let certificate =
            Certificate::from_pem(&enrolled.certificate).map_err(|_| unreadable)?.pop().ok_or(unreadable)?;
        let trust = Trust::new(Certificate::from_pem(&enrolled.authorities).map_err(|_| unreadable)?);
        let key = key(&enrolled.key)?;
        let name = trust.identify_certificate(&certificate, &[]).and_then(|peer| peer.cluster_name());
        let name =
            name.ok().filter(|_| certificate.key == key.public()).ok_or("its key and certificates do not match")?;
        Ok((Some(Member::new(name, key, certificate, trust)), next_key))
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedState {
    /// An upper bound on every epoch announced so far. If it is lost, an ancestor says which epoch to exceed.
    pub epoch: u64,
    /// The root's latest trust bundle, in base64, so that removals and roles are known before any parent is.
    #[serde(rename = "statement")]
    bundle: Option<String>,
    pub parents: KnownParents,
}

impl Document for SavedState {
    const NAME: &str = "parents";
    const VERSION: u32 = 1;
}

impl SavedState {
    pub fn set_bundle(&mut self, trust: &Trust) {
        self.bundle = trust.signed_bundle().map(|signed| STANDARD.encode(signed));
    }

    pub fn install_bundle(&self, trust: &Trust) {
        // One that does not verify is from an earlier identity's fleet, and the parent will send the right one.
        if let Some(Ok(signed)) = self.bundle.as_ref().map(|text| STANDARD.decode(text)) {
            let _ = trust.install_bundle(signed.into());
        }
    }
}

/// Retries while a pod's Secret is out of reach. Starting without it would make an enrolled site enrol again.
pub async fn load_with_retry<T: Document>(store: &SiteStore) -> Result<Option<T>, StoreError> {
    let mut is_logged = false;
    loop {
        match store.load().await {
            Err(error) if error.is_transient() && store.is_in_pod() => {
                if !std::mem::replace(&mut is_logged, true) {
                    tracing::warn!(%error, "waiting to read the identity");
                }
            }
            result => return result,
        }
        tokio::time::sleep(SAVE_RETRY).await;
    }
}

/// Writes each new state of a document, until its sender is gone. A site that cannot write goes on from memory.
pub async fn keep_saved<T: Document + Clone>(store: SiteStore, mut changes: watch::Receiver<T>) {
    let mut is_failing = false;
    while is_failing || changes.changed().await.is_ok() {
        let document = changes.borrow_and_update().clone();
        let result = store.save(&document).await;
        match (&result, is_failing) {
            (Err(error), false) => tracing::warn!(%error, "cannot save; going on, and trying again"),
            (Ok(()), true) => tracing::info!(document = T::NAME, "saved again"),
            _ => {}
        }
        is_failing = result.is_err();
        if is_failing && changes.has_changed().is_err() {
            return;
        }
        if is_failing {
            tokio::time::sleep(SAVE_RETRY).await;
        }
    }
}

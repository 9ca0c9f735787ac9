//! Says who a data folder belongs to, without starting a site.

use super::saved::Identity;
use crate::{
    identity::Member,
    store::{SiteStore, StoreError},
};

/// `None` until the site has enrolled.
pub async fn enrolled(store: &SiteStore) -> Result<Option<Member>, StoreError> {
    let Some(identity) = store.load::<Identity>().await? else { return Ok(None) };
    let damaged = |fault| StoreError::damaged(store.path_of::<Identity>().display().to_string(), fault);
    identity.open().map(|(member, _)| member).map_err(damaged)
}

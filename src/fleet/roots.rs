//! Where the roots that share a store serve the operator API, so that a long-running client can outlive one of them.
//!
//! Each root adds its own address, which needs no claim. Nothing says when a root is gone, so the leader empties a list
//! that has grown long, and those that still run add themselves again.

use serde::{Deserialize, Serialize};

use super::keys::FOLLOW_INTERVAL;
use crate::{
    net::Address,
    store::{Batch, Record, Store, StoreError},
};

const MAX_ROOTS: usize = 16;

#[derive(Serialize, Deserialize)]
struct Listed {
    api: Address,
}

impl Record for Listed {
    const TABLE: &str = "roots";
    const VERSION: u32 = 1;
}

pub(super) async fn list(store: &dyn Store) -> Result<Vec<Address>, StoreError> {
    Ok(store.load_all::<Listed>("").await?.into_iter().map(|(_, root)| root.api).collect())
}

/// Runs for ever. It costs no call while this root is listed, as the store has its index in memory.
pub async fn stay_listed(store: &dyn Store, api: Address, leads: impl Fn() -> bool) {
    loop {
        if let Err(error) = enter(store, &api, leads()).await {
            tracing::debug!(%error, "cannot list this root's address");
        }
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}

async fn enter(store: &dyn Store, api: &Address, leads: bool) -> Result<(), StoreError> {
    let listed = list(store).await?;
    if leads && listed.len() > MAX_ROOTS {
        let mut batch = Batch::default();
        for root in listed {
            batch.delete(Listed::TABLE, root.to_string());
        }
        store.write(batch).await?;
    }
    store.load_or_create(&api.to_string(), &Listed { api: api.clone() }).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::EmbeddedStore;

    #[tokio::test]
    async fn the_leader_forgets_a_long_list_and_a_running_root_returns_to_it() {
        let store = EmbeddedStore::temporary().await;
        let root = |number: usize| format!("root-{number:02}:8289").parse::<Address>().unwrap();
        for number in 0..=MAX_ROOTS {
            enter(&*store, &root(number), true).await.unwrap();
        }
        enter(&*store, &root(1), false).await.unwrap();
        assert_eq!(list(&*store).await.unwrap().len(), MAX_ROOTS + 1);
        enter(&*store, &root(0), true).await.unwrap();
        enter(&*store, &root(1), false).await.unwrap();
        assert_eq!(list(&*store).await.unwrap(), [root(0), root(1)]);
    }
}

//! Queued tasks.

use std::sync::Arc;

use crate::store::{Store, StoreError};

pub struct Tasks;

impl Tasks {
    pub async fn load(_store: &Arc<dyn Store>) -> Result<Self, StoreError> {
        Ok(Self)
    }
}

pub async fn run(_fleet: super::Fleet) {}

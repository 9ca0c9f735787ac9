//! What is asked of this very cluster, whether by its parent or, on the root, by `fleet`.

use crate::{message::ClusterMessage, shim::Shim, store::SiteStore};

#[derive(Clone)]
pub struct Local {
    shim: Shim,
}

impl Local {
    pub fn new(shim: Shim, _store: SiteStore) -> Self {
        Self { shim }
    }

    pub fn shim(&self) -> &Shim {
        &self.shim
    }

    pub async fn answer(&self, request: ClusterMessage) -> ClusterMessage {
        self.shim.answer(request).await
    }

    pub async fn notice(&self, notice: ClusterMessage) {
        self.shim.notice(notice).await;
    }
}

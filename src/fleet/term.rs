//! One term of leadership: whether the lease still holds, and the tasks that end with it.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{Refusal, Timestamp};

#[derive(Clone)]
pub struct Term(Arc<Shared>);

struct Shared {
    holds_lease: Arc<dyn Fn() -> bool + Send + Sync>,
    started: Timestamp,
    ended: CancellationToken,
}

impl Term {
    pub(super) fn begin(holds_lease: Arc<dyn Fn() -> bool + Send + Sync>) -> Self {
        Self(Arc::new(Shared { holds_lease, started: Timestamp::now(), ended: CancellationToken::new() }))
    }

    pub fn started(&self) -> Timestamp {
        self.0.started
    }

    /// Call this right before acting as the leader: the lease can lapse some time before the term is ended.
    pub fn leads(&self) -> Result<(), Refusal> {
        if !self.0.ended.is_cancelled() && (self.0.holds_lease)() { Ok(()) } else { Err(Refusal::not_leader()) }
    }

    /// Runs `work` until it or the term ends.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let work: futures::future::BoxFuture<'static, ()> = Box::pin(work);
        tokio::spawn(self.0.ended.clone().run_until_cancelled_owned(work));
    }

    pub async fn ended(&self) {
        self.0.ended.cancelled().await;
    }

    /// Cancelled when the term ends.
    pub fn token(&self) -> &CancellationToken {
        &self.0.ended
    }
}

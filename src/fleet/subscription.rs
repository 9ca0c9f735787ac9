//! Tells other parts of the root which clusters have changed. A slow reader misses nothing and holds each name once.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Fleet;
use crate::message::ClusterName;

#[derive(Default)]
struct Inbox {
    names: Mutex<BTreeSet<ClusterName>>,
    filled: Notify,
}

pub struct Subscription(Arc<Inbox>);

impl Subscription {
    /// The clusters that were enrolled, changed, attached, lost or removed since the last call. Safe to cancel.
    pub async fn next(&mut self) -> Vec<ClusterName> {
        loop {
            let names = std::mem::take(&mut *self.0.names.lock());
            if !names.is_empty() {
                return names.into_iter().collect();
            }
            self.0.filled.notified().await;
        }
    }
}

#[derive(Default)]
pub(super) struct Subscribers(Mutex<Vec<Weak<Inbox>>>);

impl Subscribers {
    pub fn tell(&self, names: &[ClusterName]) {
        if names.is_empty() {
            return;
        }
        self.0.lock().retain(|inbox| {
            let Some(inbox) = inbox.upgrade() else { return false };
            inbox.names.lock().extend(names.iter().cloned());
            inbox.filled.notify_one();
            true
        });
    }
}

impl Fleet {
    pub fn subscribe(&self) -> Subscription {
        let inbox = Arc::<Inbox>::default();
        self.0.subscribers.0.lock().push(Arc::downgrade(&inbox));
        Subscription(inbox)
    }

    /// As [`Fleet::subscribe`], and also each time that a cluster's rows change.
    pub fn subscribe_all(&self) -> Subscription {
        let subscription = self.subscribe();
        self.0.row_subscribers.0.lock().push(Arc::downgrade(&subscription.0));
        subscription
    }
}

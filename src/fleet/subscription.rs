//! Notifications of which clusters have changed. A slow reader misses none, and its backlog holds each name once.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::message::ClusterName;

#[derive(Default)]
struct Inbox {
    names: Mutex<BTreeSet<ClusterName>>,
    filled: Notify,
}

#[derive(Default)]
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
pub struct Subscribers(Mutex<Vec<Weak<Inbox>>>);

impl Subscribers {
    pub fn subscribe(&self) -> Subscription {
        let subscription = Subscription::default();
        self.add(&subscription);
        subscription
    }

    /// One subscription may be added to several sources.
    pub fn add(&self, subscription: &Subscription) {
        self.0.lock().push(Arc::downgrade(&subscription.0));
    }

    pub fn notify(&self, names: &[ClusterName]) {
        self.0.lock().retain(|inbox| {
            let Some(inbox) = inbox.upgrade() else { return false };
            inbox.names.lock().extend(names.iter().cloned());
            inbox.filled.notify_one();
            true
        });
    }
}

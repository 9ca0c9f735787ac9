//! Runs slow work once for all who want it at the same time.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;

type Flights<K, V> = Arc<Mutex<HashMap<K, Shared<BoxFuture<'static, Option<V>>>>>>;

pub struct SingleFlight<K, V>(Flights<K, V>);

impl<K, V> Default for SingleFlight<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

/// Takes a flight off the map however its task ends.
struct Landing<K: Eq + Hash, V>(Flights<K, V>, K);

impl<K: Eq + Hash, V> Drop for Landing<K, V> {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

impl<K: Clone + Eq + Hash + Send + 'static, V: Clone + Send + Sync + 'static> SingleFlight<K, V> {
    /// Joins the work for `key`, or starts `work` in a task of its own, which goes on when its callers leave. `None` if
    /// that task panicked, or the process is stopping.
    pub fn run<F>(&self, key: K, work: F) -> impl Future<Output = Option<V>> + use<K, V, F>
    where
        F: Future<Output = V> + Send + 'static,
    {
        let flights = self.0.clone();
        let start = |key: &K| {
            let key = key.clone();
            let task = tokio::spawn(async move {
                let _landing = Landing(flights, key);
                work.await
            });
            task.map(Result::ok).boxed().shared()
        };
        self.0.lock().entry(key).or_insert_with_key(start).clone()
    }
}

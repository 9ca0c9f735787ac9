//! A cache's files in memory, for the simulator and for sites that share a process.

use std::{collections::BTreeMap, future::ready, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use crate::{
    content::{Cache, Content, Storage},
    message::{Code, Reason, content::Digest},
};

#[derive(Clone, Default)]
pub struct MemoryStorage(pub Arc<Mutex<Files>>);

#[derive(Default)]
pub struct Files {
    pub by_name: BTreeMap<Digest, Bytes>,
    pub is_full: bool,
    /// Writes of what it held already.
    pub repeats: usize,
}

impl MemoryStorage {
    pub fn content(&self) -> Content {
        Content::new(Cache::new(Arc::new(self.clone()), Default::default()))
    }

    fn room(&self) -> Result<(), Reason> {
        if self.0.lock().is_full { Err(Reason::new(Code::STORAGE, "full")) } else { Ok(()) }
    }
}

impl Storage for MemoryStorage {
    fn read(&self, name: Digest) -> BoxFuture<'static, Option<Bytes>> {
        ready(self.0.lock().by_name.get(&name).cloned()).boxed()
    }

    fn write(&self, name: Digest, bytes: Bytes) -> BoxFuture<'static, Result<(), Reason>> {
        let write = |()| {
            let files = &mut *self.0.lock();
            files.repeats += usize::from(files.by_name.insert(name, bytes.clone()) == Some(bytes));
        };
        ready(self.room().map(write)).boxed()
    }

    fn remove(&self, name: Digest) -> BoxFuture<'static, ()> {
        self.0.lock().by_name.remove(&name);
        ready(()).boxed()
    }

    fn count(&self, names: Vec<Digest>, _: bool) -> BoxFuture<'static, usize> {
        ready(names.iter().filter(|name| self.0.lock().by_name.contains_key(name)).count()).boxed()
    }

    fn check_room(&self, _: u64) -> BoxFuture<'static, Result<(), Reason>> {
        ready(self.room()).boxed()
    }
}

//! Who did what to which cluster, and how it ended: the latest calls in the store, and every one in the log.
//!
//! An entry is made as soon as a call is answered, and completed when its last stream has ended.

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    Fleet, Refusal, Timestamp,
    table::Table,
    types::{AuditEntry, AuditQuery},
};
use crate::{
    message::{ClusterName, payload::Impersonation},
    rate_limit::RateLimiter,
    store::{Record, Store, StoreError},
    text,
};

/// Entries are stored by the page, so that a busy second is one write and an old page one delete.
const PAGE_ENTRIES: u64 = 50;
/// Full pages, beside the one that is filling.
const PAGES: usize = 200;
const NAMED_CLUSTERS: usize = 20;
const DEFAULT_LIMIT: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct Page {
    entries: Vec<AuditEntry>,
}

impl Record for Page {
    const TABLE: &str = "audit";
    const VERSION: u32 = 1;
}

#[derive(Default)]
pub struct Trail {
    pub pages: Table<u64, Page>,
    last_id: u64,
    /// Callers whose credentials are refused must not be able to push everyone else's entries out.
    strangers: RateLimiter<60>,
}

impl Trail {
    pub async fn load(store: &dyn Store) -> Result<Self, StoreError> {
        let pages = Table::<u64, Page>::load(store, |_| ()).await?;
        let last_id = pages.values().flat_map(|page| &page.entries).map(|entry| entry.id).max().unwrap_or(0);
        Ok(Self { pages, last_id, ..Self::default() })
    }

    /// Gives `entry` its id if it has none, and keeps it in place of any earlier state of it.
    fn keep(&mut self, entry: &mut AuditEntry) {
        if entry.id != 0 {
            let page = self.pages.edit_lazily(&(entry.id / PAGE_ENTRIES));
            let kept = page.and_then(|page| page.entries.iter_mut().find(|kept| kept.id == entry.id));
            return kept.into_iter().for_each(|kept| kept.clone_from(entry));
        }
        self.last_id += 1;
        entry.id = self.last_id;
        match self.pages.edit_lazily(&(entry.id / PAGE_ENTRIES)) {
            Some(page) => page.entries.push(entry.clone()),
            None => self.pages.insert(entry.id / PAGE_ENTRIES, Page { entries: vec![entry.clone()] }),
        }
        if let Some(oldest) = self.pages.keys().next().copied().filter(|_| self.pages.len() > PAGES + 1) {
            self.pages.remove(&oldest);
        }
    }

    fn search(&self, query: &AuditQuery) -> Vec<AuditEntry> {
        let newest_first = self.pages.values().flat_map(|page| &page.entries).rev();
        let matching = newest_first
            .filter(|entry| query.user.is_none() || entry.user == query.user)
            .filter(|entry| query.cluster.as_ref().is_none_or(|name| entry.clusters.contains(name)));
        let mut found: Vec<_> = matching.take(query.limit.unwrap_or(DEFAULT_LIMIT)).cloned().collect();
        found.reverse();
        found
    }
}

struct Open {
    fleet: Fleet,
    entry: Mutex<AuditEntry>,
    /// A look at the fleet's own lists, which counts only if it is refused.
    is_routine: bool,
}

/// The entry of one call, which is completed when the last clone is dropped.
#[derive(Clone)]
pub struct Audit(Arc<Open>);

impl Audit {
    /// A new entry, for one of many things that this call carries.
    pub fn another(&self) -> Self {
        let entry =
            AuditEntry { id: 0, at: Timestamp::now(), code: None, outcome: None, ..self.0.entry.lock().clone() };
        Self(Arc::new(Open { fleet: self.0.fleet.clone(), entry: Mutex::new(entry), is_routine: false }))
    }

    /// Whatever follows a `?` is left out, as a query may hold a command line or a secret.
    pub fn detail(&self, detail: impl AsRef<str>) {
        self.0.entry.lock().detail = text::line(detail.as_ref().split('?').next().unwrap_or_default());
    }

    /// Adds to the detail whom an admin asked to act as.
    pub fn acts_as(&self, user: &Impersonation) {
        self.0.entry.lock().detail += &text::line(&format!(" as {user}"));
    }

    pub fn clusters(&self, names: &[ClusterName]) {
        let mut entry = self.0.entry.lock();
        (entry.clusters, entry.cluster_count) = (names.iter().take(NAMED_CLUSTERS).cloned().collect(), names.len());
    }

    /// The exact names in a list of targets that has not been resolved. Its patterns are not compiled, as the caller
    /// may be a stranger.
    pub fn listed(&self, list: &str) {
        let outside_expressions = list.split('/').step_by(2);
        let items = outside_expressions.flat_map(|part| part.split([',', '\n']));
        let mut names = items.filter_map(|item| item.trim().parse::<ClusterName>().ok());
        let first: Vec<_> = names.by_ref().take(NAMED_CLUSTERS).collect();
        let count = first.len() + names.count();
        let mut entry = self.0.entry.lock();
        (entry.clusters, entry.cluster_count) = (first, count);
    }

    /// How it ended. The last call wins.
    pub fn end(&self, outcome: impl AsRef<str>) {
        self.0.entry.lock().outcome = Some(text::line(outcome.as_ref()));
    }

    /// Unless the handler has put it in its own words.
    pub fn refused(&self, refusal: &Refusal) {
        self.0.entry.lock().outcome.get_or_insert_with(|| refusal.text.clone());
    }

    /// The head of the reply is ready. A call that goes on after it is put on record now.
    pub fn replied(self, code: u16) {
        let mut entry = self.0.entry.lock();
        if entry.code.replace(code) != Some(code) && Arc::strong_count(&self.0) > 1 {
            self.0.record(&mut entry, "a call began");
        }
    }
}

impl Open {
    fn record(&self, entry: &mut AuditEntry, message: &str) {
        if self.is_routine && entry.code.is_none_or(|code| code < 400) {
            return;
        }
        let mut state = self.fleet.0.state.lock();
        let is_stranger = entry.id == 0 && entry.code == Some(401);
        if is_stranger && !state.trail.strangers.take("calls with bad credentials", Instant::now()) {
            return;
        }
        state.trail.keep(entry);
        drop(state);
        let AuditEntry { id, user, from, action, detail, clusters, cluster_count, code, outcome, .. } = entry;
        let (user, outcome) = (user.as_deref(), outcome.as_deref());
        tracing::info!(
            id = *id, user, %from, %action, detail = detail.as_str(), ?clusters, cluster_count = *cluster_count,
            code = *code, outcome, "audit: {message}"
        );
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let mut entry = std::mem::take(self.entry.get_mut());
        let usual = if entry.code.is_some() { "done" } else { "the caller left before the reply" };
        entry.outcome.get_or_insert_with(|| usual.to_owned());
        self.record(&mut entry, "a call ended");
    }
}

impl Fleet {
    pub fn open_audit(&self, user: Option<&str>, from: String, action: &str, is_routine: bool) -> Audit {
        let (user, action) = (user.map(text::line), action.to_owned());
        let entry = AuditEntry { at: Timestamp::now(), user, from, action, ..AuditEntry::default() };
        Audit(Arc::new(Open { fleet: self.clone(), entry: Mutex::new(entry), is_routine }))
    }

    pub fn audit_entries(&self, query: &AuditQuery) -> Vec<AuditEntry> {
        self.0.state.lock().trail.search(query)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trail_keeps_the_latest_ten_thousand_and_completes_entries_in_place() {
        let mut trail = Trail::default();
        let mut first = AuditEntry::default();
        trail.keep(&mut first);
        (0..25_000).for_each(|_| trail.keep(&mut AuditEntry::default()));
        let mut last = AuditEntry::default();
        trail.keep(&mut last);
        for entry in [&mut first, &mut last] {
            entry.outcome = Some("done".into());
            trail.keep(entry);
        }
        let kept = trail.search(&AuditQuery { limit: Some(usize::MAX), ..AuditQuery::default() });
        assert!((10_000..=10_050).contains(&kept.len()), "{}", kept.len());
        assert!(kept.windows(2).all(|pair| pair[0].id + 1 == pair[1].id));
        assert_eq!(Vec::from_iter(kept.iter().filter(|it| it.outcome.is_some()).map(|it| it.id)), [25_002]);
    }
}

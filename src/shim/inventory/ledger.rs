//! What the site knows, and what it has offered the root. A plain state machine.
//!
//! A kind is offered only once each of its watches has had a whole list, so a site that has just started never makes
//! the root drop what it holds.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::{Scope, extract, table::Table};
use crate::{
    limits::MIB,
    message::{
        codec,
        inventory::{
            ApiState, Change, Held, Item, MAX_ROWS, MAX_SET_BYTES, Part, Pull, Resource, RowSet, Update, WatchState,
            has_room,
        },
    },
};

const NOT_LISTED: &str = "it has yet to list them";

/// What one watch follows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub resource: Resource,
    /// The EndpointSlices or Endpoints that complete services, in place of the resource itself.
    pub slices: bool,
    pub namespace: Option<String>,
}

struct Watched {
    /// `None` before the first whole list.
    table: Option<Table>,
    /// Whether `table` is empty because a list was refused. Unlike `state`, it outlasts a later fault.
    is_withheld: bool,
    state: WatchState,
    note: String,
}

#[derive(Default)]
struct Offer {
    /// The rows and whether some were left out, until they change.
    rows: Option<(RowSet, bool)>,
    /// The hashes of the set that the root last named and of the one last offered, by digest.
    bases: BTreeMap<u64, Vec<u64>>,
}

pub struct Ledger {
    api: ApiState,
    watched: BTreeMap<Subject, Watched>,
    offers: [Offer; 4],
    /// The kinds of the scope that it started with, and of the present one.
    allowed: BTreeSet<Resource>,
    wanted: BTreeSet<Resource>,
    has_kubernetes: bool,
    has_news: bool,
}

impl Ledger {
    pub fn new(scope: &Scope, has_kubernetes: bool) -> Self {
        let (api, watched, offers, wanted) = Default::default();
        let allowed = scope.resources.clone();
        let mut ledger = Self { api, watched, offers, allowed, wanted, has_kubernetes, has_news: true };
        ledger.set_scope(scope);
        ledger
    }

    /// A kind that leaves the scope is offered with no rows, so the root drops those that it holds.
    pub fn set_scope(&mut self, scope: &Scope) {
        self.watched.retain(|subject, _| scope.resources.contains(&subject.resource));
        for subject in scope.subjects().into_iter().filter(|_| self.has_kubernetes) {
            let unlisted =
                Watched { table: None, is_withheld: false, state: WatchState::Listing, note: NOT_LISTED.into() };
            self.watched.entry(subject).or_insert(unlisted);
        }
        self.offers.iter_mut().for_each(|offer| offer.rows = None);
        (self.wanted, self.has_news) = (scope.resources.clone(), true);
    }

    pub fn has_news(&self) -> bool {
        self.has_news
    }

    /// Every watch starts afresh after this.
    pub fn handle_api(&mut self, api: ApiState) {
        for watched in self.watched.values_mut() {
            (watched.state, watched.note) = match api {
                ApiState::Down(_) => (WatchState::Failing, "its Kubernetes API does not answer".into()),
                _ => (WatchState::Listing, NOT_LISTED.into()),
            };
        }
        self.has_news |= self.api != api;
        self.api = api;
    }

    fn edit(&mut self, subject: &Subject, edit: impl FnOnce(&mut Watched) -> bool) -> bool {
        let changed = self.watched.get_mut(subject).is_some_and(edit);
        if changed {
            (self.offers[subject.resource as usize].rows, self.has_news) = (None, true);
            // Their rows hold the problems of their pods.
            if subject.resource == Resource::Pods {
                self.offers[Resource::Deployments as usize].rows = None;
            }
        }
        changed
    }

    pub fn handle_list(&mut self, subject: &Subject, table: Table) {
        self.edit(subject, |watched| {
            *watched =
                Watched { table: Some(table), is_withheld: false, state: WatchState::Current, note: String::new() };
            true
        });
    }

    /// `None` deletes.
    pub fn handle_row(&mut self, subject: &Subject, key: &str, row: Option<Bytes>) {
        self.edit(subject, |watched| match (&mut watched.table, row) {
            (Some(table), Some(row)) => table.put(key, row),
            (Some(table), None) => table.remove(key),
            (None, _) => false,
        });
    }

    /// What may not be listed is no longer shown. Says whether the fault is new.
    pub fn handle_fault(&mut self, subject: &Subject, state: WatchState, note: &str) -> bool {
        self.edit(subject, |watched| {
            if state == WatchState::Forbidden {
                (watched.table, watched.is_withheld) = (Some(Table::default()), true);
            }
            let is_new = watched.state != state || watched.note != note;
            (watched.state, watched.note) = (state, note.to_owned());
            is_new
        })
    }

    pub fn is_capped(&self, subject: &Subject) -> bool {
        self.watched.get(subject).and_then(|watched| watched.table.as_ref()).is_some_and(|table| table.is_capped)
    }

    fn watches(&self, resource: Resource) -> impl Iterator<Item = (&Subject, &Watched)> {
        self.watched.iter().filter(move |(subject, _)| subject.resource == resource)
    }

    /// `None` while a list is missing.
    fn gather(&self, resource: Resource) -> Option<(RowSet, bool)> {
        let (mut rows, mut bytes, mut is_capped) = (Vec::new(), 0, false);
        for (subject, watched) in self.watches(resource) {
            let table = watched.table.as_ref()?;
            is_capped |= table.is_capped;
            if subject.slices {
                continue;
            }
            let slices = self.watched.get(&Subject { slices: true, ..subject.clone() });
            let slices = slices.filter(|slices| !slices.is_withheld);
            let slices = slices.and_then(|slices| slices.table.as_ref()).filter(|slices| !slices.is_capped);
            let ready = slices.map(|it| extract::ready_endpoints(it.iter().flat_map(|(_, row)| codec::decode(row))));
            let pods = self.watched.get(&Subject { resource: Resource::Pods, ..subject.clone() });
            let pods = pods.and_then(|pods| pods.table.as_ref()).filter(|_| resource == Resource::Deployments);
            let problems = extract::pod_problems(pods.into_iter().flat_map(Table::iter).map(|(_, row)| &row[..]));
            for (_, row) in table.iter() {
                let row = match resource {
                    Resource::Services => {
                        extract::with_endpoints(Item::decode(resource, row).ok()?, ready.as_ref()).encode()
                    }
                    Resource::Deployments if Item::is_unhealthy(row) => {
                        extract::with_pod_problems(Item::decode(resource, row).ok()?, &problems).encode()
                    }
                    _ => row.clone(),
                };
                if has_room(rows.len() + 1, bytes + row.len()) {
                    bytes += row.len();
                    rows.push(row);
                } else {
                    is_capped = true;
                }
            }
        }
        Some((RowSet::new(rows.iter().map(|row| &row[..])), is_capped))
    }

    pub fn handle_pull(&mut self, Pull(held): &Pull) -> Update {
        self.has_news = false;
        let parts = Resource::ALL.into_iter().zip(held).map(|(resource, held)| self.part(resource, held)).collect();
        Update { api: self.api.clone(), parts }
    }

    fn part(&mut self, resource: Resource, held: &Held) -> Part {
        let rows = self.offers[resource as usize].rows.take().or_else(|| self.gather(resource));
        let worst = self.watches(resource).map(|(_, watched)| (watched.state, watched.note.clone())).max();
        let (state, note) = match worst {
            None if self.wanted.contains(&resource) => (WatchState::NoKubernetes, "it runs without Kubernetes".into()),
            None if self.allowed.contains(&resource) => {
                (WatchState::Off, "`cluster set --inventory` leaves them out".into())
            }
            None => (WatchState::Off, "its --inventory leaves them out".into()),
            Some((WatchState::Current, _)) if rows.as_ref().is_some_and(|(_, is_capped)| *is_capped) => {
                let limit = format!("{MAX_ROWS} rows or {} MiB", MAX_SET_BYTES / MIB);
                (WatchState::Capped, format!("it has over the limit of {limit}; narrow it with --inventory-namespaces"))
            }
            Some(worst) => worst,
        };
        let offer = &mut self.offers[resource as usize];
        let change = rows.as_ref().map_or(Change::None, |(rows, _)| offer.change(rows, held));
        offer.rows = rows;
        Part { state, note, change }
    }
}

impl Offer {
    fn change(&mut self, rows: &RowSet, held: &Held) -> Change {
        let change = match self.bases.get(&held.digest) {
            _ if held.digest == rows.digest() => Change::None,
            Some(base) => Change::Diff(rows.since(base)),
            None if held.digest == 0 || rows.len() == 0 => Change::Diff(rows.against(&[held.digest])),
            None if held.buckets.is_empty() => Change::Lost,
            None => Change::Diff(rows.against(&held.buckets)),
        };
        // The update may be lost, so the root's next pull may name either set.
        self.bases.retain(|digest, _| *digest == held.digest);
        self.bases.entry(rows.digest()).or_insert_with(|| rows.hashes());
        change
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pods() -> (Ledger, Subject) {
        let scope = Scope { resources: [Resource::Pods].into(), ..Scope::default() };
        (Ledger::new(&scope, true), scope.subjects().remove(0))
    }

    fn pull(ledger: &mut Ledger, root: &RowSet, with_buckets: bool) -> Part {
        let held = Held { digest: root.digest(), buckets: if with_buckets { root.buckets() } else { Vec::new() } };
        ledger.handle_pull(&Pull(vec![Held::default(), held])).parts.remove(1)
    }

    #[test]
    fn two_pulls_repair_any_run_of_lost_updates_and_restarts() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let ((mut site, subject), mut cluster) = (pods(), BTreeMap::<String, Bytes>::new());
            let (mut root, mut stored) = (RowSet::default(), RowSet::default());
            site.handle_list(&subject, Table::default());
            for _ in 0..200 {
                let key = random.u8(..40).to_string();
                match random.u8(..12) {
                    0 => root = stored.clone(),
                    1 => stored = root.clone(),
                    2 => drop(pull(&mut site, &root, false)),
                    3 => {
                        site = pods().0;
                        assert_eq!(pull(&mut site, &root, false).change, Change::None, "seed {seed}");
                        let mut table = Table::default();
                        cluster.iter().for_each(|(key, row)| _ = table.put(key, row.clone()));
                        site.handle_list(&subject, table);
                    }
                    4 | 5 => {
                        let mut change = pull(&mut site, &root, false).change;
                        if change == Change::Lost {
                            change = pull(&mut site, &root, true).change;
                        }
                        if let Change::Diff(diff) = change {
                            root = root.apply(diff).unwrap();
                        }
                        assert_eq!(root, RowSet::new(cluster.values().map(|row| &row[..])), "seed {seed}");
                    }
                    6 => {
                        cluster.remove(&key);
                        site.handle_row(&subject, &key, None);
                    }
                    _ => {
                        let (row, had_news) = (Bytes::from(format!("{key} {}", random.u8(..2))), site.has_news());
                        site.handle_row(&subject, &key, Some(row.clone()));
                        let differs = cluster.insert(key, row.clone()) != Some(row);
                        assert_eq!(site.has_news(), had_news || differs, "seed {seed}");
                    }
                }
            }
        }
    }

    #[test]
    fn endpoints_that_may_not_be_listed_stay_unknown_through_a_later_fault() {
        let scope = Scope { resources: [Resource::Services].into(), ..Scope::default() };
        let (mut site, [slices, services]) = (Ledger::new(&scope, true), scope.subjects().try_into().unwrap());
        let web = serde_json::json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}}});
        site.handle_list(&services, Table::default());
        site.handle_row(&services, "web", Some(extract::item(Resource::Services, &web).encode()));
        let problem = |site: &Ledger| {
            let (rows, _) = site.gather(Resource::Services).unwrap();
            Item::decode(Resource::Services, rows.rows().next().unwrap()).unwrap().problem
        };
        for state in [WatchState::Forbidden, WatchState::Failing] {
            site.handle_fault(&slices, state, "");
            assert_eq!(problem(&site), None, "{state:?}");
        }
        site.handle_list(&slices, Table::default());
        assert_eq!(problem(&site).as_deref(), Some("NoReadyEndpoints"));
    }

    #[test]
    fn the_return_of_the_api_server_ends_the_fault_before_the_new_list_has() {
        let (mut site, _) = pods();
        for (api, state) in [
            (ApiState::Down(String::new()), WatchState::Failing),
            (ApiState::Ready(String::new()), WatchState::Listing),
        ] {
            site.handle_api(api);
            assert_eq!(pull(&mut site, &RowSet::default(), false).state, state);
        }
    }

    #[test]
    fn a_flood_is_capped_and_marked() {
        let (mut site, subject) = pods();
        site.handle_list(&subject, Table::default());
        for key in (0..MAX_ROWS + 10).map(|number| number.to_string()) {
            site.handle_row(&subject, &key, Some(key.clone().into()));
        }
        let Part { state, change: Change::Diff(diff), .. } = pull(&mut site, &RowSet::default(), false) else {
            panic!()
        };
        assert_eq!((state, RowSet::default().apply(diff).unwrap().len() as usize), (WatchState::Capped, MAX_ROWS));
        site.handle_row(&subject, "more", Some("more".into()));
        assert!(!site.has_news());
    }
}

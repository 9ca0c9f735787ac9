//! Takes rows from OTE-Stack's edge reports, which hold whole objects as they change and now and then a list of keys.
//!
//! The root cannot pace these, and to apply one costs as much as the cluster has rows. So they are merged for a moment.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::Root;
use crate::{
    message::{
        ClusterName,
        inventory::{Item, Resource, RowSet},
    },
    shim::inventory::{Table, extract},
};

const MERGE_FOR: Duration = Duration::from_millis(250);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    #[serde(borrow)]
    update_map: Option<BTreeMap<String, &'a RawValue>>,
    del_map: Option<BTreeMap<String, IgnoredAny>>,
    /// The keys of all that exists. Empty where the report holds changes alone.
    full_list: Option<BTreeSet<String>>,
}

/// Reports of one kind, merged. The fields apply in their order.
#[derive(Default)]
pub struct Changes {
    listed: Option<BTreeSet<String>>,
    /// Each with its key for a row, so that the table's limits hold.
    deleted: Table,
    updated: Table,
}

impl Changes {
    fn take(&mut self, resource: Resource, Report { update_map, del_map, full_list }: Report) {
        if let Some(keys) = full_list.filter(|keys| !keys.is_empty()) {
            self.updated.retain(|key| keys.contains(key));
            self.listed = Some(keys);
        }
        // A deletion withdraws an earlier update from its report, so an object in both was made again.
        for (key, _) in del_map.into_iter().flatten() {
            self.updated.remove(&key);
            self.deleted.put(&key, key.clone().into());
        }
        for object in update_map.iter().flatten().filter_map(|(_, object)| serde_json::from_str(object.get()).ok()) {
            let item = extract::with_endpoints(extract::item(resource, &object), None);
            if !item.name.is_empty() {
                self.updated.put(&extract::key_of(&object), item.encode());
            }
        }
    }

    /// The new rows, and whether something is missing from them.
    fn apply(&self, resource: Resource, rows: &RowSet, was_capped: bool) -> (RowSet, bool) {
        let mut table = Table::default();
        for (item, row) in rows.rows().filter_map(|row| Some((Item::decode(resource, row).ok()?, row))) {
            table.put(&extract::key(&item.namespace, &item.name), Bytes::copy_from_slice(row));
        }
        table.retain(|key| self.listed.as_ref().is_none_or(|keys| keys.contains(key)));
        self.deleted.iter().for_each(|(key, _)| _ = table.remove(key));
        self.updated.iter().for_each(|(key, row)| _ = table.put(key, row.clone()));
        let rows = RowSet::new(table.iter().map(|(_, row)| &row[..]));
        let is_whole = self.listed.as_ref().is_some_and(|keys| keys.len() == rows.len() as usize);
        (rows, !is_whole && (was_capped || table.is_capped || self.deleted.is_capped || self.updated.is_capped))
    }
}

impl Root {
    /// Takes one entry of an edge report. Other types of resource are passed over.
    pub(super) fn take_reported_rows(&self, name: &ClusterName, resource_type: u32, json: &[u8]) {
        let resource = match resource_type {
            1 => Resource::Nodes,
            2 => Resource::Pods,
            3 => Resource::Deployments,
            5 => Resource::Services,
            _ => return,
        };
        let Ok(report) = serde_json::from_slice(json) else {
            return tracing::debug!(cluster = %name, resource_type, "passed over an edge report that cannot be read");
        };
        let begin = || {
            self.fleet.term.spawn(self.clone().apply_reports(name.clone(), resource));
            Changes::default()
        };
        self.reported.lock().entry((name.clone(), resource)).or_insert_with(begin).take(resource, report);
    }

    async fn apply_reports(self, name: ClusterName, resource: Resource) {
        self.fleet.inventory.loaded().await;
        tokio::time::sleep(MERGE_FOR).await;
        let Some(changes) = self.reported.lock().remove(&(name.clone(), resource)) else { return };
        self.fleet
            .inventory
            .apply_pushed(&name, resource, |rows, was_capped| changes.apply(resource, rows, was_capped));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reports_add_change_and_remove_rows_one_by_one_or_merged() {
        let pod = |name, phase| json!({"metadata": {"namespace": "a", "name": name}, "status": {"phase": phase}});
        let (mut rows, mut merged) = (RowSet::default(), Changes::default());
        for (report, expected) in [
            (
                json!({"updateMap": {"a/x": pod("x", "Pending"), "a/y": pod("y", "Failed")}, "delMap": null}),
                "x Pending, y Failed",
            ),
            (json!({"updateMap": {"a/x": pod("x", "Unknown"), "a/bad": 7}, "fullList": []}), "x Unknown, y Failed"),
            (
                json!({"updateMap": {"a/z": pod("z", "Pending")}, "delMap": {"a/y": {}, "a/z": {}}}),
                "x Unknown, z Pending",
            ),
            (json!({"fullList": ["a/z", "a/new"]}), "z Pending"),
        ] {
            let (report, mut alone) = (report.to_string(), Changes::default());
            for changes in [&mut alone, &mut merged] {
                changes.take(Resource::Pods, serde_json::from_str(&report).unwrap());
            }
            rows = alone.apply(Resource::Pods, &rows, false).0;
            assert_eq!(merged.apply(Resource::Pods, &RowSet::default(), false), (rows.clone(), false));
            let items = rows.rows().map(|row| Item::decode(Resource::Pods, row).unwrap());
            let shown: BTreeSet<_> = items.map(|item| format!("{} {}", item.name, item.problem.unwrap())).collect();
            assert_eq!(Vec::from_iter(shown).join(", "), expected);
        }
    }
}

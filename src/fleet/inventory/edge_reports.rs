//! Takes rows from OTE-Stack's edge reports, which hold whole objects as they change and now and then a list of keys.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::types::Coverage;
use crate::{
    fleet::{Fleet, Timestamp},
    message::{
        ClusterName,
        inventory::{Item, Resource, RowSet, WatchState},
    },
    shim::inventory::{Table, extract},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    #[serde(borrow)]
    update_map: Option<BTreeMap<String, &'a RawValue>>,
    del_map: Option<BTreeMap<String, IgnoredAny>>,
    /// The keys of all that exists. Empty where the report holds changes alone.
    full_list: Option<BTreeSet<String>>,
}

/// Of two rows for one object, the later stays.
pub fn table<'a>(resource: Resource, rows: impl Iterator<Item = &'a [u8]>) -> Table {
    let mut table = Table::default();
    for (item, row) in rows.filter_map(|row| Some((Item::decode(resource, row).ok()?, row))) {
        table.put(&extract::key(&item.namespace, &item.name), Bytes::copy_from_slice(row));
    }
    table
}

/// The rows after a report, and whether some were left out.
fn apply(resource: Resource, rows: &RowSet, report: &Report) -> (RowSet, bool) {
    let mut table = table(resource, rows.rows());
    if let Some(keys) = report.full_list.as_ref().filter(|keys| !keys.is_empty()) {
        let gone: Vec<_> = table.iter().map(|(key, _)| key.to_owned()).filter(|key| !keys.contains(key)).collect();
        gone.iter().for_each(|key| _ = table.remove(key));
    }
    // A deletion withdraws an earlier update from the report, so an object in both was made again.
    report.del_map.iter().flatten().for_each(|(key, _)| _ = table.remove(key));
    for object in report.update_map.iter().flatten().filter_map(|(_, object)| serde_json::from_str(object.get()).ok()) {
        let item = extract::with_endpoints(extract::item(resource, &object), None);
        if !item.name.is_empty() {
            table.put(&extract::key_of(&object), item.encode());
        }
    }
    (RowSet::new(table.iter().map(|(_, row)| &row[..])), table.is_capped)
}

impl Fleet {
    /// Takes one entry of an edge report from a cluster that is online. Other types of resource are passed over.
    pub fn take_reported_rows(&self, name: &ClusterName, resource_type: u32, json: &[u8]) {
        let resource = match resource_type {
            1 => Resource::Nodes,
            2 => Resource::Pods,
            3 => Resource::Deployments,
            5 => Resource::Services,
            _ => return,
        };
        let Ok(report) = serde_json::from_slice::<Report>(json) else {
            return tracing::debug!(cluster = %name, resource_type, "passed over an edge report that cannot be read");
        };
        self.edit_holding(name, |holding, mut room| {
            let shelf = &holding.shelves[resource as usize];
            let (rows, is_capped) = apply(resource, &shelf.rows, &report);
            let is_whole =
                report.full_list.as_ref().is_some_and(|keys| !keys.is_empty() && keys.len() == rows.len() as usize);
            let state = match is_capped || (shelf.state == Coverage::Capped && !is_whole) {
                true => (WatchState::Capped, "it has reported more rows than the root takes"),
                false => (WatchState::Current, ""),
            };
            holding.shelve(resource, Ok(rows), state, &mut room, Timestamp::now());
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reports_add_change_and_remove_rows() {
        let pod = |name, phase| json!({"metadata": {"namespace": "a", "name": name}, "status": {"phase": phase}});
        let mut rows = RowSet::default();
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
            rows = apply(Resource::Pods, &rows, &serde_json::from_str(&report.to_string()).unwrap()).0;
            let items = rows.rows().map(|row| Item::decode(Resource::Pods, row).unwrap());
            let shown: BTreeSet<_> = items.map(|item| format!("{} {}", item.name, item.problem.unwrap())).collect();
            assert_eq!(Vec::from_iter(shown).join(", "), expected);
        }
    }
}

//! The rows of one watch, by key, within the limits of a set.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::{admission::Permit, message::inventory::has_room};

/// What a row costs in memory: itself and its copy in the set that is offered to the root, its key, and the map's entry.
fn cost(key: &str, row: &[u8]) -> usize {
    2 * row.len() + key.len() + 128
}

#[derive(Default)]
pub struct Table {
    rows: BTreeMap<Box<str>, Bytes>,
    bytes: usize,
    permit: Option<Permit>,
    /// Whether a row was left out. Their keys are not kept, so only a new list can tell that it is over.
    pub is_capped: bool,
}

impl Table {
    /// With a permit, it is also capped once that cannot grow.
    pub fn new(permit: Option<Permit>) -> Self {
        Self { permit, ..Self::default() }
    }

    /// Says whether anything changed.
    pub fn put(&mut self, key: &str, row: Bytes) -> bool {
        if self.rows.get(key) == Some(&row) {
            return false;
        }
        let was_there = self.remove(key);
        if !has_room(self.rows.len() + 1, self.bytes + row.len())
            || self.permit.as_mut().is_some_and(|permit| permit.try_grow(cost(key, &row)).is_err())
        {
            return !std::mem::replace(&mut self.is_capped, true) || was_there;
        }
        self.bytes += row.len();
        self.rows.insert(key.into(), row);
        true
    }

    pub fn remove(&mut self, key: &str) -> bool {
        let Some(row) = self.rows.remove(key) else { return false };
        self.bytes -= row.len();
        self.permit.iter_mut().for_each(|permit| permit.shrink(cost(key, &row)));
        true
    }

    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        let dropped = Vec::from_iter(self.rows.keys().filter(|key| !is_kept(key)).cloned());
        dropped.iter().for_each(|key| _ = self.remove(key));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Bytes)> {
        self.rows.iter().map(|(key, row)| (&**key, row))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admission::{Budget, Owner};

    #[test]
    fn the_tables_of_imported_clusters_share_one_budget_and_each_leaves_room_for_the_next() {
        let budget = Budget::bytes("rows", 100_000);
        let fill = |cluster| {
            let mut table = Table::new(Some(budget.empty_permit(&Owner::peer(cluster))));
            (1000..2000).for_each(|key| _ = table.put(&key.to_string(), vec![0; 434].into()));
            table
        };
        let mut tables = ["a", "b", "c"].map(fill);
        assert_eq!(tables.each_ref().map(|it| (it.rows.len(), it.is_capped)), [(100, true), (50, true), (25, true)]);
        tables[0].retain(|key| key == "1000");
        assert_eq!(budget.used(), 76_000);
    }
}

//! The rows of one watch, by key, within the limits of a set.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::message::inventory::has_room;

#[derive(Default)]
pub struct Table {
    rows: BTreeMap<Box<str>, Bytes>,
    bytes: usize,
    /// Whether a row was left out. Their keys are not kept, so only a new list can tell that it is over.
    pub is_capped: bool,
}

impl Table {
    /// Says whether anything changed.
    pub fn put(&mut self, key: &str, row: Bytes) -> bool {
        if self.rows.get(key) == Some(&row) {
            return false;
        }
        let was_there = self.remove(key);
        if !has_room(self.rows.len() + 1, self.bytes + row.len()) {
            return !std::mem::replace(&mut self.is_capped, true) || was_there;
        }
        self.bytes += row.len();
        self.rows.insert(key.into(), row);
        true
    }

    pub fn remove(&mut self, key: &str) -> bool {
        self.rows.remove(key).inspect(|row| self.bytes -= row.len()).is_some()
    }

    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.bytes -= self.rows.extract_if(.., |key, _| !is_kept(key)).map(|(_, row)| row.len()).sum::<usize>();
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Bytes)> {
        self.rows.iter().map(|(key, row)| (&**key, row))
    }
}

//! All rows of one kind in one cluster, as one immutable buffer, and the difference between two such sets.
//!
//! A row is known by its hash, so a changed row is one that went and one that came. The digest of a set is the sum of
//! its hashes. It guards against loss and not against the site, which may say what it likes of itself.

use std::iter;

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;

use super::{Diff, Item};
use crate::limits::MIB;

pub const MAX_ROWS: usize = 20_000;
pub const MAX_SET_BYTES: usize = 3 * MIB;
const HASH_BYTES: usize = 8;
const LENGTH_BYTES: usize = 2;
/// The digests of this many buckets fit one piece of a link.
const MAX_BUCKETS: usize = 1024;
const ROWS_PER_BUCKET: usize = 8;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unfit {
    #[error("its rows do not add up to what it says")]
    Mismatch,
    #[error("it sends over {MAX_ROWS} rows or {} MiB of one kind", MAX_SET_BYTES / MIB)]
    TooLarge,
}

/// Whether a set of this many rows, with this many bytes in them, is within the limits.
pub fn has_room(rows: usize, bytes: usize) -> bool {
    rows <= MAX_ROWS && bytes + rows * (HASH_BYTES + LENGTH_BYTES) <= MAX_SET_BYTES
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RowSet {
    /// Each row after its hash and its length, by hash.
    buffer: Bytes,
    digest: u64,
    len: u32,
    unhealthy: u32,
}

fn hashed(row: &[u8]) -> (u64, &[u8]) {
    let hash = digest(&SHA256, row).as_ref().first_chunk().copied().expect("SHA-256 has 32 bytes");
    (u64::from_le_bytes(hash), row)
}

fn take_row<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (row, rest) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
    *bytes = rest;
    Some(row)
}

fn put_row(row: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(row.len() as u16).to_le_bytes());
    out.extend_from_slice(row);
}

fn bucket(hash: u64, buckets: usize) -> usize {
    (hash % buckets as u64) as usize
}

impl RowSet {
    /// Rows are under 64 KiB, as every text and list in one is cut.
    pub fn new<'a>(rows: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self::of(rows.into_iter().map(hashed).collect())
    }

    fn of(mut rows: Vec<(u64, &[u8])>) -> Self {
        // This sort is linear for rows that are in order but for a few.
        rows.sort_by_key(|(hash, _)| *hash);
        rows.dedup_by_key(|(hash, _)| *hash);
        let mut buffer = Vec::with_capacity(rows.iter().map(|(_, row)| HASH_BYTES + LENGTH_BYTES + row.len()).sum());
        for (hash, row) in &rows {
            buffer.extend_from_slice(&hash.to_le_bytes());
            put_row(row, &mut buffer);
        }
        Self {
            buffer: buffer.into(),
            digest: rows.iter().fold(0, |sum, (hash, _)| sum.wrapping_add(*hash)),
            len: rows.len() as u32,
            unhealthy: rows.iter().filter(|(_, row)| Item::is_unhealthy(row)).count() as u32,
        }
    }

    fn entries(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut rest = &self.buffer[..];
        iter::from_fn(move || {
            let hash;
            (hash, rest) = rest.split_first_chunk()?;
            Some((u64::from_le_bytes(*hash), take_row(&mut rest)?))
        })
    }

    /// In no useful order.
    pub fn rows(&self) -> impl Iterator<Item = &[u8]> {
        self.entries().map(|(_, row)| row)
    }

    pub fn hashes(&self) -> Vec<u64> {
        self.entries().map(|(hash, _)| hash).collect()
    }

    pub fn digest(&self) -> u64 {
        self.digest
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn unhealthy(&self) -> u32 {
        self.unhealthy
    }

    pub fn bytes(&self) -> usize {
        self.buffer.len()
    }

    pub fn buckets(&self) -> Vec<u64> {
        self.sums((self.len as usize / ROWS_PER_BUCKET).clamp(1, MAX_BUCKETS))
    }

    fn sums(&self, buckets: usize) -> Vec<u64> {
        let mut sums = vec![0u64; buckets];
        for (hash, _) in self.entries() {
            let sum = &mut sums[bucket(hash, buckets)];
            *sum = sum.wrapping_add(hash);
        }
        sums
    }

    /// What turns the set with these [`hashes`](Self::hashes) into this one.
    pub fn since(&self, theirs: &[u64]) -> Diff {
        let own = self.hashes();
        let removed = theirs.iter().filter(|hash| own.binary_search(hash).is_err());
        let removed = removed.flat_map(|hash| hash.to_le_bytes()).collect();
        Diff { removed, ..self.adding(|hash| theirs.binary_search(&hash).is_err()) }
    }

    /// What turns a set with these [`buckets`](Self::buckets), of which there is at least one, into this one.
    pub fn against(&self, theirs: &[u64]) -> Diff {
        let cleared: Vec<_> = iter::zip(self.sums(theirs.len()), theirs).map(|(own, theirs)| own != *theirs).collect();
        let diff = self.adding(|hash| cleared[bucket(hash, cleared.len())]);
        Diff { cleared, ..diff }
    }

    fn adding(&self, is_wanted: impl Fn(u64) -> bool) -> Diff {
        let mut added = Vec::new();
        self.entries().filter(|(hash, _)| is_wanted(*hash)).for_each(|(_, row)| put_row(row, &mut added));
        Diff { digest: self.digest, added: added.into(), ..Diff::default() }
    }

    pub fn apply(&self, Diff { digest, cleared, removed, added }: Diff) -> Result<Self, Unfit> {
        let mut removed: Vec<_> =
            removed.as_chunks().0.iter().take(MAX_ROWS).copied().map(u64::from_le_bytes).collect();
        removed.sort_unstable();
        let is_cleared = |hash| !cleared.is_empty() && cleared[bucket(hash, cleared.len())];
        let kept = self.entries().filter(|(hash, _)| !is_cleared(*hash) && removed.binary_search(hash).is_err());
        let mut rest = &added[..];
        let rows: Vec<_> = kept.chain(iter::from_fn(|| take_row(&mut rest)).map(hashed)).take(MAX_ROWS + 1).collect();
        if !has_room(rows.len(), rows.iter().map(|(_, row)| row.len()).sum()) {
            return Err(Unfit::TooLarge);
        }
        Some(Self::of(rows)).filter(|set| set.digest == digest).ok_or(Unfit::Mismatch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::codec;

    fn set(numbers: impl IntoIterator<Item = usize>) -> RowSet {
        let rows: Vec<_> = numbers.into_iter().map(|number| format!("{number:0>80}")).collect();
        RowSet::new(rows.iter().map(String::as_bytes))
    }

    #[test]
    fn either_difference_turns_any_set_into_any_other() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let [theirs, own] = [(); 2].map(|()| set((0..random.usize(..60)).map(|_| random.usize(..80))));
            assert_eq!(theirs.apply(own.since(&theirs.hashes())).as_ref(), Ok(&own), "seed {seed}");
            assert_eq!(theirs.apply(own.against(&theirs.buckets())).as_ref(), Ok(&own), "seed {seed}");
        }
    }

    #[test]
    fn one_changed_row_of_5000_costs_a_row_or_else_a_bucket() {
        let (theirs, own) = (set(0..5000), set(1..5001));
        assert!(codec::encode(&own.since(&theirs.hashes())).len() < 120);
        let by_buckets = codec::encode(&(theirs.buckets(), own.against(&theirs.buckets()))).len();
        assert!(by_buckets < own.bytes() / 40, "{by_buckets}");
    }

    #[test]
    fn a_difference_from_another_base_or_past_the_limits_is_refused() {
        assert_eq!(set(0..3).apply(set(0..5).since(&set(0..4).hashes())), Err(Unfit::Mismatch));
        assert_eq!(set(0..1).apply(set(0..=MAX_ROWS).since(&set(0..1).hashes())), Err(Unfit::TooLarge));
        let empty_rows = Diff { added: vec![0; MAX_SET_BYTES].into(), ..Diff::default() };
        assert_eq!(RowSet::default().apply(empty_rows), Err(Unfit::TooLarge));
    }
}

//! Finds the pages of the base that a segment resembles, wherever they lie, in a fixed amount of memory.
//!
//! A rolling hash picks anchors by content, so the same text has the same anchors at any offset. A larger base gets
//! them further apart.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    base::Base,
    types::{Error, MAX_PAGES, PAGE_BYTES},
};

const SLOTS: usize = 1 << 20;
/// A slot holds a page's number in these bits, and in the others more of the hash, to tell collisions from matches.
const PAGE_MASK: u32 = (1 << 20) - 1;
const MIN_ANCHOR_SPACING: u64 = 128;
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

pub struct Index {
    slots: Vec<u32>,
    /// A hash below this makes an anchor.
    threshold: u64,
    page_count: usize,
}

impl Index {
    pub fn new(base: &Base) -> Result<Self, Error> {
        let page_count = base.page_count();
        if page_count > PAGE_MASK as usize {
            return Err(Error::Unsupported("its base is over 16 GiB uncompressed"));
        }
        // Half of the slots stay free, so that few anchors replace one another.
        let spacing = page_count as u64 * PAGE_BYTES as u64 / (SLOTS as u64 / 2);
        let (mut slots, threshold) = (vec![0; SLOTS], u64::MAX / spacing.max(MIN_ANCHOR_SPACING));
        for page in 0..page_count {
            anchors(&base.read_pages(&[page])?, threshold).for_each(|(slot, tag)| slots[slot] = tag | page as u32);
        }
        Ok(Self { slots, threshold, page_count })
    }

    /// In ascending order.
    pub fn pages_like(&self, text: &[u8]) -> Vec<usize> {
        let mut votes = BTreeMap::<usize, usize>::new();
        for (slot, tag) in anchors(text, self.threshold) {
            if self.slots[slot] & !PAGE_MASK == tag {
                let page = (self.slots[slot] & PAGE_MASK) as usize;
                *votes.entry(page).or_default() += 2;
                // A neighbour may have lost its anchors to small changes, or to a copy of them elsewhere.
                for near in page.saturating_sub(1)..self.page_count.min(page + 2) {
                    *votes.entry(near).or_default() += 1;
                }
            }
        }
        let mut pages: Vec<_> = votes.keys().copied().collect();
        pages.sort_by_key(|page| Reverse(votes[page]));
        pages.truncate(MAX_PAGES);
        pages.sort();
        pages
    }
}

/// The slot and tag of each anchor. No tag is zero, as an empty slot is.
fn anchors(text: &[u8], threshold: u64) -> impl Iterator<Item = (usize, u32)> {
    let mix = |value: u64| {
        let product = value.wrapping_mul(GOLDEN_RATIO);
        (product ^ product >> 32).wrapping_mul(GOLDEN_RATIO)
    };
    let gear: [u64; 256] = std::array::from_fn(|byte| mix(byte as u64 + 1));
    let (mut hash, mut last) = (0u64, 0);
    text.iter().filter_map(move |&byte| {
        hash = (hash << 1).wrapping_add(gear[usize::from(byte)]);
        // Text that repeats itself counts once.
        let is_anchor = hash < threshold && std::mem::replace(&mut last, hash) != hash;
        is_anchor
            .then(|| ((mix(hash) >> 12) as usize % SLOTS, ((mix(hash) >> 32) as u32).max(PAGE_MASK + 1) & !PAGE_MASK))
    })
}

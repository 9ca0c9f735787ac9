//! The hash chains of zlib and GNU gzip, and of Go's compress/flate from level 2 on, up to Go 1.26.

use super::window::Window;
use crate::layer_diff::deflate::{MAX_MATCH, WINDOW_BYTES};

/// A match of the least length costs more than its literals if it is further back than this.
const TOO_FAR: usize = 4096;
/// zlib keeps this much of its window for the text ahead.
const ZLIB_LOOKAHEAD: usize = 262;
const RING: usize = 2 * WINDOW_BYTES;

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Go,
    Zlib,
}

/// One level of an encoder. All but `depth` are lengths of matches.
pub struct Chain {
    pub family: Family,
    /// From here on, zlib looks only a quarter as deep for a better match.
    pub good: usize,
    /// Below this, a match is dropped if a longer one starts at the next byte.
    pub lazy: usize,
    /// Above this, the positions inside a match are not hashed.
    pub max_insert: usize,
    /// From here on, the search stops.
    pub nice: usize,
    pub depth: usize,
}

impl Chain {
    pub fn run(&self, window: &Window, mut emit: impl FnMut(usize, usize, usize)) {
        let (mut heads, mut links) = (vec![0; 1 << 17], vec![0; RING]);
        let mut insert = |links: &mut [u32], at: usize| {
            let word = window.word(at) as u32;
            let hash = match self.family {
                Family::Go => word.swap_bytes().wrapping_mul(0x1e35_a7bd) >> 15,
                Family::Zlib => (word << 10 ^ (word >> 8 & 0xff) << 5 ^ word >> 16 & 0xff) & 0x7fff,
            };
            links[at % RING] = std::mem::replace(&mut heads[hash as usize], at as u32);
        };
        // A greedy level's chains depend on its earlier matches, so it needs longer to fall into step.
        let mut at = if self.lazy == 0 { 0 } else { window.start.saturating_sub(RING) };
        while at < window.text.len() {
            insert(&mut links, at);
            let Some((mut length, mut distance)) = self.search(window, &links, at, 0) else {
                at += 1;
                continue;
            };
            let mut hashed = at;
            while length < self.lazy {
                hashed += 1;
                insert(&mut links, hashed);
                let Some(longer) = self.search(window, &links, hashed, length) else { break };
                (at, (length, distance)) = (hashed, longer);
            }
            emit(at, length, distance);
            at += length;
            if length <= self.max_insert {
                (hashed + 1..at).for_each(|inside| insert(&mut links, inside));
            }
        }
    }

    /// The length and distance of the best match that is longer than `to_beat`.
    fn search(&self, window: &Window, links: &[u32], at: usize, to_beat: usize) -> Option<(usize, usize)> {
        let (least, reach, depth) = match self.family {
            Family::Go => (4, WINDOW_BYTES, self.depth),
            Family::Zlib => (3, WINDOW_BYTES - ZLIB_LOOKAHEAD, self.depth / if to_beat < self.good { 1 } else { 4 }),
        };
        let (text, end) = (&window.text[..], window.text.len().min(at + MAX_MATCH));
        let allows_far = self.family == Family::Zlib && self.lazy == 0;
        let (mut best, mut longest, mut from) = (None, to_beat.max(least - 1), at);
        for _ in 0..depth {
            from = links[from % RING] as usize;
            if from == 0 || at - from > reach || at + longest >= end {
                break;
            }
            if text[from + longest] == text[at + longest] {
                let length = window.match_length(from, at, end);
                if length > longest && (length > least || at - from <= TOO_FAR || allows_far) {
                    (best, longest) = (Some((length, at - from)), length);
                    if length >= self.nice {
                        break;
                    }
                }
            }
        }
        best
    }
}

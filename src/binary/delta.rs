//! The difference between two builds of a program.
//!
//! One more line of code moves all that follows it, and so changes an address every few dozen bytes. A compressor that
//! needs exact matches pays for each of those in full. As in bsdiff, this copies ranges that only nearly match, and then
//! adds to the words that differ: the same few amounts, over and over. bsdiff itself needs a suffix array, which takes the
//! root many times the time and the memory.

use serde::{Deserialize, Serialize};

use crate::{
    compression,
    limits::MIB,
    message::{Code, Reason, codec},
};

/// A range of the base is found by this many equal bytes.
const KEY_BYTES: usize = 24;
/// Every eighth position of the base is indexed, or fewer in a base that would have more.
const MIN_STRIDE: usize = 8;
const MAX_INDEXED: usize = 4 << 20;
/// How far ahead two ranges are compared, to choose between them.
const LOOKAHEAD_BYTES: usize = 1024;
/// Another range is worth its segment if it saves more bytes than this.
const MIN_GAIN: usize = 12;
const WORD_BYTES: usize = 4;

/// Bytes from the base, and then bytes that it lacks.
#[derive(Serialize, Deserialize)]
struct Segment {
    /// From the end of the last segment's range in the base.
    seek: i64,
    copied: u32,
    literal: u32,
}

/// It is followed by an amount for each of `gaps`, and then by the literal bytes. Like with like compresses best.
#[derive(Serialize, Deserialize)]
struct Header {
    segments: Vec<Segment>,
    /// The bytes between one corrected word and the next.
    gaps: Vec<u32>,
}

fn common_prefix(one: &[u8], other: &[u8]) -> usize {
    let whole = one.chunks_exact(64).zip(other.chunks_exact(64)).take_while(|(one, other)| one == other).count() * 64;
    whole + one[whole..].iter().zip(&other[whole..]).take_while(|(one, other)| one == other).count()
}

/// The length at which the sum of `scores` is highest.
fn best_length(scores: impl Iterator<Item = isize>) -> usize {
    let (mut sum, mut best) = (0, (0, 0));
    for (length, score) in (1..).zip(scores) {
        sum += score;
        best = if sum > best.0 { (sum, length) } else { best };
    }
    best.1
}

/// A `shift` takes a position in the new build to one in the base.
struct Matcher<'a> {
    base: &'a [u8],
    new: &'a [u8],
    stride: usize,
    index: Vec<u32>,
}

impl<'a> Matcher<'a> {
    fn new(base: &'a [u8], new: &'a [u8]) -> Self {
        let stride = base.len().div_ceil(MAX_INDEXED).max(MIN_STRIDE);
        let mut matcher = Self { base, new, stride, index: vec![0; (base.len() / stride).next_power_of_two()] };
        for at in (0..base.len()).step_by(stride) {
            if let Some(slot) = matcher.slot(&base[at..]) {
                matcher.index[slot] = at as u32;
            }
        }
        matcher
    }

    fn slot(&self, bytes: &[u8]) -> Option<usize> {
        let mix = |hash: u64, word: &[u8; 8]| {
            (hash.rotate_left(29) ^ u64::from_le_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let hash = bytes.get(..KEY_BYTES)?.as_chunks().0.iter().fold(0, mix);
        Some((hash >> 32) as usize & (self.index.len() - 1))
    }

    fn shifted(&self, at: usize, shift: isize) -> &[u8] {
        at.checked_add_signed(shift).and_then(|at| self.base.get(at..)).unwrap_or_default()
    }

    /// 1 if the byte at `at` is right with this shift, and else -1.
    fn score(&self, at: usize, shift: isize) -> isize {
        if self.shifted(at, shift).first() == Some(&self.new[at]) { 1 } else { -1 }
    }

    /// A shift that does clearly better at `at` than the present one.
    fn better(&self, at: usize, shift: isize) -> Option<isize> {
        let ahead = &self.new[at..self.new.len().min(at + LOOKAHEAD_BYTES)];
        let found = self.index[self.slot(ahead)?] as usize;
        let length = common_prefix(&self.base[found..], ahead);
        let mut wrong = (at..at + length).filter(|at| self.score(*at, shift) < 0);
        (length >= KEY_BYTES && wrong.nth(MIN_GAIN).is_some()).then(|| found as isize - at as isize)
    }

    /// From `at` on: the end of the last long run that is right with `shift`, and where another shift takes over.
    fn next_shift(&self, mut at: usize, shift: isize) -> (usize, Option<(usize, isize)>) {
        let mut settled = at;
        while at < self.new.len() {
            let run = common_prefix(self.shifted(at, shift), &self.new[at..]);
            at += run;
            settled = if run >= KEY_BYTES { at } else { settled };
            // One of these positions falls on one that is indexed.
            let tried = at..self.new.len().min(at + self.stride);
            if let Some(found) = tried.clone().find_map(|at| Some((at, self.better(at, shift)?))) {
                return (settled, Some(found));
            }
            at = tried.end;
        }
        (settled, None)
    }

    fn segments(&self) -> (Vec<Segment>, Vec<u8>) {
        let (mut segments, mut literals) = (Vec::new(), Vec::new());
        let (mut start, mut at, mut shift, mut base_end) = (0, 0, 0, 0);
        loop {
            let (settled, next) = self.next_shift(at, shift);
            let (end, next_shift) = next.unwrap_or((self.new.len(), 0));
            // Each range grows toward the other for as long as most of its bytes are right.
            let copy_end = settled + best_length((settled..end).map(|at| self.score(at, shift)));
            let between = (copy_end..end).rev().filter(|_| next.is_some());
            let next_start = end - best_length(between.map(|at| self.score(at, next_shift)));
            let (from, copied) = (start as i64 + shift as i64, (copy_end - start) as u32);
            segments.push(Segment { seek: from - base_end, copied, literal: (next_start - copy_end) as u32 });
            literals.extend_from_slice(&self.new[copy_end..next_start]);
            if next.is_none() {
                return (segments, literals);
            }
            (start, at, shift, base_end) = (next_start, end, next_shift, from + i64::from(copied));
        }
    }
}

/// The new build, but for the words that must be corrected. `None` unless the segments fit the base and the limit.
fn assemble(base: &[u8], segments: &[Segment], mut literals: &[u8], limit: usize) -> Option<Vec<u8>> {
    let size = segments.iter().map(|it| u64::from(it.copied) + u64::from(it.literal)).sum::<u64>();
    let (mut bytes, mut from) = (Vec::with_capacity(usize::try_from(size).ok().filter(|size| *size <= limit)?), 0i64);
    for Segment { seek, copied, literal } in segments {
        let start = usize::try_from(from.checked_add(*seek)?).ok()?;
        bytes.extend_from_slice(base.get(start..)?.get(..*copied as usize)?);
        bytes.extend_from_slice(literals.split_off(..*literal as usize)?);
        from = start as i64 + i64::from(*copied);
    }
    Some(bytes)
}

/// At the end of a file, a word may be short.
fn word(bytes: &[u8]) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)))
}

/// Blocks. Neither may be longer than [`MAX_BYTES`](super::MAX_BYTES).
pub fn make_delta(base: &[u8], new: &[u8]) -> Vec<u8> {
    let (segments, literals) = Matcher::new(base, new).segments();
    let near = assemble(base, &segments, &literals, new.len()).expect("the segments are made from the base");
    let (mut gaps, mut amounts, mut at) = (Vec::new(), Vec::new(), 0);
    while at < new.len() {
        let gap = common_prefix(&near[at..], &new[at..]);
        at += gap;
        if at < new.len() {
            gaps.push(gap as u32);
            amounts.extend(word(&new[at..]).wrapping_sub(word(&near[at..])).to_le_bytes());
        }
        at += WORD_BYTES;
    }
    drop(near);
    let delta = [&codec::encode(&Header { segments, gaps })[..], &amounts, &literals].concat();
    // The highest level takes a second for each MiB, and saves a seventh.
    compression::compress_at(&delta, if delta.len() < 8 * MIB { 19 } else { 12 })
}

/// Blocks. The caller must check the result against its digest, as another base gives other bytes.
pub fn apply_delta(base: &[u8], delta: &[u8], limit: usize) -> Result<Vec<u8>, Reason> {
    let delta = compression::apply_patch(&[], delta, limit)?;
    let apply = || {
        let (Header { segments, gaps }, used) = codec::decode_prefix(&delta).ok()?;
        let (amounts, literals) = delta[used..].split_at_checked(gaps.len() * WORD_BYTES)?;
        let mut bytes = assemble(base, &segments, literals, limit)?;
        let mut rest = &mut bytes[..];
        for (gap, amount) in gaps.into_iter().zip(amounts.chunks(WORD_BYTES)) {
            rest = rest.get_mut(gap as usize..)?;
            let wrong = rest.split_off_mut(..rest.len().min(WORD_BYTES))?;
            let right = word(wrong).wrapping_add(word(amount)).to_le_bytes();
            wrong.copy_from_slice(&right[..wrong.len()]);
        }
        Some(bytes)
    };
    apply().ok_or_else(|| Reason::new(Code::PROTOCOL, "the difference does not fit the binary"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random(rng: &mut fastrand::Rng, length: usize) -> Vec<u8> {
        Vec::from_iter(std::iter::repeat_with(|| rng.u8(..)).take(length))
    }

    #[test]
    fn moved_code_with_changed_addresses_costs_a_fraction_of_an_exact_patch() {
        let mut rng = fastrand::Rng::with_seed(1);
        let base = random(&mut rng, 400_000);
        let mut new = [&base[..1000], b"one more line", &base[200_000..], &base[1000..200_000]].concat();
        for address in new.chunks_exact_mut(64) {
            let moved = word(address).wrapping_add(13).to_le_bytes();
            address[..WORD_BYTES].copy_from_slice(&moved);
        }
        let delta = make_delta(&base, &new);
        assert!(apply_delta(&base, &delta, new.len()).unwrap() == new);
        assert!(delta.len() * 10 < compression::make_patch(&base, &new).len(), "{}", delta.len());
        assert!(apply_delta(&base, &delta, new.len() - 1).is_err());
    }

    #[test]
    fn any_edit_comes_back_whole_and_no_damage_causes_a_panic() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let length = rng.usize(..[3, 100, 5000][seed as usize % 3]);
            let base = Vec::from_iter(random(&mut rng, length).iter().map(|byte| byte >> (seed % 8)));
            let mut new = Vec::new();
            for _ in 0..rng.usize(..6) {
                let (start, literal) = (rng.usize(..=base.len()), rng.usize(..40));
                new.extend_from_slice(&base[start..rng.usize(start..=base.len())]);
                new.extend(random(&mut rng, literal));
            }
            new.iter_mut().filter(|_| rng.u8(..40) == 0).for_each(|byte| *byte ^= 1);
            let delta = make_delta(&base, &new);
            assert!(apply_delta(&base, &delta, MIB).unwrap() == new, "seed {seed}");
            let mut damaged = compression::apply_patch(&[], &delta, MIB).unwrap();
            let at = rng.usize(..damaged.len().min(30));
            damaged[at] = rng.u8(..);
            assert!(apply_delta(&base, &compression::compress(&damaged), MIB).ok().is_none_or(|it| it.len() <= MIB));
        }
    }

    #[test]
    fn the_format_of_release_0_2_0_is_read() {
        let delta = b"\x02\x04\x03\x01\x09\x02\x00\x01\x04\x01\x01\x00\x00!";
        assert_eq!(apply_delta(b"abcde", &compression::compress(delta), 100).unwrap(), b"cde!bc");
    }
}

//! The pieces that the cache must not evict. A piece may be pinned before it arrives, which reserves its room.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};

use crate::message::content::Digest;

/// The room that a file takes on the disk, which is whole blocks.
pub fn blocks(bytes: u64) -> u64 {
    bytes.next_multiple_of(4096)
}

#[derive(Clone, Default)]
pub struct Pins(Arc<Mutex<PinTable>>);

#[derive(Default)]
pub struct PinTable {
    /// How many pins each piece has, and the room that it takes on the disk.
    pieces: HashMap<Digest, (u32, u32)>,
    bytes: u64,
}

impl PinTable {
    /// The room of all pinned pieces, whether or not they have arrived.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// `None` if the piece is not pinned.
    pub fn bytes_of(&self, piece: &Digest) -> Option<u64> {
        self.pieces.get(piece).map(|(_, bytes)| u64::from(*bytes))
    }
}

impl Pins {
    pub fn lock(&self) -> MutexGuard<'_, PinTable> {
        self.0.lock()
    }
}

/// Keeps its pieces in the cache until it is dropped.
pub struct Pin {
    pins: Pins,
    pieces: Vec<Digest>,
}

impl Pin {
    pub(super) fn new(pins: Pins) -> Self {
        Self { pins, pieces: Vec::new() }
    }

    pub(super) fn add(&mut self, piece: Digest, length: usize) {
        let table = &mut *self.pins.lock();
        let (count, bytes) = table.pieces.entry(piece).or_insert((0, blocks(length as u64) as u32));
        if *count == 0 {
            table.bytes += u64::from(*bytes);
        }
        *count += 1;
        self.pieces.push(piece);
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let table = &mut *self.pins.lock();
        for piece in &self.pieces {
            let Entry::Occupied(mut entry) = table.pieces.entry(*piece) else { continue };
            entry.get_mut().0 -= 1;
            if entry.get().0 == 0 {
                table.bytes -= u64::from(entry.remove().1);
            }
        }
    }
}

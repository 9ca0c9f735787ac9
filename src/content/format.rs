//! Cuts content into encrypted pieces, and finds them again.
//!
//! Content that is longer than a piece has an index: the digest and key of each of its pieces. The index is cut and
//! encrypted in the same way, and so on up to one piece. So each piece is verified by the one above it, and a relay
//! needs to know nothing but the digest that it is asked for.

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use bytes::Bytes;

use crate::{
    limits::KIB,
    message::{
        Code, Reason,
        content::{ContentRef, Digest, PieceRef, Secret},
    },
};

/// Once encrypted. A dropped link loses at most one, which is 8 s at 64 kbit/s.
pub const PIECE_BYTES: usize = 64 * KIB;
pub const TAG_BYTES: usize = 16;
pub const PLAIN_BYTES: usize = PIECE_BYTES - TAG_BYTES;
const ENTRY_BYTES: usize = 32 + 16;
/// The entries in one piece of an index. They fill it exactly.
pub const FAN_OUT: u64 = (PLAIN_BYTES / ENTRY_BYTES) as u64;
const _: () = assert!(PLAIN_BYTES.is_multiple_of(ENTRY_BYTES));

/// A key comes from the plaintext that it encrypts, so it never meets another, and needs no nonce.
fn cipher(key: &[u8; 16]) -> (LessSafeKey, Nonce) {
    let key = UnboundKey::new(&AES_128_GCM, key).expect("the key has the cipher's length");
    (LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12]))
}

fn malformed() -> Reason {
    Reason::new(Code::CORRUPT, "the pieces of the content do not fit its size or its keys")
}

pub fn decrypt(piece: &PieceRef, ciphertext: &[u8], expected_bytes: usize) -> Result<Bytes, Reason> {
    let ((cipher, nonce), mut bytes) = (cipher(&piece.key), ciphertext.to_vec());
    let length = cipher.open_in_place(nonce, Aad::empty(), &mut bytes).map_err(|_| malformed())?.len();
    bytes.truncate(length);
    if length == expected_bytes { Ok(bytes.into()) } else { Err(malformed()) }
}

pub fn entries(index: &[u8]) -> impl Iterator<Item = PieceRef> {
    index.chunks_exact(ENTRY_BYTES).map(|entry| PieceRef {
        digest: Digest(std::array::from_fn(|at| entry[at])),
        key: std::array::from_fn(|at| entry[32 + at]),
    })
}

/// The sizes of the content and of each index above it. The last is one piece.
pub struct Layout(Vec<u64>);

impl Layout {
    pub fn of(size: u64) -> Self {
        let above = |size: &u64| Some(size.div_ceil(PLAIN_BYTES as u64)).filter(|pieces| *pieces > 1);
        Self(std::iter::successors(Some(size), |size| Some(above(size)? * ENTRY_BYTES as u64)).collect())
    }

    /// The level of the top piece. The content is level 0.
    pub fn depth(&self) -> u32 {
        self.0.len() as u32 - 1
    }

    pub fn pieces(&self) -> u64 {
        self.0[0].div_ceil(PLAIN_BYTES as u64).max(1)
    }

    /// The length of a piece's plaintext.
    pub fn piece_bytes(&self, level: u32, number: u64) -> usize {
        (self.0[level as usize] - number * PLAIN_BYTES as u64).min(PLAIN_BYTES as u64) as usize
    }
}

/// Takes content a little at a time. It holds one piece for each level.
pub struct Encoder {
    secret: Secret,
    /// Of all that has been written.
    pub size: u64,
    levels: Vec<Vec<u8>>,
    /// The pieces that are complete, for the caller to take and store.
    pub pieces: Vec<(Digest, Bytes)>,
}

impl Encoder {
    pub fn new(secret: Secret) -> Self {
        Self { secret, size: 0, levels: vec![Vec::new()], pieces: Vec::new() }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        self.append(0, bytes);
    }

    /// A full piece waits for the next byte, so that a level has another above it only if it has several pieces.
    fn append(&mut self, level: usize, mut bytes: &[u8]) {
        if level == self.levels.len() {
            self.levels.push(Vec::new());
        }
        while !bytes.is_empty() {
            if self.levels[level].len() == PLAIN_BYTES {
                self.add_to_index(level);
            }
            let buffer = &mut self.levels[level];
            buffer.reserve_exact(PIECE_BYTES - buffer.len());
            let (now, later) = bytes.split_at(bytes.len().min(PLAIN_BYTES - buffer.len()));
            buffer.extend_from_slice(now);
            bytes = later;
        }
    }

    fn add_to_index(&mut self, level: usize) {
        let PieceRef { digest, key } = self.encrypt(level);
        self.append(level + 1, &[&digest.0[..], &key].concat());
    }

    fn encrypt(&mut self, level: usize) -> PieceRef {
        let mut bytes = std::mem::take(&mut self.levels[level]);
        let derived = self.secret.derive(&bytes);
        let key = std::array::from_fn(|at| derived.0[at]);
        let (cipher, nonce) = cipher(&key);
        cipher.seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes).expect("a piece is within the cipher's limit");
        bytes.shrink_to_fit();
        let digest = Digest::of(&bytes);
        self.pieces.push((digest, bytes.into()));
        PieceRef { digest, key }
    }

    pub fn finish(&mut self) -> ContentRef {
        let mut level = 0;
        while level + 1 < self.levels.len() {
            self.add_to_index(level);
            level += 1;
        }
        ContentRef { size: self.size, top: self.encrypt(level) }
    }
}

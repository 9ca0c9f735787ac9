//! Limits that more than one module enforces. `docs/limits.md` states each of them.

use std::time::Duration;

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

pub const MAX_NAME_BYTES: usize = 253;
/// Of one cluster.
pub const MAX_LABELS: usize = 64;
/// Links between the root and the deepest cluster.
pub const MAX_DEPTH: usize = 32;
pub const MAX_REQUEST_BODY_BYTES: usize = 8 * MIB;
/// A request's URI and headers together.
pub const MAX_REQUEST_HEAD_BYTES: usize = 64 * KIB;
/// Of a request, and of an answer.
pub const MAX_HEADERS: usize = 256;

/// The most that one frame carries, and so the longest that one sender holds up the others.
pub const MAX_PIECE_BYTES: usize = 16 * KIB;
/// A message from a child is one piece, so that a parent never holds half-assembled messages for its many children.
pub const MAX_UP_MESSAGE_BYTES: usize = MAX_PIECE_BYTES;
/// What is left of an upward message for its payload, beside the longest head with one origin, and the seal.
pub const MAX_UP_PAYLOAD_BYTES: usize = MAX_UP_MESSAGE_BYTES - 512;
/// A message from a parent: the largest request body, and the names of a large fleet.
pub const MAX_DOWN_MESSAGE_BYTES: usize = 16 * MIB;

/// How long these bytes take on the slowest link that the root waits for.
pub fn transfer_time(bytes: usize) -> Duration {
    Duration::from_secs((bytes / (2 * KIB)) as u64)
}

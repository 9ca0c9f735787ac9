//! Whose work a message is, so that every hop can share its budgets fairly among users.
//!
//! The root puts the owner's tag in the top bits of a message's id. Answers and cancels repeat the id, and release
//! 0.1.0 passes it on unread, so the tag needs no field of its own and crosses older relays. The ids of an older root
//! count up from a random start, so all its messages seem to have one owner.

use super::{Head, Route};
use crate::admission::Owner;

const SEQUENCE_BITS: u32 = u64::BITS - Owner::TAG_BITS;

/// The id for a request or a notice that the root sends on behalf of `owner`.
pub fn message_id(owner: &Owner, sequence: u64) -> u64 {
    u64::from(owner.tag()) << SEQUENCE_BITS | sequence & ((1 << SEQUENCE_BITS) - 1)
}

impl Head {
    pub fn owner(&self) -> Owner {
        let tagged = Owner::Tagged((self.id >> SEQUENCE_BITS) as u32);
        match self.route {
            // These have a nonce or nothing for an id.
            _ if self.kind.is_control() => Owner::FLEET,
            // A site may say that it fetches content or asks the root, but cannot speak for a user.
            Route::Hop | Route::Report(_) if ![Owner::CONTENT, Owner::QUERIES].contains(&tagged) => Owner::FLEET,
            _ => tagged,
        }
    }
}

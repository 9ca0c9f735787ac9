//! Encrypts and authenticates all that the root and a site say to each other, so that relays need no trust.
//!
//! [`RootSeal`] and [`SiteSeal`] are the two ends. They have no socket, task or clock, and know nothing of what they
//! carry, so every service is sealed and compressed without asking. `docs/protocol.md` gives the construction.

mod answer;
mod cipher;
mod rejection;
mod replay;
mod root;
mod session;
mod site;
mod stream;

pub use self::{
    answer::{AnswerKey, read_answer},
    rejection::{Rejection, Rejections},
    root::{Addressee, RootSeal, SealedBody},
    site::{Responder, SiteSeal},
};

#[cfg(test)]
mod tests;

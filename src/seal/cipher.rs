//! AES-128-GCM, with nonces that are a purpose and a number.

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use super::Rejection;

pub const TAG_BYTES: usize = 16;
pub type CipherKey = [u8; 16];

/// What a ciphertext is. It is part of the nonce, so that one kind can never pass for another.
#[derive(Clone, Copy)]
pub enum Purpose {
    Body = 0,
    Request = 1,
    Notice = 2,
    Answer = 3,
    Report = 4,
    Record = 5,
    Reset = 6,
}

/// The caller must never seal twice with the same key, purpose and number.
pub struct Cipher(LessSafeKey);

fn nonce(purpose: Purpose, number: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[0] = purpose as u8;
    nonce[4..].copy_from_slice(&number.to_be_bytes());
    Nonce::assume_unique_for_key(nonce)
}

impl Cipher {
    pub fn new(key: &CipherKey) -> Self {
        Self(LessSafeKey::new(UnboundKey::new(&AES_128_GCM, key).expect("the key has the cipher's length")))
    }

    /// Appends the ciphertext of `plaintext` and then `trailer`, and the tag.
    pub fn seal(&self, purpose: Purpose, number: u64, aad: &[u8], plaintext: &[u8], trailer: &[u8], out: &mut Vec<u8>) {
        out.reserve_exact(plaintext.len() + trailer.len() + TAG_BYTES);
        let sealed = self.0.seal_out_of_place_append(nonce(purpose, number), Aad::from(aad), plaintext, trailer, out);
        sealed.expect("every message is far below the cipher's limit");
    }

    pub fn open(&self, purpose: Purpose, number: u64, aad: &[u8], sealed: &[u8]) -> Result<Vec<u8>, Rejection> {
        let (ciphertext, tag) = sealed.split_last_chunk::<TAG_BYTES>().ok_or(Rejection::Forged)?;
        let mut plaintext = vec![0; ciphertext.len()];
        let opened =
            self.0.open_separate_gather(nonce(purpose, number), Aad::from(aad), ciphertext, tag, &mut plaintext);
        opened.map(|()| plaintext).map_err(|_| Rejection::Forged)
    }
}

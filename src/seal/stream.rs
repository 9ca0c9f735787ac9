//! A sealed stream: numbered records in each direction, the last of which is empty and marks the clean end.
//!
//! A record is the length of its plaintext in two big-endian bytes, the ciphertext, and the tag.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::{Buf, Bytes};

use super::{
    Rejection, Rejections,
    cipher::{Cipher, Purpose, TAG_BYTES},
    session::{SessionKeys, StreamSecret},
};
use crate::{
    limits::MAX_PIECE_BYTES,
    message::{ClusterName, Code, Reason, codec, payload::NoAnswer},
    pipe::RecordCodec,
};

const LENGTH_BYTES: usize = 2;
const OVERHEAD_BYTES: usize = LENGTH_BYTES + TAG_BYTES;
/// So that a record fits one piece, and can be opened where it arrives without being copied together first.
const MAX_PLAINTEXT_BYTES: usize = MAX_PIECE_BYTES - OVERHEAD_BYTES;
/// RFC 8446, section 5.5, puts the limit of one AES-GCM key at 2^24.5 records of this size.
const RECORDS_PER_KEY: u64 = 1 << 24;
/// In base64, a sealed reason must still fit the text of a reason.
const MAX_RESET_TEXT_BYTES: usize = 700;

struct RecordKeys {
    secret: StreamSecret,
    cipher: Cipher,
    records: u64,
}

impl RecordKeys {
    fn new(secret: StreamSecret) -> Self {
        Self { cipher: secret.cipher(0), secret, records: 0 }
    }

    /// The cipher and the number of the next record.
    fn next(&mut self) -> (&Cipher, u64) {
        let number = self.records;
        self.records += 1;
        if number > 0 && number.is_multiple_of(RECORDS_PER_KEY) {
            self.cipher = self.secret.cipher(number / RECORDS_PER_KEY);
        }
        (&self.cipher, number)
    }
}

/// One end of the streams between the root and one site.
#[derive(Clone)]
pub struct Endpoint {
    pub keys: SessionKeys,
    pub is_root: bool,
    pub site: ClusterName,
    /// The cluster at the other end of the link that the stream takes.
    pub link: ClusterName,
    pub rejections: Rejections,
}

impl Endpoint {
    /// For the stream of the message with this purpose and number.
    pub fn codec(self, message: Purpose, number: u64) -> Box<dyn RecordCodec> {
        let Self { keys, is_root, site, link, rejections } = self;
        let [sending, receiving] = [is_root, !is_root].map(|it| RecordKeys::new(keys.stream(message, number, it)));
        Box::new(RecordCipher { sending, receiving, partial: Vec::new(), site, link, rejections, is_rejected: false })
    }
}

struct RecordCipher {
    sending: RecordKeys,
    receiving: RecordKeys,
    /// The start of a record whose rest has yet to come.
    partial: Vec<u8>,
    site: ClusterName,
    link: ClusterName,
    rejections: Rejections,
    is_rejected: bool,
}

/// The log waits until here, because all else is called under the pipe's lock.
impl Drop for RecordCipher {
    fn drop(&mut self) {
        if self.is_rejected {
            self.rejections.log(Rejection::Forged, "a stream", &self.site, &self.link);
        }
    }
}

/// The length of the whole record that `bytes` starts with, or of its length field if that is not all there.
fn record_bytes(bytes: &[u8]) -> usize {
    bytes.first_chunk().map_or(LENGTH_BYTES, |length| usize::from(u16::from_be_bytes(*length)) + OVERHEAD_BYTES)
}

impl RecordCipher {
    fn open(&mut self, record: &[u8]) -> Result<Option<Bytes>, Reason> {
        let (cipher, number) = self.receiving.next();
        let plaintext = cipher.open(Purpose::Record, number, &[], &record[LENGTH_BYTES..]);
        plaintext.map(|plaintext| Some(plaintext.into())).map_err(|_| self.reject())
    }
}

impl RecordCodec for RecordCipher {
    fn capacity(&self, wire_bytes: usize) -> usize {
        wire_bytes.saturating_sub(OVERHEAD_BYTES).min(MAX_PLAINTEXT_BYTES)
    }

    fn encode(&mut self, [first, second]: [&[u8]; 2]) -> Bytes {
        let length = first.len() + second.len();
        let mut record = Vec::with_capacity(length + OVERHEAD_BYTES);
        record.extend_from_slice(&(length as u16).to_be_bytes());
        let (cipher, number) = self.sending.next();
        cipher.seal(Purpose::Record, number, &[], first, second, &mut record);
        record.into()
    }

    fn decode(&mut self, wire: &mut Bytes) -> Result<Option<Bytes>, Reason> {
        while !wire.is_empty() {
            let is_fresh = self.partial.is_empty();
            let length = record_bytes(if is_fresh { wire } else { &self.partial });
            if length > MAX_PIECE_BYTES {
                return Err(self.reject());
            } else if is_fresh && wire.len() >= length {
                return self.open(&wire.split_to(length));
            }
            let taken = wire.len().min(length - self.partial.len());
            self.partial.extend_from_slice(&wire[..taken]);
            wire.advance(taken);
            if self.partial.len() == record_bytes(&self.partial) {
                let record = std::mem::take(&mut self.partial);
                return self.open(&record);
            }
        }
        Ok(None)
    }

    fn buffered(&self) -> usize {
        self.partial.len()
    }

    fn reject(&mut self) -> Reason {
        self.is_rejected = true;
        self.rejections.count_and_explain(Rejection::Forged, "a stream", &self.site)
    }

    /// A reset overtakes the records, so its reason is sealed apart from them. An end leaves only once, so the nonce
    /// never meets two reasons.
    fn encode_reset(&self, reason: &Reason) -> Reason {
        let text = reason.to_string();
        let plaintext =
            codec::encode(&Reason::new(reason.code, &text[..text.floor_char_boundary(MAX_RESET_TEXT_BYTES)]));
        let mut sealed = Vec::new();
        self.sending.secret.cipher(0).seal(Purpose::Reset, 0, &[], &plaintext, &[], &mut sealed);
        Reason::new(Code::SEALED_RESET, STANDARD.encode(sealed))
    }

    fn decode_reset(&mut self, reason: Reason) -> Reason {
        match reason.code {
            Code::SEALED_RESET => {
                let open = |sealed: Vec<u8>| self.receiving.secret.cipher(0).open(Purpose::Reset, 0, &[], &sealed).ok();
                let plaintext = STANDARD.decode(reason.to_string()).ok().and_then(open);
                plaintext.and_then(|plaintext| codec::decode(&plaintext).ok()).unwrap_or_else(|| self.reject())
            }
            // A relay may say that the way is broken, but not that the other end chose to close, or refused.
            code if code == Code::CANCELLED || NoAnswer::unknown(code, "").status() != 503 => {
                Reason::new(Code::CONNECTION_LOST, reason.to_string())
            }
            _ => reason,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seal::session::KeyPair;

    #[test]
    fn a_long_stream_changes_its_key() {
        let (pair, name) = (KeyPair::generate(), ClusterName::root());
        let keys = SessionKeys::derive(&pair, pair.public, pair.public, &name);
        let secret = || keys.stream(Purpose::Notice, 0, true);
        let mut direction = RecordKeys { records: RECORDS_PER_KEY - 1, ..RecordKeys::new(secret()) };
        for generation in [0, 1, 1] {
            let ((cipher, number), mut sealed) = (direction.next(), Vec::new());
            cipher.seal(Purpose::Record, number, &[], b"text", &[], &mut sealed);
            let opens = |with| secret().cipher(with).open(Purpose::Record, number, &[], &sealed).is_ok();
            assert_eq!((opens(generation), opens(1 - generation)), (true, false));
        }
    }
}

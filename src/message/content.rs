//! How content is named, on the wire and on disk. The module `content` stores and carries it.

use std::fmt;

use aws_lc_rs::{
    digest::{SHA256, digest},
    hmac,
};
use serde::{Deserialize, Serialize};

use crate::text;

/// A SHA-256.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex_in_json")] pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::from(digest(&SHA256, bytes))
    }

    /// From 64 lower-case hexadecimal digits.
    pub fn from_hex(hex: &str) -> Option<Self> {
        hex_in_json::parse(hex).map(Self)
    }
}

impl From<aws_lc_rs::digest::Digest> for Digest {
    fn from(sha256: aws_lc_rs::digest::Digest) -> Self {
        Self(std::array::from_fn(|at| sha256.as_ref()[at]))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::hex(&self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What the keys of content come from. Whoever has the same secret and the same bytes makes the same pieces.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Secret(#[serde(with = "hex_in_json")] pub [u8; 32]);

impl Secret {
    /// HMAC-SHA256 of `context`.
    pub fn derive(&self, context: impl AsRef<[u8]>) -> Self {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.0), context.as_ref());
        Self(std::array::from_fn(|at| tag.as_ref()[at]))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// One encrypted piece, and its key.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PieceRef {
    pub digest: Digest,
    #[serde(with = "hex_in_json")]
    pub key: [u8; 16],
}

impl fmt::Debug for PieceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.digest.fmt(f)
    }
}

/// All that it takes to fetch, verify and decrypt some content, so it travels only sealed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContentRef {
    pub size: u64,
    /// The content itself if that is one piece, and else the top of its index.
    pub top: PieceRef,
}

/// Bytes as they are on the wire, and as hexadecimal text in a stored document.
mod hex_in_json {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    pub fn parse<const N: usize>(hex: &str) -> Option<[u8; N]> {
        data_encoding::HEXLOWER.decode(hex.as_bytes()).ok()?.try_into().ok()
    }

    pub fn serialize<S: Serializer, T: Serialize + AsRef<[u8]>>(bytes: &T, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.serialize_str(&crate::text::hex(bytes.as_ref())) } else { bytes.serialize(to) }
    }

    pub fn deserialize<'de, D: Deserializer<'de>, const N: usize>(from: D) -> Result<[u8; N], D::Error>
    where
        [u8; N]: Deserialize<'de>,
    {
        if !from.is_human_readable() {
            return Deserialize::deserialize(from);
        }
        parse(&String::deserialize(from)?).ok_or_else(|| D::Error::custom("a digest or a key is not hexadecimal"))
    }
}

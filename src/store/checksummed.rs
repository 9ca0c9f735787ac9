//! The frame of everything stored in binary: a line that says what it is, its version, the content, and a SHA-256.

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use super::StoreError;
use crate::message::codec;

pub struct Format {
    pub kind: &'static str,
    pub version: u32,
}

impl Format {
    /// The first line, to which the content is appended before [`add_checksum`].
    pub fn start(&self) -> Vec<u8> {
        format!("clustercontroller {} {}\n", self.kind, self.version).into_bytes()
    }

    /// The content, if it is whole and of a known version.
    pub fn open(&self, bytes: Bytes, place: &str) -> Result<Bytes, StoreError> {
        if bytes.is_empty() {
            return Err(StoreError::damaged(place, "it is empty"));
        }
        let line = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
        let found = line.strip_prefix(format!("clustercontroller {} ", self.kind).as_bytes());
        let Some(found) = found.and_then(|version| str::from_utf8(version).ok()?.parse().ok()) else {
            return Err(StoreError::damaged(place, format!("it does not begin as a clustercontroller {}", self.kind)));
        };
        if found > self.version {
            return Err(StoreError::Newer { place: place.to_owned(), found, known: self.version });
        }
        let end = bytes.len().saturating_sub(SHA256_OUTPUT_LEN);
        if end <= line.len() || digest(&SHA256, &bytes[..end]).as_ref() != &bytes[end..] {
            return Err(StoreError::damaged(place, "its checksum is wrong, so it was cut short or changed"));
        }
        Ok(bytes.slice(line.len() + 1..end))
    }
}

pub fn add_checksum(mut started: Vec<u8>) -> Vec<u8> {
    let sum = digest(&SHA256, &started);
    started.extend_from_slice(sum.as_ref());
    started
}

/// Appends values one after another. The codec limits one value's size, and this way not the whole's.
pub fn append_each(values: impl IntoIterator<Item: Serialize>, out: &mut Vec<u8>) {
    values.into_iter().for_each(|value| codec::append(&value, out));
}

pub fn decode_each<T: DeserializeOwned>(mut bytes: &[u8], place: &str) -> Result<Vec<T>, StoreError> {
    let mut values = Vec::new();
    while !bytes.is_empty() {
        let (value, used) =
            codec::decode_prefix(bytes).map_err(|_| StoreError::damaged(place, "a record in it cannot be read"))?;
        values.push(value);
        bytes = &bytes[used..];
    }
    Ok(values)
}

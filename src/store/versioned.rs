//! The envelope of every document and record: `{"version": N, "data": ...}`.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::error::Category;

use super::StoreError;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    data: T,
}

pub fn encode(version: u32, data: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Envelope { version, data }).expect("stored types have text as their map keys")
}

/// The version is judged before the data, whose shape a later release may have changed.
pub fn decode<T: DeserializeOwned>(known: u32, bytes: &[u8], place: impl Fn() -> String) -> Result<T, StoreError> {
    #[derive(Deserialize)]
    struct Version {
        version: u32,
    }
    // The parser's own words would quote the content, which may be a key.
    let damaged = |error: serde_json::Error| {
        let fault = match error.classify() {
            Category::Eof if bytes.trim_ascii().is_empty() => "it is empty",
            Category::Eof => "it is cut short",
            Category::Syntax | Category::Io => "it is not JSON",
            Category::Data => "a field is missing or wrong",
        };
        StoreError::damaged(place(), fault)
    };
    let Version { version: found } = serde_json::from_slice(bytes).map_err(damaged)?;
    if found > known {
        return Err(StoreError::Newer { place: place(), found, known });
    }
    serde_json::from_slice(bytes).map(|envelope: Envelope<T>| envelope.data).map_err(damaged)
}

//! The values of `Authorization` headers. Each is a secret.

use base64::{Engine, prelude::BASE64_STANDARD};

/// `login` is a user and a password, with a colon between.
pub fn basic(login: impl AsRef<[u8]>) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

/// RFC 6749, section 2.3.1: an OAuth client's id and secret are each encoded as in a form first.
pub fn oauth_client(id: &str, secret: &str) -> String {
    basic([id, secret].map(|part| String::from_iter(form_urlencoded::byte_serialize(part.as_bytes()))).join(":"))
}

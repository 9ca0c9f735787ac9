//! Signatures of builds, in the format of minisign.

use std::str::FromStr;

use minisign_verify::{Error, PublicKey};

/// A `.minisig` file has four lines, two of which are comments.
const MAX_BYTES: usize = 4096;

const SECRET_KEY_CHARS: usize = 212;

/// The lines of a key's or a signature's file, however an editor or a mail program has saved them.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim().is_empty())
}

#[derive(Clone, Debug)]
pub struct SigningKey {
    key: PublicKey,
    /// The key alone, in base64.
    pub text: String,
}

impl FromStr for SigningKey {
    type Err = &'static str;

    /// Takes the key alone, or the whole of its file.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = lines(text).last().unwrap_or_default().trim().to_owned();
        if text.starts_with("RW") && text.len() == SECRET_KEY_CHARS {
            return Err("is a secret key; keep that off the sites, and give its minisign public key");
        }
        let key = PublicKey::from_base64(&text).ok();
        key.map(|key| Self { key, text })
            .ok_or("is not a minisign public key; give minisign.pub, or its second line, which starts with RW")
    }
}

pub struct Signature(minisign_verify::Signature);

impl FromStr for Signature {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let decode = || minisign_verify::Signature::decode(&Vec::from_iter(lines(text)).join("\n")).ok();
        (text.len() <= MAX_BYTES)
            .then(decode)
            .flatten()
            .map(Self)
            .ok_or("is not a minisign signature; sign the file again")
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unsigned {
    #[error("the release has no signature, and this site has --upgrade-key; add the release again, with FILE.minisig")]
    Missing,
    #[error("the release's signature is by another key than this site's --upgrade-key; sign it, and add it again")]
    OtherKey,
    #[error("the release's signature does not match its file; sign it again, and add it again")]
    Mismatch,
}

/// With no keys, anything passes.
pub fn verify(bytes: &[u8], signature: Option<&str>, keys: &[SigningKey]) -> Result<(), Unsigned> {
    if keys.is_empty() {
        return Ok(());
    }
    let Signature(signature) = signature.ok_or(Unsigned::Missing)?.parse().map_err(|_| Unsigned::Mismatch)?;
    let outcomes = keys.iter().map(|it| it.key.verify(bytes, &signature, true));
    let mut by_known_key = outcomes.filter(|outcome| !matches!(outcome, Err(Error::UnexpectedKeyId)));
    by_known_key.next().ok_or(Unsigned::OtherKey)?.map_err(|_| Unsigned::Mismatch)
}

//! Join tokens: `cc1.ID.REST`, where REST is base64url of the secret, the CA's pin, any name, and a checksum.

use std::str::FromStr;

use aws_lc_rs::digest;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use super::{Authority, random};
use crate::message::{ClusterName, KeyId};

const PREFIX: &str = "cc1.";
const CHECKSUM_BYTES: usize = 4;

pub type TokenSecret = [u8; 16];

/// None of these repeats the token, which may be one typing slip from a good one.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TokenError {
    #[error(
        "this is not a join token, which starts with \"{PREFIX}\"; make one on the root with \
         `clustercontroller token create`"
    )]
    Foreign,
    #[error("the join token is cut short or mistyped; copy it again, whole")]
    Damaged,
}

#[derive(Clone, PartialEq)]
pub struct Token {
    /// Twelve hexadecimal digits, and no secret.
    pub id: String,
    pub secret: TokenSecret,
    /// The CA that was current when the token was made.
    pub pin: KeyId,
    /// The only name that the token may enrol. The root enforces this; here it spares the site a flag.
    pub name: Option<ClusterName>,
}

fn checksum(id: &str, content: &[u8]) -> Vec<u8> {
    digest::digest(&digest::SHA256, &[id.as_bytes(), content].concat()).as_ref()[..CHECKSUM_BYTES].to_vec()
}

impl Token {
    pub fn generate(authority: &Authority, name: Option<ClusterName>) -> Self {
        Self { id: crate::text::hex(&random::<6>()), secret: random(), pin: authority.key().public().id(), name }
    }

    /// The text to hand to a site. Not `Display`, so that it cannot slip into a log.
    pub fn reveal(&self) -> String {
        let name = self.name.as_ref().map_or("", ClusterName::as_str);
        let mut content = [&self.secret, &self.pin.0, name.as_bytes()].concat();
        content.extend(checksum(&self.id, &content));
        format!("{PREFIX}{}.{}", self.id, URL_SAFE_NO_PAD.encode(content))
    }

    fn read(text: &str) -> Option<Self> {
        let (id, rest) = text.split_once('.')?;
        let rest = URL_SAFE_NO_PAD.decode(rest).ok()?;
        let (content, sum) = rest.split_last_chunk::<CHECKSUM_BYTES>()?;
        if checksum(id, content) != sum {
            return None;
        }
        let (secret, content) = content.split_first_chunk()?;
        let (pin, name) = content.split_first_chunk()?;
        let name = if name.is_empty() { None } else { Some(str::from_utf8(name).ok()?.parse().ok()?) };
        Some(Self { id: id.to_owned(), secret: *secret, pin: KeyId(*pin), name })
    }
}

impl FromStr for Token {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, TokenError> {
        Self::read(text.trim().strip_prefix(PREFIX).ok_or(TokenError::Foreign)?).ok_or(TokenError::Damaged)
    }
}

impl std::fmt::Debug for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "token {}", self.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_pasting_and_every_slip_is_caught() {
        for name in [None, Some("shop-1".parse().unwrap())] {
            let token = Token::generate(&Authority::generate(), name);
            let text = token.reveal();
            assert_eq!(format!(" {text}\r\n").parse(), Ok(token));
            for at in PREFIX.len()..text.len() {
                let mut slipped = text.clone();
                slipped.replace_range(at..=at, if text.as_bytes()[at] == b'a' { "b" } else { "a" });
                assert_eq!(slipped.parse::<Token>(), Err(TokenError::Damaged));
                assert_eq!(text[..at].parse::<Token>(), Err(TokenError::Damaged));
            }
        }
        assert_eq!("abcdef.0123456789abcdef".parse::<Token>(), Err(TokenError::Foreign));
    }
}

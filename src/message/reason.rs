//! Why something was refused or ended: a code for programs, and a sentence for people.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};

use crate::text;

/// An open set, so that a peer may send a code from a later release.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Code(u16);

macro_rules! codes {
    ($($(#[$doc:meta])* $constant:ident = $number:literal $label:literal,)*) => {
        impl Code {
            $($(#[$doc])* pub const $constant: Self = Self($number);)*

            /// The word for this code in logs and metrics, from a closed set.
            pub fn label(self) -> &'static str {
                match self.0 {
                    $($number => $label,)*
                    _ => "other",
                }
            }
        }
    };
}

codes! {
    SHUTDOWN = 1 "shutdown",
    HEARTBEAT_TIMEOUT = 2 "heartbeat_timeout",
    CONNECTION_LOST = 3 "connection_lost",
    PROTOCOL = 4 "protocol",
    VERSION = 5 "version",
    /// The same cluster opened a newer link, or moved to another parent.
    MOVED = 6 "moved",
    LOOP = 7 "loop",
    TOO_DEEP = 8 "too_deep",
    /// Another process runs with the same identity.
    CONFLICT = 9 "conflict",
    /// A relay above the cluster is offline.
    CUT_OFF = 10 "cut_off",
    OVERLOADED = 11 "overloaded",
    NO_PATH = 12 "no_path",
    NOT_LEADER = 13 "not_leader",
    OFFLINE = 14 "offline",
    TIMEOUT = 15 "timeout",
    CANCELLED = 16 "cancelled",
    TOO_LARGE = 17 "too_large",
    /// The destination at the site could not be reached, or broke off.
    DESTINATION = 18 "destination",
    STORAGE = 19 "storage",
    /// The site has had no recent word from the root, so it cannot tell whether its parent is still trusted.
    STALE = 20 "stale",
    FORBIDDEN = 21 "forbidden",
    /// A message or a stream between the root and a site failed its check.
    SEAL = 22 "seal",
    /// Ends a sealed stream. Its text is the true reason, encrypted.
    SEALED_RESET = 23 "sealed_reset",
    /// A piece of content, or a part of an image, is not where it was asked for.
    NOT_FOUND = 24 "not_found",
    /// A registry does not take the root's credentials.
    UNAUTHORIZED = 25 "unauthorized",
    /// Bytes do not have the digest that they were asked for by.
    CORRUPT = 26 "corrupt",
    /// OTE-Stack's plain protocol cannot carry the request, or not to that cluster alone.
    UNSUPPORTED = 28 "unsupported",

    STRANGER = 32 "stranger",
    OTHER_FLEET = 33 "other_fleet",
    TOKEN_UNKNOWN = 34 "token_unknown",
    TOKEN_EXPIRED = 35 "token_expired",
    TOKEN_SPENT = 36 "token_spent",
    TOKEN_NAME = 37 "token_name",
    NAME_TAKEN = 38 "name_taken",
    /// The certificate has expired or its CA is retired, so it is good only for renewal.
    RENEWAL_DUE = 39 "renewal_due",
    REMOVED = 40 "removed",
    /// The cluster at this address is a member, but not one that this child may attach to.
    WRONG_PARENT = 41 "wrong_parent",
    /// The two replies to a dry run of an enrolment, which never gives a certificate.
    WOULD_ENROL = 42 "would_enrol",
    WOULD_REFUSE = 43 "would_refuse",

    DNS = 64 "dns",
    TCP = 65 "tcp",
    PROXY = 66 "proxy",
    TLS = 67 "tls",
    UPGRADE = 68 "upgrade",
    HELLO = 69 "hello",
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.label())
    }
}

/// The text is always one printable line of bounded length, whoever wrote it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{text}")]
pub struct Reason {
    pub code: Code,
    #[serde(deserialize_with = "printable")]
    text: String,
}

impl Reason {
    pub fn new(code: Code, text: impl AsRef<str>) -> Self {
        Self { code, text: text::line(text.as_ref()) }
    }
}

impl From<crate::message::codec::Malformed> for Reason {
    fn from(error: crate::message::codec::Malformed) -> Self {
        Self::new(Code::PROTOCOL, format!("the peer sent {error}"))
    }
}

pub(super) fn printable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    String::deserialize(deserializer).map(|text| text::line(&text))
}

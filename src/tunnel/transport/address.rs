//! The ways to name a parent.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::net::{Address, DEFAULT_TUNNEL_PORT};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ParentAddressError(String);

/// The URL is not repeated, since it may hold a password.
fn refuse_url(fault: &str) -> ParentAddressError {
    ParentAddressError(format!(
        "the parent's URL {fault}; write HOST:PORT, or wss://HOST[:PORT][/PATH] or ws://... for an ingress that ends TLS"
    ))
}

/// Its text form is stored by sites, so equal addresses print alike and what is printed parses back.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum ParentAddress {
    /// The parent's own tunnel port, or anything that forwards TCP to it.
    Direct(Address),
    /// An HTTP server that forwards websockets to the parent's tunnel port.
    Ingress { address: Address, tls: bool, path: String },
}

impl ParentAddress {
    /// Where TCP goes, a proxy aside.
    pub fn address(&self) -> &Address {
        match self {
            Self::Direct(address) | Self::Ingress { address, .. } => address,
        }
    }

    pub fn host(&self) -> &str {
        self.address().host()
    }
}

fn default_port(tls: bool) -> u16 {
    if tls { 443 } else { 80 }
}

impl FromStr for ParentAddress {
    type Err = ParentAddressError;

    fn from_str(text: &str) -> Result<Self, ParentAddressError> {
        let parse = |text, port| Address::with_default_port(text, port).map_err(|e| ParentAddressError(e.to_string()));
        let Some((scheme, rest)) = text.trim().split_once("://") else {
            return parse(text, DEFAULT_TUNNEL_PORT).map(Self::Direct);
        };
        let tls = match scheme.to_ascii_lowercase().as_str() {
            "wss" => true,
            "ws" => false,
            _ => return Err(refuse_url("has a scheme other than ws or wss")),
        };
        if rest.contains(['@', '?', '#']) {
            return Err(refuse_url("takes no user, password, query or fragment"));
        }
        let (authority, path) = rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash));
        if path.len() > 1024 || !path.is_ascii() || path.parse::<http::uri::PathAndQuery>().is_err() {
            return Err(refuse_url("has a path that is over 1 KiB or needs percent-encoding"));
        }
        Ok(Self::Ingress { address: parse(authority, default_port(tls))?, tls, path: path.to_owned() })
    }
}

impl fmt::Display for ParentAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct(address) => address.fmt(f),
            Self::Ingress { address, tls, path } => {
                // This also becomes the `Host` header, which some ingresses match only without the default port.
                let address = address.to_string();
                let authority = address.strip_suffix(&format!(":{}", default_port(*tls))).unwrap_or(&address);
                write!(f, "{}://{authority}{path}", if *tls { "wss" } else { "ws" })
            }
        }
    }
}

impl From<Address> for ParentAddress {
    fn from(address: Address) -> Self {
        Self::Direct(address)
    }
}

impl TryFrom<String> for ParentAddress {
    type Error = ParentAddressError;

    fn try_from(text: String) -> Result<Self, ParentAddressError> {
        text.parse()
    }
}

impl From<ParentAddress> for String {
    fn from(address: ParentAddress) -> Self {
        address.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_printed_parses_back() {
        for (given, printed, port) in [
            ("hub", "hub:8287", 8287),
            (" WSS://hub.example ", "wss://hub.example/", 443),
            ("wss://hub:443/fleet/", "wss://hub/fleet/", 443),
            ("ws://hub", "ws://hub/", 80),
            ("ws://[::1]:8080/a%20b", "ws://[::1]:8080/a%20b", 8080),
            ("ws://[::80]", "ws://[::80]/", 80),
        ] {
            let address: ParentAddress = given.parse().unwrap();
            assert_eq!((address.to_string().as_str(), address.address().port()), (printed, port));
            assert_eq!(printed.parse(), Ok(address));
        }
    }

    #[test]
    fn each_fault_is_named_and_no_password_is_repeated() {
        for (given, fault) in [
            ("https://hub", "scheme"),
            ("wss://me:hunter2@hub", "password"),
            ("wss://hub/?key=hunter2", "query"),
            ("wss://hub/a b", "percent-encoding"),
            ("wss://hub/a\r\nX: y", "percent-encoding"),
            ("wss://", "empty"),
            ("ws://hub:0", "port 0"),
        ] {
            let error = given.parse::<ParentAddress>().unwrap_err().to_string();
            assert!(error.contains(fault) && !error.contains("hunter2"), "{given:?}: {error}");
        }
    }
}

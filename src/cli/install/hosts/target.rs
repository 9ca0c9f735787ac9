//! Where ssh is to connect, in characters that neither ssh nor a `ProxyCommand`'s shell gives a meaning.

use std::{fmt, net::Ipv6Addr, str::FromStr};

use crate::{limits::MAX_NAME_BYTES, message::ClusterName, text};

/// `[USER@]HOST[:PORT]`, where the host may be an alias from the user's ssh config.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
}

fn is_word(word: &str) -> bool {
    word.len() <= MAX_NAME_BYTES
        && word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
}

impl FromStr for Target {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let bare = given.strip_prefix("ssh://").unwrap_or(given);
        let (user, place) = bare.rsplit_once('@').map_or((None, bare), |(user, place)| (Some(user), place));
        // What comes before an `@` may be a password.
        let shown = text::line(&if user.is_some() { format!("...@{place}") } else { given.to_owned() });
        let wrong =
            || format!("\"{shown}\" is not a host; write [USER@]HOST[:PORT] in letters, digits, '-', '_' and '.'");
        let is_v6 = |host: &str| host.parse::<Ipv6Addr>().is_ok();
        let (host, port) = match place.rsplit_once(':') {
            Some((host, port)) if !is_v6(place) && !place.ends_with(']') => (host, Some(port)),
            _ => (place, None),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let port = port.map(|port| port.parse().ok().filter(|port| *port > 0).ok_or_else(wrong)).transpose()?;
        // A spreadsheet turns 192.168.100.101 into such a number, which ssh would dial as some other address.
        let is_number = host.bytes().all(|b| b.is_ascii_digit() || b == b'.') && host.matches('.').count() != 3;
        if is_number || !(is_word(host) || is_v6(host)) || !user.is_none_or(|user| user.split('@').all(is_word)) {
            return Err(wrong());
        }
        Ok(Self { user: user.map(str::to_owned), host: host.to_owned(), port })
    }
}

impl Target {
    /// The cluster's name where the file gives none.
    pub fn default_name(&self) -> Option<ClusterName> {
        let port = self.port.filter(|port| *port != 22).map(|port| format!("-{port}")).unwrap_or_default();
        format!("{}{port}", self.host.replace(':', "-").trim_matches(['-', '.', '_'])).parse().ok()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.user.iter().try_for_each(|user| write!(f, "{user}@"))?;
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

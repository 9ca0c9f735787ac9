//! Which forward proxy, if any, `HTTPS_PROXY` and `NO_PROXY` choose for a destination.
//!
//! The tunnel and the Kubernetes client share these rules. The password never reaches `Display`, `Debug` or an error.

use std::{fmt, net::IpAddr};

use percent_encoding::percent_decode_str;

use crate::net::{Address, authorization};

#[derive(Debug, thiserror::Error)]
#[error("{variable} cannot be used: {fault}; write http://HOST:PORT, with any USER:PASSWORD@ before the host")]
pub struct ProxyError {
    variable: &'static str,
    fault: &'static str,
}

#[derive(Clone)]
pub struct Proxy {
    address: Address,
    tls: bool,
    /// The user and the password, decoded.
    credentials: Option<(Vec<u8>, Vec<u8>)>,
}

impl Proxy {
    /// The error never repeats the URL.
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        let (tls, rest) = match url.split_once("://") {
            None => (false, url),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some(_) => return Err("only http:// and https:// proxies are supported"),
        };
        // The last `@`, so that a password works even if nobody percent-encoded it.
        let (user, host) = rest.rsplit_once('@').map_or((None, rest), |(user, host)| (Some(user), host));
        let decode = |part| percent_decode_str(part).collect();
        let credentials = user.map(|user| user.split_once(':').unwrap_or((user, "")));
        let address = Address::with_default_port(host.trim_end_matches('/'), if tls { 443 } else { 80 })
            .map_err(|_| "its host or port is malformed")?;
        Ok(Self { address, tls, credentials: credentials.map(|(user, password)| (decode(user), decode(password))) })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Whether the proxy itself is spoken to over TLS.
    pub fn is_tls(&self) -> bool {
        self.tls
    }

    /// The value of `Proxy-Authorization`. It is a secret.
    pub fn authorization(&self) -> Option<String> {
        let (user, password) = self.credentials.as_ref()?;
        Some(authorization::basic([user.as_slice(), password].join(&b':')))
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.address)
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Debug)]
enum Hosts {
    All,
    Network(IpAddr, u32),
    /// A name and everything below it, in lower case and without outer dots.
    Domain(String),
}

/// One item of `NO_PROXY`.
#[derive(Clone, Debug)]
struct Exemption {
    hosts: Hosts,
    port: Option<u16>,
}

impl Exemption {
    /// Other programs read the same variable, each with its own extensions, so an item that means nothing here is
    /// kept as a name that matches nothing rather than refused.
    fn parse(item: &str) -> Self {
        let (host, port) = match item.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => match port.parse() {
                Ok(port) => (host, Some(port)),
                Err(_) => (item, None),
            },
            _ => (item, None),
        };
        let (ip, prefix) = host.split_once('/').map_or((host, Ok(128)), |(ip, prefix)| (ip, prefix.parse()));
        let hosts = match (ip.trim_matches(['[', ']']).parse(), prefix) {
            _ if host == "*" => Hosts::All,
            (Ok(ip), Ok(prefix)) => Hosts::Network(ip, prefix),
            _ => Hosts::Domain(host.trim_start_matches('*').trim_matches('.').to_ascii_lowercase()),
        };
        Self { hosts, port }
    }

    fn covers(&self, host: &str, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
            && match (&self.hosts, host.parse::<IpAddr>()) {
                (Hosts::All, _) => true,
                (Hosts::Network(IpAddr::V4(network), prefix), Ok(IpAddr::V4(ip))) => {
                    (network.to_bits() ^ ip.to_bits()).leading_zeros() >= (*prefix).min(32)
                }
                (Hosts::Network(IpAddr::V6(network), prefix), Ok(IpAddr::V6(ip))) => {
                    (network.to_bits() ^ ip.to_bits()).leading_zeros() >= (*prefix).min(128)
                }
                (Hosts::Domain(domain), Err(_)) => {
                    host.strip_suffix(domain.as_str()).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
                }
                _ => false,
            }
    }
}

/// The default has no proxy.
#[derive(Clone, Debug, Default)]
pub struct ProxyRules {
    proxy: Option<Proxy>,
    exemptions: Vec<Exemption>,
}

impl ProxyRules {
    pub fn from_env() -> Result<Self, ProxyError> {
        Self::from_variables(|name| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()))
    }

    /// Upper case beats lower case, and an empty variable counts as unset.
    pub fn from_variables(get: impl Fn(&str) -> Option<String>) -> Result<Self, ProxyError> {
        let first = |names: [&'static str; 2]| {
            let set = |name| Some((name, get(name)?.trim().to_owned())).filter(|(_, value)| !value.is_empty());
            names.into_iter().find_map(set)
        };
        let Some((variable, url)) = first(["HTTPS_PROXY", "https_proxy"]) else { return Ok(Self::default()) };
        let proxy = Proxy::parse(&url).map_err(|fault| ProxyError { variable, fault })?;
        let list = first(["NO_PROXY", "no_proxy"]).map(|(_, list)| list).unwrap_or_default();
        let items = list.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty());
        Ok(Self { proxy: Some(proxy), exemptions: items.map(Exemption::parse).collect() })
    }

    /// `host` is a name or an IP address, with or without brackets. A name is never resolved to match a network, since
    /// behind a proxy it often cannot be.
    pub fn proxy_for(&self, host: &str, port: u16) -> Option<&Proxy> {
        let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        self.proxy.as_ref().filter(|_| !self.exemptions.iter().any(|exemption| exemption.covers(&host, port)))
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    fn rules(variables: &[(&str, &str)]) -> Result<ProxyRules, ProxyError> {
        ProxyRules::from_variables(|name| variables.iter().find(|(key, _)| *key == name).map(|(_, v)| v.to_string()))
    }

    #[test]
    fn no_proxy_exempts_what_it_names_and_nothing_else() {
        for (list, host, direct) in [
            ("hub.example", "hub.example", true),
            ("hub.example", "HUB.Example.", true),
            ("hub.example", "a.hub.example", true),
            ("hub.example", "github.example", false),
            (".example", "hub.example", true),
            ("*.example", "hub.example", true),
            (".example", "example.org", false),
            ("a, b ,,hub\r", "hub", true),
            ("*", "hub", true),
            ("*", "10.0.0.1", true),
            ("127.0.0.0/8", "127.9.9.9", true),
            ("127.0.0.0/8", "128.0.0.1", false),
            ("127.0.0.0/8", "localhost", false),
            ("0.0.0.0/0", "8.8.8.8", true),
            ("0.0.0.0/0", "::1", false),
            ("10.0.0.1", "10.0.0.1", true),
            ("10.0.0.1", "10.0.0.10", false),
            ("0.1", "10.0.0.1", false),
            ("fd00::/8", "[fd12::1]", true),
            ("::1", "::1", true),
            ("[::1]:8287", "::1", true),
            ("hub:8287", "hub", true),
            ("hub:443", "hub", false),
            ("<local>,.,10.0.0.0/x", "hub", false),
            ("", "127.0.0.1", false),
        ] {
            for (proxy, no_proxy) in [("HTTPS_PROXY", "NO_PROXY"), ("https_proxy", "no_proxy")] {
                let rules = rules(&[(proxy, "proxy:3128"), (no_proxy, list)]).unwrap();
                assert_eq!(rules.proxy_for(host, 8287).is_none(), direct, "{no_proxy}={list:?} for {host}");
            }
        }
    }

    #[test]
    fn a_password_works_encoded_or_not_and_is_never_shown() {
        for url in ["http://me:p%40ss%2Fw:rd@proxy:3128/", " me:p@ss/w:rd@proxy:3128\r\n"] {
            let rules = rules(&[("HTTPS_PROXY", ""), ("https_proxy", url)]).unwrap();
            let proxy = rules.proxy_for("hub", 1).unwrap();
            assert_eq!(proxy.authorization().unwrap(), format!("Basic {}", BASE64_STANDARD.encode("me:p@ss/w:rd")));
            assert_eq!(format!("{proxy} {proxy:?}"), "http://proxy:3128 http://proxy:3128");
        }
    }

    #[test]
    fn a_malformed_proxy_is_refused_without_repeating_it() {
        for url in ["socks5://me:hunter2@proxy:1080", "http://me:hunter2", "http://me:hunter2@", "me:hunter2@a b"] {
            let error = rules(&[("HTTPS_PROXY", url)]).unwrap_err().to_string();
            assert!(error.starts_with("HTTPS_PROXY") && !error.contains("hunter2"), "{error}");
        }
    }
}

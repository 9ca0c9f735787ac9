//! Chooses the proxy, if any, on the way to an API server or a registry.

use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

use crate::{
    net::proxy::{Proxy, ProxyRules},
    shim::connector::Via,
};

/// As in kubectl, loopback and the servers in `NO_PROXY` are exempt from `HTTPS_PROXY`, but not from the kubeconfig's
/// own `proxy-url`.
pub fn choose(proxy_url: Option<&str>, obeys_variables: bool, server: &Uri) -> Result<Option<Via>, String> {
    let wrong = || "its proxy-url is not that of an http, https or socks5 proxy; write http://HOST:PORT".to_owned();
    match proxy_url {
        Some(url) if url.starts_with("socks5") => {
            Matcher::builder().all(url).build().intercept(server).map(|proxy| Some(Via::Socks(proxy))).ok_or_else(wrong)
        }
        Some(url) => Proxy::parse(url).map(|proxy| Some(Via::Http(proxy))).map_err(|_| wrong()),
        None if obeys_variables => from_variables(server),
        None => Ok(None),
    }
}

pub fn from_variables(server: &Uri) -> Result<Option<Via>, String> {
    if server.scheme_str() != Some("https") || is_loopback(server) {
        return Ok(None);
    }
    let rules = ProxyRules::from_env().map_err(|error| error.to_string())?;
    Ok(rules.proxy_for(server.host().unwrap_or_default(), server.port_u16().unwrap_or(443)).cloned().map(Via::Http))
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

//! Chooses the proxy, if any, on the way to the API server.

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

/// The value of a proxy variable, in capitals or else in lower case.
pub fn variable(name: &str) -> Option<String> {
    let set = |name: &str| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    set(name).or_else(|| set(&name.to_lowercase()))
}

/// As in kubectl, `NO_PROXY` exempts a server from `HTTPS_PROXY`, but not from the kubeconfig's own `proxy-url`.
pub fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<Option<Intercept>, String> {
    let (what, url, exempt) = match (proxy_url, variable("HTTPS_PROXY")) {
        (Some(url), _) => ("its proxy-url", url.to_owned(), String::new()),
        (None, Some(url)) if server.scheme_str() == Some("https") => {
            ("HTTPS_PROXY", url, variable("NO_PROXY").unwrap_or_default())
        }
        _ => return Ok(None),
    };
    // Hyper's matcher takes `*` for every name but for no IP address, and knows neither `*.` nor a port.
    let port = format!(":{}", server.port_u16().unwrap_or_default());
    let exempt: Vec<_> = exempt.split(|c: char| c == ',' || c.is_whitespace()).collect();
    if exempt.contains(&"*") {
        return Ok(None);
    }
    let plain = |item: &&str| item.trim_start_matches('*').trim_end_matches(&port).trim_matches(['[', ']']).to_owned();
    let exempt = exempt.iter().map(plain).collect::<Vec<_>>().join(",");
    let matched = |exempt: &str| Matcher::builder().all(url.trim()).no(exempt).build().intercept(server);
    match matched("") {
        Some(proxy) if !proxy.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("socks4")) => {
            Ok(matched(&exempt))
        }
        _ => Err(format!("{what} is not the URL of an http, https or socks5 proxy; write http://HOST:PORT")),
    }
}

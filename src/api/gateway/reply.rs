//! Turns a site's reply into the head of the root's response.
//!
//! Below `/clusters`, every cluster and the operator API share one origin, and a client sends its credentials to all
//! of it. So a reply there may point only into its own cluster, and may set nothing in a browser.

use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode,
    header::{CONNECTION, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE, LOCATION, UPGRADE},
};

use crate::{
    message::stream::{Declined, Opened},
    shim::guard::{self, Audience},
};

const ORIGIN_WIDE: [&str; 7] = [
    "alt-svc",
    "clear-site-data",
    "content-security-policy",
    "refresh",
    "service-worker-allowed",
    "set-cookie",
    "strict-transport-security",
];

pub fn head(opened: Opened, asked_upgrade: bool) -> Result<Response<()>, Declined> {
    let malformed = || Declined::new(502, "the site sent a malformed response");
    let code = StatusCode::from_u16(opened.code).map_err(|_| malformed())?;
    let switches = code == StatusCode::SWITCHING_PROTOCOLS;
    if code.is_informational() && !(switches && asked_upgrade) {
        return Err(malformed());
    }
    let mut sent = HeaderMap::new();
    for (name, value) in opened.headers {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::from_maybe_shared(value).ok());
        header.and_then(|(name, value)| sent.try_append(name, value).ok()).ok_or_else(malformed)?;
    }

    let mut response = Response::new(());
    *response.status_mut() = code;
    let headers = response.headers_mut();
    for (name, value) in guard::end_to_end(&sent).take(256) {
        headers.append(name, value.clone());
    }
    if switches {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, sent.get(UPGRADE).ok_or_else(malformed)?.clone());
    }
    Ok(response)
}

/// Keeps a response to its cluster, whose path at the root is `prefix`. `path` is what was asked for below that.
pub fn confine(mut response: Response<()>, prefix: &str, path: &str) -> Result<Response<()>, Declined> {
    let (is_redirect, headers) = (response.status().is_redirection(), response.headers_mut());
    let is_origin_wide = |name: &str| ORIGIN_WIDE.contains(&name) || name.starts_with("access-control-");
    for name in headers.keys().filter(|name| is_origin_wide(name.as_str())).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    match headers.remove(LOCATION).map(|location| relocate(&location, prefix, path)) {
        Some(Some(location)) => drop(headers.insert(LOCATION, location)),
        Some(None) if is_redirect => {
            let text = "the answer redirects outside the cluster; to follow it, use `kubectl proxy` with a context \
                        from `clustercontroller kubeconfig --no-prefix`";
            return Err(Declined::new(502, text));
        }
        _ => {}
    }
    Ok(response)
}

fn relocate(location: &HeaderValue, prefix: &str, path: &str) -> Option<HeaderValue> {
    let location = str::from_utf8(location.as_bytes()).ok()?;
    let (location, fragment) = location.split_at(location.find('#').unwrap_or(location.len()));
    let (target, query) = location.split_at(location.find('?').unwrap_or(location.len()));
    let target = match target.split('/').next()? {
        _ if target.starts_with('/') => target.to_owned(),
        "" => path.to_owned(),
        scheme if scheme.contains(':') => return None,
        _ => format!("{}/{target}", path.rsplit_once('/')?.0),
    };
    let whole = without_dot_segments(&target)? + query;
    guard::path(Audience::Kubernetes, &whole).ok()?;
    format!("{prefix}{whole}{fragment}").try_into().ok()
}

/// Resolves `.` and `..` in an absolute path. `None` if they climb above its top.
fn without_dot_segments(path: &str) -> Option<String> {
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => _ = kept.pop()?,
            segment => kept.push(segment),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        kept.push("");
    }
    Some(format!("/{}", kept.join("/")))
}

/// Whether the response is a stream of JSON events, one to a line.
pub fn is_json_watch(uri: &str, response: &Response<()>) -> bool {
    let query = uri.split_once('?').unwrap_or_default().1;
    let headers = response.headers();
    response.status() == StatusCode::OK
        && query.split('&').any(|pair| pair.eq_ignore_ascii_case("watch=true") || pair == "watch=1")
        && headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
        && !headers.contains_key(CONTENT_ENCODING)
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    fn reply(code: u16, headers: &[(&str, &str)], asked_upgrade: bool) -> Result<Response<()>, Declined> {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), Bytes::from(value.to_string()))).collect();
        confine(head(Opened { code, headers }, asked_upgrade)?, "/clusters/c1", "/logs/pods")
    }

    #[test]
    fn a_redirect_stays_in_its_cluster() {
        for (location, shown) in [
            ("/logs/pods/", "/clusters/c1/logs/pods/"),
            ("pods/?a=b#c", "/clusters/c1/logs/pods/?a=b#c"),
            ("./a", "/clusters/c1/logs/a"),
            ("../a/./b?c=../d", "/clusters/c1/a/b?c=../d"),
            ("..", "/clusters/c1/"),
            ("?page=2", "/clusters/c1/logs/pods?page=2"),
            ("/v1/users", "/clusters/c1/v1/users"),
        ] {
            assert_eq!(reply(307, &[("location", location)], false).unwrap().headers()[LOCATION], shown);
        }
        for location in [
            "/../c2/api",
            "../../c2/api",
            "/%2e%2e/c2",
            "/.\t./c2",
            "/..\\c2",
            "//root/v1/users",
            "/\\root/v1/users",
            "/a/..//root/v1/users",
            "https://root:8289/clusters/c2/api",
            "https:/clusters/c2",
        ] {
            assert_eq!(reply(307, &[("location", location)], false).unwrap_err().code, 502, "{location}");
            assert!(!reply(201, &[("location", location)], false).unwrap().headers().contains_key(LOCATION));
        }
    }

    #[test]
    fn a_site_sets_nothing_for_the_whole_origin_or_the_connection() {
        let sent = [
            ("set-cookie", "a=b"),
            ("refresh", "0; url=/v1/users"),
            ("access-control-allow-origin", "*"),
            ("content-security-policy", "default-src *"),
            ("transfer-encoding", "chunked"),
            ("warning", "299 - old"),
        ];
        let response = reply(200, &sent, false).unwrap();
        let kept: Vec<_> = response.headers().iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
        assert_eq!(kept, [("warning", &b"299 - old"[..]), ("content-security-policy", b"sandbox")]);
    }

    #[test]
    fn only_a_caller_that_asked_is_upgraded() {
        assert_eq!(reply(101, &[("upgrade", "websocket")], true).unwrap().headers()[CONNECTION], "Upgrade");
        assert!(reply(101, &[("upgrade", "websocket")], false).is_err());
        assert!(reply(100, &[], true).is_err());
        assert!(reply(7, &[], false).is_err());
        assert!(reply(200, &[("a", "b\r\nc: d")], false).is_err());
    }
}

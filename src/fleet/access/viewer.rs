//! What a viewer may not do at a Kubernetes API.
//!
//! The site's RBAC has the last word there. A viewer is held back here as well, so that a site which binds the group too
//! widely still gives a viewer no writes, Secrets or shells.

use percent_encoding::percent_decode_str;

/// Where `kubectl auth whoami` and `auth can-i` post their questions. Nothing is stored.
const SELF_REVIEWS: [&str; 3] = [
    "/apis/authentication.k8s.io/v1/selfsubjectreviews",
    "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
    "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
];

/// What the call would do that a viewer may not.
pub fn forbidden(method: &str, uri: &str, upgrade: bool) -> Option<&'static str> {
    match method {
        _ if upgrade => Some("open exec, attach or port-forward sessions"),
        "GET" | "HEAD" => forbidden_read(uri),
        "POST" if SELF_REVIEWS.iter().any(|it| uri.split('?').next() == Some(it)) => None,
        _ => Some("change anything"),
    }
}

/// Reads the path as the API server does, after decoding it.
fn forbidden_read(uri: &str) -> Option<&'static str> {
    let path = percent_decode_str(uri.split(['?', '#']).next().unwrap_or_default()).decode_utf8_lossy();
    // To the API server a backslash is part of a name, but a proxy in front of it may turn it into a slash.
    forbidden_path(&path).or_else(|| forbidden_path(&path.replace('\\', "/")))
}

fn forbidden_path(path: &str) -> Option<&'static str> {
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    if segments.iter().any(|segment| matches!(*segment, "." | "..")) {
        return Some("use a path with . or .. in it");
    }
    let (is_core, rest) = match &segments[..] {
        ["api", _, rest @ ..] => (true, rest),
        ["apis", _, _, rest @ ..] => (false, rest),
        ["logs" | "debug", ..] => return Some("read the API server's own logs or profiles"),
        _ => return None,
    };
    let rest = rest.strip_prefix(&["watch"]).unwrap_or(rest);
    let resource = match rest {
        ["namespaces", _, resource @ ..] => resource,
        resource => resource,
    };
    match resource {
        ["secrets", ..] if is_core => Some("read Secrets"),
        ["proxy", ..] | [_, _, "exec" | "attach" | "portforward" | "proxy", ..] => {
            Some("open exec, attach, port-forward or proxy sessions")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_viewer_reads_no_secret_however_the_path_is_written() {
        for uri in [
            "/api/v1/secrets",
            "api/v1/secrets/",
            "/api/v1/namespaces/a/secrets?watch=1",
            "/api/v1/namespaces/a/secrets/b",
            "/api/v1/watch/namespaces/a/secrets",
            "/api/v1/watch/secrets",
            "/api/v1/namespaces/a/%73ecrets",
            "/api/v1/namespaces/a%2fsecrets",
            "/api/v1/namespaces/a%5csecrets",
            "/api/v1/namespaces/a%5cb/secrets",
            "//api//v1//secrets",
            "/api/v1/namespaces/a/pods/../secrets",
            "/version/%2e%2e/api/v1/secrets",
            "/api/v1/namespaces/a/pods/b/exec?command=id",
            "/api/v1/namespaces/a/services/b:80/proxy/admin",
            "/api/v1/nodes/a/proxy/pods",
            "/logs/",
        ] {
            assert!(forbidden_read(uri).is_some(), "{uri}");
        }
        for uri in [
            "/version",
            "/api/v1/namespaces/secrets",
            "/api/v1/namespaces/secrets/pods/exec",
            "/api/v1/namespaces/a/configmaps/secrets",
            "/api/v1/namespaces/a/pods/b/log?container=secrets",
            "/apis/apps/v1/namespaces/a/deployments/proxy",
        ] {
            assert_eq!(forbidden_read(uri), None, "{uri}");
        }
    }
}

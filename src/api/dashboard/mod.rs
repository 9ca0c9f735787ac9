//! The dashboard: its files, how a browser signs in, and the routes that only the page calls.
//!
//! A browser's session stands for the certificate that asked for its link, which is judged anew at every call. It opens
//! only the routes that the page needs. Above all it never opens the gateway, whose replies a site writes.

mod feed;
mod files;
mod inventory;
mod paging;
mod sessions;
mod sign_in;
mod tasks;

pub use files::file;
pub use sessions::{Guest, Sessions};
pub use sign_in::{LINKS, Link, check_origin, identify};

use super::endpoint::Endpoint;

/// The actions of the operator API that a browser may call, as far as its user's role goes.
const OPEN_TO_BROWSERS: &[&str] =
    &["fleet.get", "cluster.list", "cluster.get", "task.retry", "task.cancel", "token.create"];

/// The dashboard's part of the operator API.
pub fn endpoints() -> Vec<Endpoint> {
    vec![sign_in::link_endpoint()]
}

/// These change with the page, so they are no part of the operator API or its document.
pub fn page_endpoints() -> Vec<Endpoint> {
    [sign_in::endpoints(), feed::endpoints(), inventory::endpoints(), tasks::endpoints()]
        .into_iter()
        .flatten()
        .collect()
}

fn is_open_to_browsers(endpoint: &Endpoint) -> bool {
    endpoint.path.starts_with("/ui/") || OPEN_TO_BROWSERS.contains(&endpoint.action)
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_is_open_to_browsers_exists() {
        let endpoints = crate::api::endpoints();
        for action in super::OPEN_TO_BROWSERS {
            assert!(endpoints.iter().any(|endpoint| endpoint.action == *action), "{action}");
        }
    }
}

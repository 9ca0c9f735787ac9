//! The operator API and the gateway, over TLS with client certificates.
//!
//! One table of [`endpoint::Endpoint`]s builds both the router and the OpenAPI document, and every call passes the same
//! checks in `router` before its handler sees it.

mod access;
mod backup;
mod clusters;
pub mod dashboard;
mod endpoint;
pub mod gateway;
mod hello;
mod imports;
mod inventory;
mod metrics;
mod openapi;
mod pieces;
mod requests;
mod revocable;
mod router;
mod server;
mod socket;
mod subject;
pub mod tasks;
pub mod types;

pub use metrics::Metrics;
pub use server::{Mode, Server};

fn endpoints() -> Vec<endpoint::Endpoint> {
    let parts = [
        clusters::endpoints(),
        inventory::endpoints(),
        imports::endpoints(),
        requests::endpoints(),
        tasks::endpoints(),
        access::endpoints(),
        backup::endpoints(),
        gateway::endpoints(),
        dashboard::endpoints(),
        openapi::endpoints(),
    ];
    parts.into_iter().flatten().collect()
}

//! All that speaks OTE-Stack's protocol: its formats, "plain" links and custom resources, and their translation to and from ours.
//! `docs/migration.md` says what differs.
//!
//! The rest of the product meets it at three seams: a [`ForeignAcceptor`](crate::cluster::ForeignAcceptor) on the tunnel
//! port, an [`Adapter`](crate::fleet::dispatch::Adapter) at the root, and a [`Remote`](crate::shim::Remote) shim.
//!
//! Nothing on a plain link is authenticated. Whatever is malformed, too large or too frequent ends that link alone.

mod acceptor;
pub mod bodies;
mod budgets;
pub mod gateway;
pub mod link;
mod remote_shim;
mod requester;
pub mod resources;
mod responder;
mod root;
pub mod selector;
mod site;
pub mod subtree;
#[cfg(test)]
mod tests;
pub mod translate;
pub mod wire;

pub use self::{
    acceptor::ChildAcceptor,
    budgets::Budgets,
    link::identify,
    remote_shim::RemoteShim,
    responder::serve_controllers,
    root::{Leadership, Root, serve_managers},
    site::Site,
};

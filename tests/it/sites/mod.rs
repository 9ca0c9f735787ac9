//! What an operator reaches at a site: destinations, the gateway and forwarded ports.

mod destinations;
mod forward;
mod gateway;
mod kubeconfigs;
mod pods;
mod requests;
mod tools;

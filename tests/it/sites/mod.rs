//! What an operator reaches at a site: destinations, the gateway and forwarded ports.

mod comparison;
mod compression;
mod context;
mod destinations;
mod forward;
mod gateway;
mod impersonation;
mod kubeconfigs;
mod kubectl_contexts;
mod pods;
mod requests;
mod tools;
mod x509;

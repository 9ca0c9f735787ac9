//! Stored state: the data folder, a site's documents, and the root's records in redb or in Kubernetes.
//!
//! Whatever is stored carries a version. What is damaged, empty or newer is an error that names it, and is left as it
//! is: only what is absent reads as `None`.

pub mod backup;
pub mod checksummed;
mod data_dir;
mod dry_run;
mod embedded;
mod error;
mod folder;
mod kubernetes;
pub mod objects;
mod pod;
mod records;
mod site;
#[cfg(test)]
mod tests;
mod versioned;

pub use data_dir::{DataDir, write_private, write_program};
pub use embedded::EmbeddedStore;
pub use error::StoreError;
pub use folder::Folder;
pub use kubernetes::KubernetesStore;
pub use records::{Batch, Record, Store};
pub use site::{Document, SiteStore};

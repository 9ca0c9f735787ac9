//! Roots and their state: election, both stores, backups, custom resources, and disks that fail.

mod backups;
mod client_go;
mod disks;
mod election;
pub mod golden;
pub mod home;
mod kubernetes_store;
mod resources;

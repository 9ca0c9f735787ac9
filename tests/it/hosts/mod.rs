//! Actions, installs over SSH, and imported clusters.

mod actions;
mod farm;
mod import;
mod install;
mod kubeadm;
mod upgrades;

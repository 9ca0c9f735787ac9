//! Keeps a cluster's apps as the root has ordered them, also while it is cut off.

mod deployer;
mod kubernetes;

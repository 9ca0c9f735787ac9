//! The tree under broken links, killed processes and hard networks.

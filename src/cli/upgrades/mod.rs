//! `release` and `upgrade`: stores builds of this program at the root, and rolls them out to the sites.

mod builds;
pub mod release;
mod show;
pub mod upgrade;

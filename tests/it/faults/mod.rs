//! What fails in the field: processes, links, names, disks and clocks; and the proxies and ingresses in between.

mod clock;
mod descriptors;
mod dialling;
mod disks;
mod doctor;
pub mod failover;
mod garbage;
mod half_open;
mod idle;
mod ingress;
pub mod machine;
mod proxies;
mod restarts;
mod sealing;

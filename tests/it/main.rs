//! Tests of the real binary, as real processes, against real Kubernetes API servers.

mod apps;
mod chart;
mod commands;
mod content;
mod dashboard;
mod fairness;
mod faults;
mod fleet;
mod hosts;
mod images;
mod inventory;
mod limits;
mod plain;
mod releases;
mod roots;
mod settings;
mod sites;
mod support;
mod team;
mod upgrades;

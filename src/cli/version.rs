//! `version`.

use serde::Serialize;

use super::output::Output;
use crate::message::{VERSION, WIRE_VERSIONS};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    version: &'static str,
    commit: &'static str,
    wire_versions: Vec<u16>,
}

pub fn run(output: &Output) -> anyhow::Result<()> {
    let this = Version { version: VERSION, commit: crate::binary::commit(), wire_versions: WIRE_VERSIONS.collect() };
    let wire: Vec<_> = this.wire_versions.iter().map(u16::to_string).collect();
    output.show(&this, || {
        format!("clustercontroller {}\ncommit: {}\nwire versions: {}", this.version, this.commit, wire.join(", "))
    })
}

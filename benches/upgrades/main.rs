//! What an upgrade costs real sites, their links and the root. Each part prints its rows beside their targets.
//!
//! `SECOND_BUILD` names the binary that the sites are upgraded to. docs/performance.md has the method.

mod bytes;
mod memory;
mod outage;
#[path = "../links/report.rs"]
mod report;
#[path = "../../tests/it/support/mod.rs"]
pub mod support;
mod tree;

use std::path::{Path, PathBuf};

use report::Row;

type Part = (&'static str, fn(&Path) -> Vec<Row>);

const PARTS: [Part; 4] =
    [("link", bytes::one_site), ("fan-out", bytes::fan_out), ("memory", memory::measure), ("outage", outage::measure)];

fn main() {
    // Cargo adds `--bench`.
    let names = Vec::from_iter(std::env::args().skip(1).filter(|name| name != "--bench"));
    if !names.iter().all(|name| PARTS.iter().any(|(known, _)| known == name)) {
        eprintln!("give any of {}", PARTS.map(|(name, _)| name).join(", "));
        std::process::exit(2);
    }
    let Some(second) = std::env::var_os("SECOND_BUILD").map(PathBuf::from).filter(|path| path.is_file()) else {
        eprintln!("SECOND_BUILD names no file; unset it, and `benches/run upgrades` makes a second build");
        std::process::exit(2);
    };
    println!("| case | measured | target | met |\n|---|---|---|---|");
    let parts = PARTS.iter().filter(|(name, _)| names.is_empty() || names.iter().any(|it| it == name));
    let rows = parts.flat_map(|(_, measure)| measure(&second)).inspect(|row| println!("{row}"));
    if rows.filter(|row| !row.is_met).count() > 0 {
        std::process::exit(1);
    }
}

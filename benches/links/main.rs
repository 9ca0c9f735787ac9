//! Large things on paced and flapping links. Each part prints its rows beside their targets.

mod compression;
mod images;
mod report;
mod slow;
#[path = "../../tests/it/support/mod.rs"]
pub mod support;
mod task;

use report::Row;

type Part = (&'static str, fn() -> Vec<Row>);

const PARTS: [Part; 6] = [
    ("task", task::measure),
    ("fan-out", images::fan_out),
    ("differences", images::differences),
    ("memory", images::memory),
    ("compression", compression::measure),
    ("slow", slow::measure),
];

fn main() {
    // Cargo adds `--bench`.
    let names = Vec::from_iter(std::env::args().skip(1).filter(|name| name != "--bench"));
    if !names.iter().all(|name| PARTS.iter().any(|(known, _)| known == name)) {
        eprintln!("give any of {}", PARTS.map(|(name, _)| name).join(", "));
        std::process::exit(2);
    }
    println!("| case | measured | target | met |\n|---|---|---|---|");
    let parts = PARTS.iter().filter(|(name, _)| names.is_empty() || names.iter().any(|it| it == name));
    let rows = parts.flat_map(|(_, measure)| measure()).inspect(|row| println!("{row}"));
    if rows.filter(|row| !row.is_met).count() > 0 {
        std::process::exit(1);
    }
}

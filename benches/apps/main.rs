//! Apps on a large simulated fleet, and on one real site. Each part prints its rows beside their targets.
//!
//! The arguments choose parts, and the sizes of the fleets, as in `fleet 1000 10000`.
//! docs/performance.md has the method.

mod fleet;
mod manifests;
#[path = "../../tests/it/inventory/meter.rs"]
pub mod meter;
#[path = "../links/report.rs"]
mod report;
mod rollouts;
mod site;
#[path = "../../tests/it/support/mod.rs"]
pub mod support;
#[path = "../fleet/swarm.rs"]
mod swarm;
#[path = "../fleet/trial.rs"]
pub mod trial;

use report::Row;

const SIZES: [usize; 2] = [1000, 10_000];

type Part = (&'static str, fn(&[usize]) -> Vec<Row>);

const PARTS: [Part; 4] = [
    ("fleet", fleet::measure),
    ("change", |_| site::change()),
    ("server", |_| site::many_apps()),
    ("site", |_| site::at_rest()),
];

fn main() {
    let Some(arguments) = swarm::arguments() else { return };
    let (names, sizes): (Vec<_>, Vec<_>) = arguments.iter().partition(|it| PARTS.iter().any(|(name, _)| name == it));
    let size = |text: &String| text.parse().ok().filter(|size| *size >= 2 * fleet::SITES_PER_RELAY);
    let Some(mut sizes) = sizes.into_iter().map(size).collect::<Option<Vec<usize>>>() else {
        let names = PARTS.map(|(name, _)| name).join(", ");
        eprintln!("give any of {names}, and any sizes of {} or more", 2 * fleet::SITES_PER_RELAY);
        std::process::exit(2);
    };
    sizes.sort_unstable();
    let sizes = if sizes.is_empty() { &SIZES[..] } else { &sizes };
    println!("| case | measured | target | met |\n|---|---|---|---|");
    let parts = PARTS.iter().filter(|(name, _)| names.is_empty() || names.iter().any(|it| it == name));
    let rows = parts.flat_map(|(_, measure)| measure(sizes)).inspect(|row| println!("{row}"));
    if rows.filter(|row| !row.is_met).count() > 0 {
        std::process::exit(1);
    }
}

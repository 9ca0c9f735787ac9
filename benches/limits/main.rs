//! Fills the limits that are too large for a test, and goes far past them, in a root whose memory is capped.
//!
//! It fails if anything below a limit is refused, anything past it is not refused by name, or the root ends.

mod imports;
mod inventory;
mod links;
mod mixed;
mod root;
#[path = "../../tests/it/support/mod.rs"]
pub mod support;
#[path = "../fleet/swarm.rs"]
pub mod swarm;
mod tasks;

use root::Root;

struct Part {
    name: &'static str,
    limit: &'static str,
    cap_mib: usize,
    /// Says what it saw.
    fill: fn(&mut Root) -> String,
}

const PARTS: [Part; 7] = [
    Part { name: "tasks", limit: "100,000 tasks", cap_mib: 1024, fill: tasks::count },
    Part { name: "results", limit: "1,000,000 results", cap_mib: 1024, fill: tasks::results },
    Part { name: "bodies", limit: "1 GiB in tasks", cap_mib: 512, fill: tasks::bodies },
    Part { name: "mixed", limit: "one user at every limit", cap_mib: 1024, fill: mixed::one_user_at_every_limit },
    Part { name: "carried", limit: "8192 carried links", cap_mib: 512, fill: links::carried },
    Part { name: "imports", limit: "1000 imported clusters", cap_mib: 512, fill: imports::count },
    Part { name: "inventory", limit: "1 GiB of rows, 256 MiB stored", cap_mib: 1536, fill: inventory::rows },
];

fn main() {
    let Some(names) = swarm::arguments() else { return };
    if !names.iter().all(|name| PARTS.iter().any(|part| part.name == name)) {
        eprintln!("give any of {}", PARTS.map(|part| part.name).join(", "));
        std::process::exit(2);
    }
    println!("| limit | what was seen | the root's peak, and its cap |\n|---|---|---|");
    for part in PARTS.iter().filter(|part| names.is_empty() || names.iter().any(|name| name == part.name)) {
        let mut root = Root::capped(part.cap_mib);
        let seen = (part.fill)(&mut root);
        println!("| {} | {seen} | {} MiB, {} MiB |", part.limit, root.peak_mib(), part.cap_mib);
    }
}

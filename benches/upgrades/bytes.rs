//! What an upgrade costs the links, and the root that makes the difference.

use std::{fs, path::Path, time::Instant};

use crate::{
    memory::mib,
    report::Row,
    support::*,
    tree::{Tree, settled_bytes},
};

const SITES: usize = 10;
/// Less than twice, with room for each site's own handshake and reports.
const MAX_FAN_OUT: f64 = 1.5;

fn megabytes(bytes: u64) -> String {
    format!("{:.2} MB", bytes as f64 / 1e6)
}

/// Gives the seconds of processor time and the most memory that `work` took at the root.
fn at_root(root: &Controller, work: impl FnOnce()) -> String {
    // This resets the peak to what is resident now.
    fs::write(format!("/proc/{}/clear_refs", root.pid()), "5").unwrap();
    let (start, cpu, resident) = (Instant::now(), root.cpu_seconds(), root.status_bytes("VmRSS:"));
    work();
    let (took, cpu) = (start.elapsed().as_secs_f64(), root.cpu_seconds() - cpu);
    format!("{took:.1} s ({cpu:.1} s); {}, from {}", mib(root.peak_memory_bytes()), mib(resident))
}

pub fn one_site(second: &Path) -> Vec<Row> {
    let binary = fs::read(second).unwrap();
    let compressed = zstd::bulk::compress(&binary, 19).unwrap().len() as u64;
    let sizes = format!("{}, and {}", megabytes(binary.len() as u64), megabytes(compressed));
    let mut rows = vec![Row::new("the binary, and the same with zstd at level 19", sizes, "", true)];

    let (tree, mut release) = (Tree::start(), None);
    let adding = at_root(&tree.root, || release = Some(tree.add(second)));
    rows.push(Row::new("`release add`: time, and the root's peak memory", adding, "", true));
    for (name, appended, case, target) in [
        ("shop", &b""[..], "a site's link, for a release with a small change", "33%"),
        ("stranger", b"another build", "a site's link, when the root lacks the site's binary", ""),
    ] {
        let link = Tap::start(&tree.relay.tunnel);
        let _site = tree.join(name, &link, appended);
        let before = settled_bytes(&link);
        let cost = at_root(&tree.root, || tree.upgrade(release.as_ref().unwrap(), &[name], "100%"));
        let bytes = settled_bytes(&link) - before;
        let share = 100.0 * bytes as f64 / compressed as f64;
        let measured = format!("{}, {share:.1}% of the compressed binary", megabytes(bytes));
        rows.push(Row::new(case, measured, target, target.is_empty() || 3 * bytes < compressed));
        rows.push(Row::new("that upgrade: time, and the root's peak memory", cost, "", true));
    }
    rows
}

pub fn fan_out(second: &Path) -> Vec<Row> {
    let tree = Tree::start();
    let names = Vec::from_iter((0..SITES).map(|number| format!("shop-{number}")));
    let links = Vec::from_iter(names.iter().map(|_| Tap::start(&tree.relay.tunnel)));
    let _sites = Vec::from_iter(names.iter().zip(&links).map(|(name, link)| tree.join(name, link, b"")));
    let release = tree.add(second);
    let bytes = || [settled_bytes(&tree.uplink), links.iter().map(Tap::bytes).sum()];

    let before = bytes();
    // Sites of one wave ask at the same time, and those of the next when the relay has it all.
    tree.upgrade(&release, &Vec::from_iter(names.iter().map(String::as_str)), "50%");
    let after = bytes();
    let (relay, site) = (after[0] - before[0], (after[1] - before[1]) / SITES as u64);
    let times = relay as f64 / site as f64;
    vec![Row::new(
        format!("a relay's link, for {SITES} sites below it in two waves"),
        format!("{}, {times:.2} times one site's link", megabytes(relay)),
        "1.5 times",
        times <= MAX_FAN_OUT,
    )]
}

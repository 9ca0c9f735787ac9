//! A site's memory before, during and after an upgrade, over all its processes.

use std::{fs, path::Path, time::Duration};

use crate::{
    report::Row,
    tree::{Tree, sampled, settled_bytes},
};

const SAMPLE_EVERY: Duration = Duration::from_millis(10);

pub fn mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

/// A process and all below it, parents first.
fn family(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = Vec::from_iter(threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()));
    let children = lists.iter().flat_map(|list| list.split_whitespace()).map(|child| child.parse().unwrap());
    std::iter::once(pid).chain(children.flat_map(family)).collect()
}

/// A size in a file of `/proc/PID`, or 0 for a process that has just ended.
fn size(pid: u32, file: &str, field: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(field));
    value.map_or(0, |value| value.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024)
}

fn total(pids: &[u32], field: &str) -> u64 {
    pids.iter().map(|pid| size(*pid, "smaps_rollup", field)).sum()
}

fn row(case: &str, pids: &[u32]) -> Row {
    Row::new(case, format!("RSS {}, PSS {}", mib(total(pids, "Rss:")), mib(total(pids, "Pss:"))), "", true)
}

pub fn measure(second: &Path) -> Vec<Row> {
    let tree = Tree::start();
    let (mut site, release) = (tree.join("shop", &tree.relay.tunnel, b""), tree.add(second));
    let at_rest = |pid| {
        tree.root.wait_answers("shop");
        settled_bytes(&tree.uplink);
        family(pid)
    };
    let mut rows = vec![row("a site's memory before an upgrade", &at_rest(site.pid()))];

    // The kernel forgets a peak at each `exec`, so it is read while the upgrade runs.
    let peaks = || {
        let pids = family(site.pid());
        [pids.iter().map(|pid| size(*pid, "status", "VmHWM:")).max().unwrap(), total(&pids, "Pss:")]
    };
    let samples = sampled(SAMPLE_EVERY, peaks, || tree.upgrade(&release, &["shop"], "100%"));
    let [largest, together] = [0, 1].map(|at| mib(samples.iter().map(|sample| sample[at]).max().unwrap()));
    let peak = format!("RSS {largest} in one process, PSS {together} in all");
    rows.push(Row::new("its peak during the upgrade", peak, "", true));

    let pids = at_rest(site.pid());
    assert_eq!(pids.len(), 2, "a supervisor and its child");
    rows.push(row("afterwards, with the supervisor", &pids));
    rows.push(row("of that, the supervisor", &pids[..1]));

    site.terminate().ok();
    site.start();
    let pids = at_rest(site.pid());
    assert_eq!(pids.len(), 1, "a restart leaves no supervisor");
    rows.push(row("after its next restart, without the supervisor", &pids));
    rows
}

//! Whether one process's memory and descriptors stay flat.

use std::fs;

use crate::Run;

const MIB: u64 = 1 << 20;
/// What an allocator and a few more streams in flight may add. A leak of 50 bytes a request is more.
const SLACK_BYTES: u64 = MIB;
const SLACK_DESCRIPTORS: u64 = 3;

pub struct Gauge {
    name: String,
    pid: u32,
    kept_bytes: u64,
    bytes: Vec<u64>,
    descriptors: Vec<u64>,
}

/// The medians of the first quarter and of the last.
fn early_and_late(samples: &[u64]) -> [u64; 2] {
    let quarter = samples.len().div_ceil(4);
    [&samples[..quarter], &samples[samples.len() - quarter..]].map(|part| {
        let mut part = part.to_vec();
        part.sort_unstable();
        part[part.len() / 2]
    })
}

impl Gauge {
    pub fn new(name: String, pid: u32) -> Self {
        Self { name, pid, kept_bytes: 0, bytes: Vec::new(), descriptors: Vec::new() }
    }

    /// For a process whose job is to keep this much more at the end.
    pub fn allowing(self, kept_bytes: u64) -> Self {
        Self { kept_bytes, ..self }
    }

    /// Pages of the binary are left out, as they come and go with the machine's cache.
    pub fn sample(&mut self) {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
        let line = line.unwrap_or_else(|| panic!("{} has ended", self.name));
        self.bytes.push(1024 * line.trim_end_matches("kB").trim().parse::<u64>().unwrap());
        self.descriptors.push(fs::read_dir(format!("/proc/{}/fd", self.pid)).unwrap().count() as u64);
    }

    /// Prints its row of the table.
    pub fn judge(&self, run: &Run) {
        let ([early, late], [early_open, late_open]) = (early_and_late(&self.bytes), early_and_late(&self.descriptors));
        let (name, [early_mib, late_mib]) = (&self.name, [early, late].map(|bytes| bytes as f64 / MIB as f64));
        println!("| {name} | {early_mib:.1} | {late_mib:.1} | {early_open} | {late_open} |");
        if late > early + SLACK_BYTES + self.kept_bytes {
            run.fail(format!("{name} grew from {early_mib:.1} to {late_mib:.1} MiB"));
        }
        if late_open > early_open + SLACK_DESCRIPTORS {
            run.fail(format!("{name} grew from {early_open} to {late_open} descriptors"));
        }
    }
}

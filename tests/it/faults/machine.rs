//! Gives a controller a machine of its own: its own names, its own clock, its own network.

use std::{
    path::PathBuf,
    time::{Duration, SystemTime},
};

use crate::support::{Controller, Process, run, tool};

/// The only names that the controller can resolve, so that no test asks a real name server. May be called again while
/// it runs. Needs root.
pub fn set_hosts(controller: &mut Controller, hosts: &str) {
    let dir = controller.scratch().to_str().unwrap().to_owned();
    std::fs::write(format!("{dir}/hosts"), format!("{hosts}\n")).unwrap();
    std::fs::write(format!("{dir}/nsswitch.conf"), "hosts: files\n").unwrap();
    let mount = r#"for file in hosts nsswitch.conf; do mount -n --bind "$0/$file" "/etc/$file"; done; exec "$@""#;
    controller.wrapper = ["unshare", "--mount", "sh", "-euc", mount, &dir].map(str::to_owned).into();
}

/// Seconds from now back to the first days of 1970.
pub fn back_to_1970() -> i64 {
    -((SystemTime::UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(86_400)).as_secs() as i64)
}

/// Sets the controller's date this many seconds ahead of the true one. May be called again while it runs. As on a real
/// machine, the monotonic clock does not move.
pub fn set_clock(controller: &mut Controller, ahead: i64) {
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(PathBuf::from(&library).exists(), "{library} is missing; tests/run installs it");
    let (file, next) = (controller.scratch().join("clock"), controller.scratch().join("clock.new"));
    std::fs::write(&next, format!("{ahead:+}\n")).and_then(|()| std::fs::rename(&next, &file)).unwrap();
    for (name, value) in [
        ("LD_PRELOAD", library.as_str()),
        ("FAKETIME_TIMESTAMP_FILE", file.to_str().unwrap()),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ] {
        controller.variables.insert(name.into(), value.into());
    }
}

/// A network namespace, which lasts as long as a process is in it. Needs root.
pub struct Network(Process);

impl Network {
    pub fn new() -> Self {
        let holder =
            Process::spawn(tool("unshare").args(["--net", "sh", "-ec", "ip link set lo up; echo up; exec cat"]));
        holder.wait_for_stdout("up");
        Self(holder)
    }

    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    pub fn wrapper(&self) -> Vec<String> {
        vec!["nsenter".into(), format!("--net=/proc/{}/ns/net", self.pid())]
    }

    /// Runs `ip` inside, with these words.
    #[track_caller]
    pub fn ip(&self, words: &str) {
        run(tool("nsenter").args(&self.wrapper()[1..]).arg("ip").args(words.split(' '))).ok();
    }

    /// What an Ethernet interface has carried both ways, from the IP header on.
    pub fn ip_bytes(&self, interface: &str) -> u64 {
        let table = std::fs::read_to_string(format!("/proc/{}/net/dev", self.pid())).unwrap();
        let row = table.lines().find_map(|line| line.trim().strip_prefix(interface)?.strip_prefix(':')).unwrap();
        let counts: Vec<u64> = row.split_whitespace().map(|count| count.parse().unwrap()).collect();
        let (bytes, packets) = (counts[0] + counts[8], counts[1] + counts[9]);
        bytes - 14 * packets
    }
}

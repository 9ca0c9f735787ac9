//! Networks of a test's own.

use super::{Process, run, tool};

/// A network namespace, which lasts as long as a process is in it. Needs root.
pub struct Network(Process);

impl Default for Network {
    fn default() -> Self {
        Self::new()
    }
}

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

    /// Leads from `address` on its loopback to the same on the test's, while the result and this thread last.
    #[track_caller]
    pub fn reach(&self, address: impl ToString) -> Process {
        let (mut forwarder, address) = (tool("setpriv"), address.to_string());
        forwarder.args(["--pdeathsig", "KILL"]).args(self.wrapper());
        forwarder.args(["systemd-socket-activate", "--accept", "--inetd", "--listen", &address]);
        forwarder.args(["nsenter", &format!("--net=/proc/{}/ns/net", std::process::id()), "busybox", "nc"]);
        let forwarder = Process::spawn(forwarder.args(address.split(':')));
        forwarder.wait_for_log("Listening on");
        forwarder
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

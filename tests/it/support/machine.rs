//! A host with real systemd, from `tests/systemd-machine`.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::PathBuf,
};

use super::{Network, Process, Run, eventually, run, tool};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/systemd-machine");

/// A container with a network of its own. It ends when it is dropped, or the test process is killed. Needs root.
pub struct Machine {
    /// Its log is the journal.
    script: Process,
    dir: PathBuf,
    pub network: Network,
}

impl Machine {
    #[track_caller]
    pub fn boot() -> Self {
        let dir = tempfile::Builder::new().prefix("clustercontroller-machine-").tempdir().unwrap().keep();
        let (network, mut script) = (Network::new(), tool("nsenter"));
        // In a group of its own, so that Ctrl-C leaves it to clean up.
        script.args(&network.wrapper()[1..]).args([SCRIPT, "boot"]).arg(&dir).process_group(0);
        let machine = Self { script: Process::spawn(&mut script), dir, network };
        machine.wait_booted("");
        machine
    }

    #[track_caller]
    fn wait_booted(&self, last_boot_id: &str) {
        eventually("systemd to boot", || {
            assert!(self.script.is_running(), "the machine has ended");
            let run = self.run("systemctl --quiet is-system-running && cat /proc/sys/kernel/random/boot_id");
            if run.code == 0 && run.stdout.trim() != last_boot_id { Ok(()) } else { Err(run) }
        });
    }

    /// Stops every unit and systemd itself, and boots again with new processes, mounts and `/run`.
    #[track_caller]
    pub fn reboot(&self) {
        let boot_id = self.run("cat /proc/sys/kernel/random/boot_id").ok();
        // The reboot may kill this command before it has ended.
        self.run("systemctl --no-block start reboot.target");
        self.wait_booted(&boot_id);
    }

    /// A shell command inside, as root and in no unit.
    #[track_caller]
    pub fn run(&self, line: &str) -> Run {
        run(tool(SCRIPT).arg("run").arg(&self.dir).args(["sh", "-c", line]))
    }

    /// Writes a file at an absolute path inside, with its folders.
    #[track_caller]
    pub fn write(&self, path: &str, mode: u32, content: impl AsRef<[u8]>) {
        let path = self.dir.join("root").join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, content)).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    /// Of all its boots.
    pub fn journal(&self) -> String {
        self.script.log()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        drop(self.script.stdin());
        // No `eventually`, whose panic would abort a test that is failing already.
        while self.script.is_running() {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

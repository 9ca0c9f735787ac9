//! A child process whose output is kept, and shown if the test fails.

use std::{
    path::Path,
    process::{Child, ChildStdin, Command, ExitStatus, Stdio},
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{Run, eventually};

const LINES_SHOWN: usize = 60;

/// Dropping it kills it.
pub struct Process {
    command: String,
    child: Mutex<Child>,
    // Files, so that a process never blocks on a pipe that nobody reads.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Standard input is a pipe, which stays open until it is [taken](Self::stdin) and dropped.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_stdin(command, Stdio::piped())
    }

    #[track_caller]
    pub(super) fn spawn_with_stdin(command: &mut Command, stdin: Stdio) -> Self {
        let program = Path::new(command.get_program()).file_name().unwrap_or_default();
        let words: Vec<_> = std::iter::once(program).chain(command.get_args()).map(|w| w.to_string_lossy()).collect();
        let shown = format!("{:.300}", words.join(" "));
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(stdin).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        match command.spawn() {
            Ok(child) => Self { command: shown, child: Mutex::new(child), stdout, stderr },
            Err(error) => panic!("cannot run `{shown}`: {error}; tests/run installs what the tests need"),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn stdin(&self) -> ChildStdin {
        self.child.lock().stdin.take().expect("standard input is taken once")
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stdout).unwrap()).into_owned()
    }

    /// Standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// The first whole line of standard error that holds `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        self.wait_for_line(text, Self::log)
    }

    /// The first whole line of standard output that holds `text`.
    #[track_caller]
    pub fn wait_for_stdout(&self, text: &str) -> String {
        self.wait_for_line(text, Self::stdout)
    }

    #[track_caller]
    fn wait_for_line(&self, text: &str, read: fn(&Self) -> String) -> String {
        eventually(&format!("`{}` to print {text:?}", self.command), || {
            let running = self.is_running();
            let output = read(self);
            let line = output.split_inclusive('\n').find(|line| line.ends_with('\n') && line.contains(text));
            assert!(running || line.is_some(), "`{}` ended without printing {text:?}", self.command);
            line.map(|line| line.trim_end().to_owned())
        })
    }

    fn status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().unwrap()
    }

    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    /// The most memory that it has had resident.
    pub fn peak_memory_bytes(&self) -> u64 {
        self.status_bytes("VmHWM:")
    }

    /// A size in `/proc/PID/status`.
    pub fn status_bytes(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("the process runs");
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    }

    /// Of all its threads, in the kernel too.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        let after_name = stat.rsplit_once(") ").unwrap().1;
        // Linux counts these in hundredths of a second.
        after_name.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    }

    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock();
        // Once it has been waited for, its pid may be another's.
        if child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&child), signal).unwrap();
        }
    }

    /// SIGSTOP.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// kill -9, and waits until it is gone.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.child.lock().wait().unwrap();
    }

    /// SIGTERM, and waits for its end.
    #[track_caller]
    pub fn terminate(&self) -> Run {
        self.signal(Signal::TERM);
        self.finish()
    }

    /// Waits until it ends by itself.
    #[track_caller]
    pub fn finish(&self) -> Run {
        let status = eventually(&format!("`{}` to end", self.command), || self.status());
        Run {
            command: self.command.clone(),
            code: status.code().unwrap_or(-1),
            stdout: self.stdout(),
            bytes: std::fs::read(&self.stdout).unwrap(),
            stderr: self.log(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let state = self.status().map_or("still running".to_owned(), |status| status.to_string());
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
            eprintln!("---- `{}` ({state}) ----\n{tail}", self.command);
        }
    }
}

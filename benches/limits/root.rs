//! The root under trial, and many calls to it.

use std::{
    ops::{Deref, Range},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use crate::support::{Controller, Wire};

pub const MIB: usize = 1 << 20;
pub const ONLINE: &str = "clusters{state=\"online\"}";
const DEADLINE: Duration = Duration::from_secs(1800);

pub struct Root {
    controller: Controller,
    /// Of the processes before the current one.
    earlier_peak: u64,
}

impl Root {
    /// A process that needs more ends at once.
    pub fn capped(mib: usize) -> Self {
        let mut controller = Controller::new("root").env("TOKIO_WORKER_THREADS", "2");
        controller.wrapper = vec!["prlimit".into(), format!("--data={}", mib * MIB)];
        Self { controller, earlier_peak: 0 }
    }

    pub fn start(&mut self, args: &[&str]) {
        self.controller.args.extend(args.iter().map(ToString::to_string));
        self.controller.start();
    }

    pub fn start_ready(&mut self, args: &[&str]) {
        self.start(args);
        self.wait_ready();
    }

    /// `kill -9`, and how long it takes to be ready again.
    pub fn restart(&mut self) -> String {
        self.earlier_peak = self.earlier_peak.max(self.peak_memory_bytes());
        timed(|| {
            self.controller.restart();
            self.wait_ready();
        })
    }

    pub fn peak_mib(&self) -> usize {
        self.earlier_peak.max(self.peak_memory_bytes()) as usize / MIB
    }

    /// For what takes longer than a test may.
    pub fn wait(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let start = Instant::now();
        while !condition() {
            assert!(self.is_running(), "the root ended");
            assert!(start.elapsed() < DEADLINE, "waited {DEADLINE:?} for {what}");
            std::thread::sleep(Duration::from_millis(250));
        }
        eprintln!("{what}: {:.1?}, peak {} MiB", start.elapsed(), self.peak_mib());
    }

    pub fn wait_count(&self, series: &str, count: usize) {
        self.wait(&format!("{series} to be {count}"), || self.metric(series) == count as f64);
    }

    /// Posts each number's route and body. Each must be served, or else each refused in words that hold `refusal`.
    pub fn post_all(
        &self,
        numbers: Range<usize>,
        at_once: usize,
        call: impl Fn(usize) -> (String, String) + Sync,
        refusal: Option<&str>,
    ) -> String {
        let (next, tls) = (AtomicUsize::new(numbers.start), self.admin_tls());
        let wires = Vec::from_iter((0..at_once).map(|_| Wire::connect(self, &tls)));
        let work = |mut wire: Wire| {
            while let Some(number) = Some(next.fetch_add(1, Relaxed)).filter(|number| *number < numbers.end) {
                let (route, body) = call(number);
                wire.post(&route, &body);
                let (code, text) = wire.reply();
                let is_right = refusal.map_or(code == 200, |refusal| code >= 400 && text.contains(refusal));
                assert!(is_right, "call {number} to {route} got {code}: {text:.500}");
            }
        };
        let time = timed(|| std::thread::scope(|scope| wires.into_iter().for_each(|it| _ = scope.spawn(|| work(it)))));
        eprintln!("calls {numbers:?}: {time}, peak {} MiB", self.peak_mib());
        time
    }
}

impl Deref for Root {
    type Target = Controller;

    fn deref(&self) -> &Controller {
        &self.controller
    }
}

pub fn timed(work: impl FnOnce()) -> String {
    let start = Instant::now();
    work();
    format!("{:.1} s", start.elapsed().as_secs_f64())
}

//! Apps of 100 kB on simulated sites below relays, and how their cost grows with the sites and with the apps.

use crate::{
    manifests,
    report::Row,
    rollouts::roll_out,
    support::Controller,
    trial::{MIB, Trial},
};

pub const SITES_PER_RELAY: usize = 100;
const APPS: u64 = 5;
const MAX_SECONDS: f64 = 30.0;
/// How much more one app on one site may cost in the larger case. It leaves room for noise and for cache misses, and
/// is well below the 5 or 10 that a cost by the square would give.
const MAX_GROWTH: f64 = 2.0;

/// Of all apps so far, together.
#[derive(Clone, Copy, Default)]
struct Cost {
    sites: usize,
    apps: u64,
    seconds: f64,
    cpu_seconds: f64,
    /// The root's peak, less what it held before the first app.
    added_bytes: f64,
    peak_bytes: f64,
}

impl Cost {
    fn row(&self) -> Row {
        let Self { sites, apps, seconds, cpu_seconds, added_bytes, peak_bytes } = *self;
        let (peak, added) = (peak_bytes / MIB, added_bytes / MIB);
        let measured =
            format!("{seconds:.1} s ({cpu_seconds:.1} s); {peak:.0} MiB, of which {added:.0} came with apps");
        match apps {
            1 => Row::new(format!("1 app of 100 kB on {sites} sites"), measured, "30 s", seconds <= MAX_SECONDS),
            _ => Row::new(format!("{apps} such apps on {sites} sites"), measured, "", true),
        }
    }

    fn growth_from(&self, smaller: &Self) -> Row {
        let scale = (self.sites as f64 * self.apps as f64) / (smaller.sites as f64 * smaller.apps as f64);
        let growth = |figure: fn(&Self) -> f64| figure(self) / figure(smaller) / scale;
        let [time, cpu, memory] = [growth(|it| it.seconds), growth(|it| it.cpu_seconds), growth(|it| it.added_bytes)];
        Row::new(
            format!(
                "one app on one site, at {} × {} against {} × {}",
                self.sites, self.apps, smaller.sites, smaller.apps
            ),
            format!("{time:.2} times the time ({cpu:.2}), {memory:.2} times the memory"),
            "2 times",
            time.max(cpu).max(memory) <= MAX_GROWTH,
        )
    }
}

/// After the first app, and after all, which follow each other.
fn costs(sites: usize) -> [Cost; 2] {
    let trial = Trial::enrol(Controller::root(&[]), sites, sites / SITES_PER_RELAY);
    trial.settle();
    let (root, mut cost) = (&trial.root, Cost { sites, ..Cost::default() });
    // Linux then counts the peak from now, and not from the enrolment.
    std::fs::write(format!("/proc/{}/clear_refs", root.pid()), "5").unwrap();
    let (cpu_before, bytes_before) = (root.cpu_seconds(), root.status_bytes("VmRSS:") as f64);
    [1, APPS].map(|count| {
        let app = |number| (format!("app-{number}"), manifests::large(&format!("app-{number}"), number));
        cost.seconds += (cost.apps..count).map(|number| roll_out(root, &[app(number)], sites)).sum::<f64>();
        trial.settle();
        cost.peak_bytes = root.peak_memory_bytes() as f64;
        cost.added_bytes = cost.peak_bytes - bytes_before;
        (cost.apps, cost.cpu_seconds) = (count, root.cpu_seconds() - cpu_before);
        cost
    })
}

/// `sizes` are in rising order.
pub fn measure(sizes: &[usize]) -> Vec<Row> {
    let costs = Vec::from_iter(sizes.iter().map(|sites| costs(*sites)));
    let by_sites = costs.windows(2).map(|pair| pair[1][1].growth_from(&pair[0][1]));
    let by_apps = costs.last().map(|[one, all]| all.growth_from(one));
    costs.iter().flatten().map(Cost::row).chain(by_sites).chain(by_apps).collect()
}

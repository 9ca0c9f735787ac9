//! Bulk over a satellite link.

use std::{thread, time::Duration};

use crate::{
    bulk::{Direction, Transfer},
    paths::{Site, ours},
    report::Table,
    support::Pace,
};

pub const SATELLITE: Pace = Pace { bits_per_second: 50e6, one_way: Duration::from_millis(300) };
/// A window doubles about once a round trip, and must first grow to fill the link.
const WARM_UP: Duration = Duration::from_secs(10);
const SPAN: Duration = Duration::from_secs(10);

/// Both directions at once, each to a site of its own over a link of its own.
pub fn measure(site: &Site) -> Table {
    let root = ours::root(site);
    let link = SATELLITE.link(&root.tunnel);
    let running = [("from", Direction::FromSite), ("to", Direction::ToSite)].map(|(name, direction)| {
        let far = ours::join(site, &root, name, &link, &[]);
        let (forward, port) = ours::forward(&root, name);
        (direction, Transfer::start(&site.backend, port.address(), direction), (forward, port, far))
    });
    let [before, after] = [WARM_UP, SPAN].map(|time| {
        thread::sleep(time);
        running.each_ref().map(|(_, transfer, _)| transfer.received())
    });
    let mut table = Table::new("A long fat link", ["50 Mbit/s, 600 ms", "payload", "share of the link"]);
    for (index, (direction, transfer, _path)) in running.into_iter().enumerate() {
        transfer.stop();
        let rate = (after[index] - before[index]) / SPAN.as_secs_f64();
        let (payload, share) =
            (format!("{:.1} Mbit/s", rate * 8e-6), format!("{:.0}%", 100.0 * rate / SATELLITE.bytes_per_second()));
        table.push([direction.to_string(), payload, share]);
    }
    table
}

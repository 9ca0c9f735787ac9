//! What an idle link costs in a day, by the counters of a real interface.

use std::time::{Duration, Instant};

use crate::support::{Controller, Network, eventually};

const DAILY_BUDGET_BYTES: f64 = 2e6;
const HEARTBEATS_A_DAY: f64 = 86_400.0 / 15.0;
const SIGNED_TIMES_A_DAY: f64 = 86_400.0 / 600.0;
/// Longer than TCP's delayed ACK and least retransmission time, so that it acknowledges as it does at 15 s.
const HEARTBEAT: Duration = Duration::from_secs(1);

#[test]
fn an_idle_link_with_five_sites_below_it_carries_under_2_mb_a_day() {
    let (cloud, edge) = (Network::new(), Network::new());
    cloud.ip(&format!("link add wan type veth peer name wan netns {}", edge.pid()));
    for (network, own, other) in [(&cloud, 1, 2), (&edge, 2, 1)] {
        // No ARP and no IPv6 chatter: neither is the link's, and both would be scaled up with it.
        network.ip(&format!("link set wan address 02:00:00:00:00:0{own} addrgenmode none"));
        network.ip(&format!("address add 192.0.2.{own}/24 dev wan"));
        network.ip("link set wan up");
        network.ip(&format!("neighbour add 192.0.2.{other} lladdr 02:00:00:00:00:0{other} dev wan"));
    }
    let start_in = |network: &Network, mut controller: Controller| {
        controller.wrapper = network.wrapper();
        controller.spawn();
        controller
    };
    let root = start_in(&cloud, Controller::new("root").with(&["-l", "192.0.2.1:8287"]));
    let token = eventually("a token", || root.cli(&["token", "create"]).success()).ok();
    let heartbeat = format!("{}ms", HEARTBEAT.as_millis());
    let relay = start_in(&edge, Controller::site("relay", "192.0.2.1", &token).with(&["--heartbeat", &heartbeat]));
    root.wait_online("relay");
    let names = ["s1", "s2", "s3", "s4", "s5"];
    let _sites = names.map(|name| start_in(&edge, Controller::site(name, &relay.tunnel, &token)));
    root.wait_answers(&names.join(","));

    // The time is what is measured here, not waited out.
    let count_for = |span| {
        std::thread::sleep(span);
        edge.ip_bytes("wan")
    };
    let mut is_relay = false;
    // A stall of the machine can cost a redial, which spoils one sample. A link that is too chatty spoils all.
    let (daily, signed_time) = eventually("a day's bytes to be within the budget", || {
        // Ten minutes are too long to wait for a signed time. A new statement brings one along, so it costs more.
        let before = edge.ip_bytes("wan");
        is_relay = !is_relay;
        root.cli(&["cluster", "set", "s1", "--relay", &is_relay.to_string()]).ok();
        eventually("the statement to cross the link", || edge.ip_bytes("wan") - before > 400);
        let signed_time = (count_for(HEARTBEAT / 4) - before) as f64;

        let (start, before) = (Instant::now(), edge.ip_bytes("wan"));
        let bytes = (count_for(10 * HEARTBEAT) - before) as f64;
        let per_heartbeat = bytes / start.elapsed().div_duration_f64(HEARTBEAT);
        let daily = per_heartbeat * HEARTBEATS_A_DAY + signed_time * SIGNED_TIMES_A_DAY;
        // Less than two packets a heartbeat is a link that is down.
        if per_heartbeat > 100.0 && daily < DAILY_BUDGET_BYTES {
            Ok((daily, signed_time))
        } else {
            Err((per_heartbeat, signed_time))
        }
    });
    println!("an idle link carries {:.2} MB a day, of which {signed_time} bytes every 10 minutes", daily / 1e6);
    root.wait_answers(&names.join(","));
}

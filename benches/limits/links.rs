//! The links that a follower carries to the leader.

use crate::{
    root::{ONLINE, Root},
    support::{Controller, Lab},
    swarm,
};

pub fn carried(follower: &mut Root) -> String {
    const MOST: usize = 8192;
    let lab = Lab::start();
    let flags = ["-e", "-k", lab.kubeconfig(), "--follower-mode", "proxy"];
    let leader = Controller::root(&flags);
    follower.start_ready(&flags);
    let _sites = swarm::start(&leader, &follower.tunnel, 2 * MOST, 0);
    follower.wait("the limit to be reached", || leader.metric(ONLINE) == MOST as f64);
    follower.wait_for_log("carries its limit of 8192 links");
    let answers = leader.request(&["--all", "-d", "status", "/"]);
    assert_eq!(answers.iter().filter(|result| result["code"] == 200).count(), MOST);
    format!("of {} sites that dial a follower, {MOST} attach and answer", 2 * MOST)
}

//! Any process can be started first, killed and restarted in any order.

use crate::support::Controller;

#[test]
fn the_tree_forms_bottom_up_and_returns_after_kills_in_every_order() {
    let root = Controller::root(&[]);
    let token = root.token(&[]);
    root.kill();
    let relay = Controller::site("relay", &root.tunnel, &token);
    let site = Controller::site("site", &relay.tunnel, &token).with(&["--failover", "configured"]);
    let mut tree = [root, relay, site];

    for controller in tree[1..].iter_mut().rev() {
        controller.start();
        controller.wait_unready("connection refused");
        controller.forget_token();
    }
    tree[0].start();
    tree[0].wait_answers("relay,site");

    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        order.iter().for_each(|&index| tree[index].kill());
        order.iter().for_each(|&index| tree[index].start());
        tree[0].wait_answers("relay,site");
    }
    for index in 0..tree.len() {
        tree[index].restart();
        tree[0].wait_answers("relay,site");
    }
    assert_eq!(tree[0].wait_online("site")["path"], serde_json::json!(["root", "relay", "site"]));
}

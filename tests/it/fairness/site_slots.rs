//! One user takes all the requests or actions that a site allows.

use serde_json::json;

use super::{call, hold, results};
use crate::{fleet::curl::Credentials, limits::tools::*, support::*};

/// A server that answers at once, except that it holds a watch open until its client leaves.
fn api_server() -> Service {
    Service::start(|request, stream| match request.uri.as_str() {
        "/held?watch=true" => std::io::Read::read(stream, &mut [0]).map(drop),
        _ => respond(stream, 200, br#"{"gitVersion": "v0.0.0-mock"}"#),
    })
}

fn wait_held(server: &Service, count: usize) {
    let held = || server.requests().iter().filter(|request| request.uri == "/held?watch=true").count();
    eventually(&format!("{count} calls to be held"), || held() == count);
}

fn others_are_served_beside_256_watches(root: Controller, clusters: &str) {
    raise_open_files();
    let server = api_server();
    let config = write(&root, "api.kubeconfig", kubeconfig(json!({"server": format!("http://{server}")})));
    root.cli(&["cluster", "import", "cloud", "-k", &config]).ok();
    let _site = root.join("site", &root, &["-k", &config, "--inventory=none"]);

    let _watches = hold(&root, ["vera", "viewer"], 256, &call(clusters, "api", "GET", "/held?watch=true"));
    wait_held(&server, 256 * clusters.split(',').count());
    for user in [Credentials::admin(&root), Credentials::user(&root, &["viktor", "--role", "viewer"])] {
        assert_each(&results(&user, &call(clusters, "api", "GET", "/version")), clusters, |it| it["code"] == 200);
    }
    let task = root.cli(&["request", "--queue", "-c", clusters, "/version"]).ok();
    assert_each(&task_results(&root, &task), clusters, |it| it["code"] == 200);
}

#[test]
fn a_viewer_with_256_watches_holds_up_no_other_user_at_a_site_or_an_imported_cluster() {
    others_are_served_beside_256_watches(Controller::root(&[]), "cloud,site");
}

#[test]
fn a_site_tells_users_apart_below_a_root_of_the_last_release() {
    let root = Controller::new("root").released().started();
    root.wait_ready();
    others_are_served_beside_256_watches(root, "site");
}

#[test]
fn an_operator_with_16_actions_running_holds_up_no_other_user() {
    let (server, root) = (api_server(), Controller::root(&[]));
    let wait = format!("wait=curl -s http://{server}/held?watch=true");
    let _site = root.join("site", &root, &["--action", &wait, "--action", "quick=true"]);

    let _running = hold(&root, ["olga", "operator"], 16, &call("site", "action", "POST", "/wait"));
    wait_held(&server, 16);
    for user in [Credentials::admin(&root), Credentials::user(&root, &["otto", "--role", "operator"])] {
        assert_each(&results(&user, &call("site", "action", "POST", "/quick")), "site", |it| it["code"] == 200);
    }
}

#[test]
fn a_user_is_told_their_limit_at_a_site_behind_a_relay_that_they_may_not_see() {
    let (server, root) = (api_server(), Controller::root(&[]));
    let relay = root.join("secret-relay", &root, &[]);
    let _site = root.join("site", &relay, &["--action", &format!("wait=curl -s http://{server}/held?watch=true")]);
    root.cli(&["cluster", "label", "site", "team=a"]).ok();
    let (olga, wait) = (
        Credentials::user(&root, &["olga", "--role", "operator", "-l", "team=a"]),
        call("site", "action", "POST", "/wait"),
    );

    let _running =
        Vec::from_iter((0..16).map(|_| Process::spawn(olga.curl("POST", "/v1/requests").args(["-d", &wait]))));
    wait_held(&server, 16);
    assert_each(&results(&olga, &wait), "site", |it| says(it, "at site, olga has 16 actions running"));
}

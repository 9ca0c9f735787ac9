//! Trees in which some processes run the last release, and the others this build.

use std::path::Path;

use super::shop::*;
use crate::{apps, faults::failover::wait_learned, roots::home::*, support::*};

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Root,
    Relay,
    Site,
    Cli,
}

/// `shop-1` below `relay-a`, whose sibling `relay-b` is always of the other release.
struct Tree {
    root: Controller,
    relay: Controller,
    sibling: Controller,
    site: Controller,
    shop: Shop,
}

impl Tree {
    fn start(namespace: &str, old: &[Part]) -> Self {
        let program = |is_old: bool| if is_old { released() } else { Path::new(BINARY) }.to_owned();
        let running = |mut controller: Controller, is_old| {
            controller.program = program(is_old);
            controller
        };
        let mut root = running(Controller::new("root"), old.contains(&Part::Root)).started();
        root.wait_ready();
        root.program = program(old.contains(&Part::Cli));
        let relay =
            |name, is_old| root.admit(running(Controller::site(name, &root.tunnel, &root.token(&["--relay"])), is_old));
        let is_old = old.contains(&Part::Relay);
        let (relay, sibling, shop) = (relay("relay-a", is_old), relay("relay-b", !is_old), Shop::open(namespace));
        let site = root.admit(running(shop.site(&relay, &root.token(&[])), old.contains(&Part::Site)));

        let version = |is_old| if is_old { "0.1.0" } else { env!("CARGO_PKG_VERSION") };
        for (name, part) in [("root", Part::Root), ("relay-a", Part::Relay), ("shop-1", Part::Site)] {
            assert_eq!(root.wait_online(name)["version"], version(old.contains(&part)), "{name}");
        }
        let is_sealed = old.iter().all(|part| matches!(part, Part::Relay | Part::Cli));
        assert!(old.contains(&Part::Cli) || root.wait_online("shop-1")["sealed"] == is_sealed);
        assert_eq!(root.json(&["version"])["version"], version(old.contains(&Part::Cli)));
        Self { root, relay, sibling, site, shop }
    }

    fn requests(&self) {
        let Self { root, shop, .. } = self;
        let all = root.request(&["--all", "-d", "status", "/"]);
        assert!(all.len() == 3 && all.iter().all(|result| result["code"] == 200), "{all:?}");
        let pod = format!("/api/v1/namespaces/{}/pods/till", shop.namespace);
        assert_eq!(root.cli(&["request", "-c", "shop-1", &pod]).json()["kind"], "Pod");
        // Both the request and its answer are too long for one frame.
        let body = "0123456789".repeat(100_000);
        let mut echo = root.operator(&["request", "-c", "shop-1", "-d", "work", "-X", "PUT", "--body", "-", "/"]);
        assert!(run_with_input(&mut echo, body.as_bytes()).ok() == body);
        assert_eq!(root.request(&["-c", "shop-1", "-d", "absent", "/"])[0]["code"], 404);
        assert!(cli(root, "action run greet -c shop-1").ok().contains("hello"));
    }

    fn kubectl(&self, name: &str) {
        let Self { root, shop, .. } = self;
        let kubeconfig = cli(root, "kubeconfig").ok();
        let watch = Process::spawn(&mut shop.kubectl(root, &kubeconfig, "get configmaps --watch -o name"));
        run(&mut shop.kubectl(root, &kubeconfig, &format!("create configmap {name}"))).ok();
        watch.wait_for_stdout(&format!("configmap/{name}"));

        let credentials = root.scratch().join(name);
        std::fs::write(&credentials, cli(root, &format!("user add {name} --role operator")).ok()).unwrap();
        let kubeconfig = run(root.operator(&["kubeconfig", "--credentials"]).arg(&credentials)).ok();
        let whoami = run(&mut shop.kubectl(root, &kubeconfig, "auth whoami -o json")).json();
        assert_eq!(whoami["status"]["userInfo"]["username"], format!("clustercontroller:{name}"));
    }

    fn inventory(&self) {
        let Self { root, shop, .. } = self;
        assert_eq!(wait_rows(root, "deployments", &["web"])[0]["images"][0], "web:1");
        wait_rows(root, "services", &["web"]);
        wait_rows(root, "pods", &["till"]);
        shop.lab.kubectl(&["-n", &shop.namespace, "run", "scale", "--image", "scale"]).ok();
        wait_rows(root, "pods", &["scale", "till"]);
        shop.lab.kubectl(&["-n", &shop.namespace, "delete", "pod", "scale", "--wait=false"]).ok();
        wait_rows(root, "pods", &["till"]);
    }

    /// An old relay carries an app, and an old site is passed over.
    fn apps(&self, old: &[Part]) {
        let Self { root, shop, .. } = self;
        if old.contains(&Part::Cli) {
            return;
        }
        let deployed =
            apps::deploy(root, "till", &apps::config_map("v", "1"), &["-c", "shop-1", "-n", &shop.namespace]);
        match old {
            [Part::Root] => drop(deployed.fails(1, "upgrade")),
            [Part::Site] => drop(deployed.fails(1, "too old")),
            _ => assert_eq!((deployed.code, apps::config_maps(shop.lab, &shop.namespace)), (0, "shop-1-v=1".into())),
        }
    }

    /// An old relay carries a search of logs, and an old site says that it cannot search.
    fn ask(&self, old: &[Part]) {
        if old.contains(&Part::Cli) {
            return;
        }
        let [logs, events] =
            ["logs", "get events"].map(|it| cli(&self.root, &format!("{it} -c shop-1 -n kube-public")));
        match old {
            [Part::Root] => drop((logs.fails(1, "upgrade"), events.fails(1, "upgrade"))),
            [Part::Site] => drop((logs.fails(1, "its release cannot search logs"), events.ok())),
            _ => drop((logs.fails(0, "no line was found"), events.ok())),
        }
    }

    fn tasks(&mut self) {
        let Self { root, site, shop, .. } = self;
        site.kill();
        root.wait_offline("shop-1");
        let [kept, cancelled] =
            ["/kept", "/cancelled"].map(|uri| cli(root, &format!("request --queue -c shop-1 -d work {uri}")).ok());
        cli(root, &format!("task cancel {cancelled}")).ok();
        site.start();
        assert_eq!(root.json(&["task", "wait", &kept])["results"][0]["state"], "done");
        assert_eq!((shop.runs("/kept"), shop.runs("/cancelled")), (1, 0));
    }

    /// To the sibling and back, so that the site moves between the releases in both directions.
    fn failover(&mut self) {
        wait_learned(&self.site, &self.sibling);
        self.relay.kill();
        self.root.wait_below("shop-1", "relay-b");
        self.root.wait_answers("shop-1");
        self.relay.start();
        self.relay.wait_ready();
        self.sibling.kill();
        self.root.wait_below("shop-1", "relay-a");
        self.sibling.start();
        self.root.wait_answers("relay-a,relay-b,shop-1");
    }

    fn rotate(&self) {
        cli(&self.root, "ca rotate").ok();
        for cluster in [&self.relay, &self.sibling, &self.site] {
            cluster.wait_for_log("renewed the certificate");
        }
    }
}

fn works_with_old(namespace: &str, old: &[Part]) {
    let mut tree = Tree::start(namespace, old);
    tree.requests();
    tree.kubectl("before");
    assert_forwards(&tree.root);
    tree.inventory();
    tree.apps(old);
    tree.ask(old);
    assert_eq!(tree.site.metric("link_closes_total"), 0.0, "a message upset the site's link");
    tree.tasks();
    tree.rotate();
    // An old root can miss a renewal until that cluster attaches again, as each does in the failover.
    if !old.contains(&Part::Root) {
        tree.root.wait_ca_retired();
    }
    tree.failover();
    tree.root.wait_ca_retired();
    tree.requests();
    tree.kubectl("after");
    tree.inventory();

    cli(&tree.root, "cluster remove shop-1").ok();
    tree.site.wait_unready("removed");
}

#[test]
fn a_tree_works_with_an_old_root() {
    works_with_old("old-root", &[Part::Root]);
}

#[test]
fn a_tree_works_with_an_old_relay() {
    works_with_old("old-relay", &[Part::Relay]);
}

#[test]
fn a_tree_works_with_an_old_site() {
    works_with_old("old-site", &[Part::Site]);
}

#[test]
fn a_tree_works_with_an_old_command_line() {
    works_with_old("old-cli", &[Part::Cli]);
}

#[test]
fn an_old_tree_works_with_a_new_site() {
    works_with_old("new-site", &[Part::Root, Part::Relay, Part::Cli]);
}

/// As in the middle of an upgrade of several roots: each takes over what the other stored.
#[test]
fn an_old_root_and_a_new_one_hand_the_lead_to_each_other() {
    let (home, shop) = (Home::start(), Shop::open("two-roots"));
    let mut old = home.root(&STEADY).released().started();
    old.wait_ready();
    let mut new = home.root(&STEADY).started();
    assert_eq!(home.wait_leader(&[&old, &new]), 0);
    let site = shop.site(&new, &new.token(&[])).with(&["-p", &old.tunnel.to_string()]);
    let mut site = new.admit(site);

    for (turn, uri) in ["/to-the-new", "/to-the-old"].into_iter().enumerate() {
        let (leader, follower) = if turn == 0 { (&mut old, &new) } else { (&mut new, &old) };
        wait_rows(follower, "pods", &["till"]);
        site.kill();
        follower.wait_offline("shop-1");
        let task = cli(follower, &format!("request --queue -c shop-1 -d work {uri}")).ok();
        leader.terminate().ok();
        home.wait_leader(&[follower]);
        assert_eq!(follower.json(&["get", "pods", "-c", "shop-1"])[0]["name"], "till");
        leader.start();
        leader.wait_ready();
        site.start();
        assert_eq!(leader.json(&["task", "wait", &task])["results"][0]["state"], "done");
        assert_eq!(shop.runs(uri), 1);
    }
}

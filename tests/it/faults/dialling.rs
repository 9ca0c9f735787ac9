//! Dials that hang, and names that do not resolve. A silent resolver is in the carrier's own tests.

use super::machine::set_hosts;
use crate::support::{BlackHole, Controller, Process};

#[test]
fn a_connect_that_hangs_times_out_and_holds_up_nothing_else() {
    let (root, hole) = (Controller::root(&[]), BlackHole::start());
    let site = Controller::site("site", format!("{hole},{}", root.tunnel), &root.token(&[]));
    let kubeconfig = site.scratch().join("kubeconfig");
    let text = format!(
        "{{apiVersion: v1, kind: Config, current-context: c, contexts: [{{name: c, context: {{cluster: c, user: u}}}}], \
         clusters: [{{name: c, cluster: {{server: 'https://{hole}', insecure-skip-tls-verify: true}}}}], \
         users: [{{name: u, user: {{token: t}}}}]}}"
    );
    std::fs::write(&kubeconfig, text).unwrap();
    let site = root.admit(site.with(&["-k", kubeconfig.to_str().unwrap(), "--heartbeat", "5s"]));

    let hung =
        Process::spawn(&mut root.operator(&["request", "-c", "site", "--timeout", "1h", "-o", "json", "/version"]));
    assert_eq!(root.request(&["-c", "site", "-d", "status", "/"])[0]["code"], 200);
    assert!(hung.is_running(), "the other request waited for the hung one");

    let result = hung.finish().json();
    assert!(result["outcome"] == "not-sent" && result["error"].to_string().contains(&hole.to_string()), "{result}");
    assert_eq!(site.metric("link_closes_total"), 0.0);
}

#[test]
fn dns_that_fails_at_boot_is_named_and_every_redial_asks_again() {
    let mut root = Controller::root(&[]);
    let port = root.tunnel.number();
    let mut site = Controller::site("site", format!("hub.test:{port}"), &root.token(&[]));
    set_hosts(&mut site, "");
    site.start();
    assert!(site.wait_unready("DNS").contains("hub.test"));
    assert!(site.wait_for_log("DNS").contains("hub.test"));

    set_hosts(&mut site, "127.0.0.1 hub.test");
    root.wait_answers("site");

    set_hosts(&mut site, "127.0.0.2 hub.test");
    root.set("-l", format!("127.0.0.2:{port}"));
    root.restart();
    root.wait_answers("site");
}

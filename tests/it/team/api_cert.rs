//! `--api-cert`: shown for its own names, and the fleet's certificate for any other.

use std::fs;

use super::{self_signed, words};
use crate::{fleet::curl::Credentials, roots::home::*, support::*};

#[test]
fn the_public_certificate_is_shown_for_its_names_by_every_root_and_read_again_when_it_changes() {
    let (home, folder) = (Home::start(), tempfile::tempdir().unwrap());
    let file = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    self_signed(folder.path(), "api", "DNS:*.fleet.test,DNS:fleet.test");
    let flags = ["--api-cert", &file("api.crt"), "--api-key", &file("api.key")];
    let leader = home.root(&STEADY).with(&flags).started();
    leader.wait_ready();
    let follower = home.root(&STEADY).with(&flags).started();
    assert_eq!(home.wait_leader(&[&leader, &follower]), 0);
    let page = |root: &Controller, host: &str, ca: &str| {
        let (port, mut curl) = (root.api.number(), tool("curl"));
        curl.args(["-sS", "--cacert", &file(ca), "--resolve", &format!("{host}:{port}:127.0.0.1")]);
        run(curl.arg(format!("https://{host}:{port}/")))
    };
    fs::copy(Credentials::none(&leader).file("ca"), file("fleet.crt")).unwrap();
    for (root, host, ca) in [
        (&leader, "fleet.test", "api.crt"),
        (&follower, "a.fleet.test", "api.crt"),
        (&leader, "localhost", "fleet.crt"),
    ] {
        assert!(page(root, host, ca).ok().contains("<title>clustercontroller"), "{host}");
    }
    let link = follower.cli(&["ui"]);
    assert!(
        link.ok().starts_with(&format!("https://fleet.test:{}/#/", leader.api.number()))
            && !link.stderr.contains("warn"),
        "{link:?}"
    );

    fs::copy(file("api.crt"), file("old.crt")).unwrap();
    self_signed(folder.path(), "next", "IP:127.0.0.1");
    fs::copy(file("next.crt"), file("api.crt")).unwrap();
    leader.wait_for_log("keeping the last good --api-cert");
    page(&leader, "fleet.test", "old.crt").ok();
    fs::copy(file("next.key"), file("api.key")).unwrap();
    eventually("the new certificate to be shown", || page(&leader, "127.0.0.1", "next.crt").success());
    // These credentials name the same address.
    leader.cli(&words("cluster list")).ok();
}

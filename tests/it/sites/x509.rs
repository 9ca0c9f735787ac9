//! The API's certificates and the users' keys, as strict clients and the last release see them.

use std::fs;

use super::{context::*, tools::*};
use crate::support::*;

/// A root, a site of the last release, and what a user was given before any rotation.
struct Fleet {
    root: Controller,
    site: Controller,
    credentials: Context,
    kubeconfig: Context,
}

impl Fleet {
    fn start(root: Controller) -> Self {
        let root = root.started();
        root.wait_ready();
        let site = Controller::site(SITE, &root.tunnel, &root.token(&[])).with(&["-k", Lab::shared(0).kubeconfig()]);
        let site = root.admit(site.released());
        let credentials = Context::new(&root.cli(&["user", "add", "ada", "--role", "admin"]).ok());
        let kubeconfig = Context::of_user(&root, &credentials, &[]);
        Self { root, site, credentials, kubeconfig }
    }

    /// Kubeconfigs that are made now: from the old credentials, from the admin's, and for a new user.
    fn new_kubeconfigs(&self) -> [Context; 3] {
        self.root.wait_answers(SITE);
        let add = ["user", "add", "bob", "--role", "admin", "--replace", "--contexts"];
        [
            Context::of_user(&self.root, &self.credentials, &[]),
            Context::of(&self.root, &["--no-prefix"]),
            Context::new(&self.root.cli(&add).ok()),
        ]
    }
}

#[track_caller]
fn assert_strict_clients_accept(contexts: &[&Context]) {
    for context in contexts {
        let (ca, name) = (context.file("ca.pem"), context.server_name().unwrap());
        let mut openssl = tool("openssl");
        openssl.args(["s_client", "-x509_strict", "-verify_return_error", "-CAfile", &ca, "-verify_hostname", name]);
        assert_holds(run(openssl.args(["-connect", context.address()])).ok(), "Verification: OK");
    }
    for library in Library::ALL {
        for (index, answer) in library.get(contexts, "/version").iter().enumerate() {
            assert!(answer.contains("gitVersion"), "{library:?}, context {index}: {answer}");
        }
    }
}

#[test]
fn strict_clients_accept_a_new_fleet_and_an_upgraded_one_through_a_rotation() {
    let released = || Controller::new("root").released();
    let mut fleets = [Controller::new("root"), released(), released()].map(Fleet::start);
    let Fleet { root, site, .. } = &mut fleets[2];
    root.rotate_ca_of_release([site]);
    fleets[1..].iter_mut().for_each(|fleet| fleet.root.upgrade());
    // As a thief of the first CA's key could run.
    let impostor = Controller::new("root");
    fleets[0].root.terminate().ok();
    run(tool("cp").arg("-a").arg(fleets[0].root.data_dir()).arg(impostor.data_dir())).ok();
    fleets[0].root.start();
    let impostor = impostor.started();
    let [new, upgraded, rotated_by_release] = &fleets;

    for is_rotated in [false, true] {
        if is_rotated {
            fleets.iter().for_each(|fleet| drop(fleet.root.cli(&["ca", "rotate"]).ok()));
            fleets.iter().for_each(|fleet| fleet.root.wait_ca_retired());
        }
        let made_now = fleets.each_ref().map(Fleet::new_kubeconfigs);
        let earlier = [&new.kubeconfig, &upgraded.kubeconfig];
        assert_strict_clients_accept(&made_now.iter().flatten().chain(earlier).collect::<Vec<_>>());
        // Its chain holds a CA that the last release signed with a key that is gone, so only lenient clients follow it.
        run(&mut rotated_by_release.kubeconfig.kubectl(Lab::shared(0), &["get", "--raw", "/version"])).ok();

        for Fleet { root, credentials, .. } in &fleets {
            let added = Context::new(&root.cli(&["user", "add", "cy", "--role", "viewer", "--replace"]).ok());
            let admin = Context::new(&fs::read_to_string(root.data_dir().join("admin.kubeconfig")).unwrap());
            for issued in [&added, &admin] {
                let (ca, certificate) = (issued.file("ca.pem"), issued.file("cert.pem"));
                run(tool("openssl").args(["verify", "-x509_strict", "-CAfile", &ca, &certificate])).ok();
            }
            for file in [&added, &admin, credentials].map(|issued| issued.file("kubeconfig")) {
                for mut cli in [tool(crate::support::released()), binary()] {
                    assert_holds(run(cli.args(["tree", "--credentials", &file])).ok(), SITE);
                }
            }
        }
    }

    impostor.wait_ready();
    let misled = Vec::from_iter(new.new_kubeconfigs().iter().chain([&new.kubeconfig]).map(|it| it.at(&impostor)));
    for library in Library::ALL {
        let mut answers = library.get(&misled.iter().collect::<Vec<_>>(), "/version");
        assert!(answers.pop().unwrap().starts_with("HTTP/1.1"), "the kubeconfig from before the rotation trusts it");
        for answer in answers {
            assert!(answer.contains("self-signed certificate in certificate chain"), "{library:?}: {answer}");
        }
    }
}

/// Java's clients look for this label, and BouncyCastle needs the curve's name in the key.
#[test]
fn every_kubeconfig_has_its_key_in_the_form_that_java_clients_know() {
    let mut root = Controller::new("root").released().started();
    root.wait_ready();
    let add = |root: &Controller, name| Context::new(&root.cli(&["user", "add", name, "--role", "admin"]).ok());
    let old = add(&root, "old");
    let new_cli = |options: &[&str]| {
        run(binary().args(["kubeconfig", "-c", "root", "--data-dir"]).arg(root.data_dir()).args(options))
    };
    let from_old_root = Context::new(&new_cli(&[]).ok());
    new_cli(&["--no-prefix"]).fails(1, "the root runs release 0.1.0");
    root.upgrade();
    root.wait_ready();

    let admin = Context::new(&fs::read_to_string(root.data_dir().join("admin.kubeconfig")).unwrap());
    for context in [admin, add(&root, "new"), Context::of_user(&root, &old, &["-c", "root"]), from_old_root] {
        let key = context.file("key.pem");
        assert!(fs::read_to_string(&key).unwrap().starts_with("-----BEGIN EC PRIVATE KEY-----\n"));
        assert_holds(run(tool("openssl").args(["asn1parse", "-in", &key])).ok(), "prime256v1");
        run(tool(released()).args(["ca", "status", "--credentials", &context.file("kubeconfig")])).ok();
    }
}

#[test]
fn a_client_that_checks_the_name_it_dials_accepts_each_api_name() {
    let root = Controller::root(&["--api-name", "fleet.example.com", "--api-name", "192.0.2.7,2001:db8::7"]);
    let admin = Context::of(&root, &["-c", "root"]);
    let dial = |host: &str| {
        let mut curl = tool("curl");
        curl.args(["-sSf", "--cacert", &admin.file("ca.pem"), "--connect-to", &format!("::{}", root.api)]);
        run(curl.arg(format!("https://{host}/")))
    };
    for host in ["fleet.example.com", "192.0.2.7", "[2001:db8::7]", "127.0.0.1"] {
        dial(host).ok();
    }
    dial("other.example.com").fails(60, "subject name");
    let mut wrong = Controller::new("root").with(&["--api-name", "fleet.example.com:8289"]);
    wrong.spawn().finish().fails(2, "without a port");
}

/// Whoever holds a token chooses the site's name, and the CA that kubeconfigs trust signs its certificate.
#[test]
fn a_site_cannot_pass_for_the_api_by_its_name() {
    let root = Controller::root(&["--api-name", "fleet.example.com"]);
    let admin = Context::of(&root, &["-c", "root"]);
    for name in ["clustercontroller", "fleet.example.com"] {
        let site = root.join(name, &root, &[]);
        let mut curl = tool("curl");
        curl.args(["-sS", "--cacert", &admin.file("ca.pem"), "--connect-to", &format!("::{}", site.tunnel)]);
        run(curl.arg(format!("https://{name}/"))).fails(60, "subject name");
    }
}

//! The files that kubectl is given: contexts without a prefix, `user add --contexts`, and what it is told to retry.

use std::io::{Read, Write};

use serde_json::{Value, json};

use super::{context::*, tools::*};
use crate::support::*;

/// Its `get --raw` drops the path of the server's URL, as every release before 1.34 does.
const OLD_KUBECTL: &str = "1.20.3";

/// An API server that says which path it was asked for, and as whom.
fn echo() -> Service {
    Service::start(|request, stream| {
        let seen = json!({"uri": request.uri, "user": request.header("impersonate-user")});
        respond(stream, 200, seen.to_string().as_bytes())
    })
}

/// The path of a kubeconfig for `api`, below the path `/base`.
fn kubeconfig_for(root: &Controller, api: &Service, base: &str) -> String {
    write(root.scratch(), base, kubeconfig(json!({"server": format!("http://{api}/{base}")}), json!({"token": "t"})))
}

#[test]
fn tools_that_drop_the_prefix_reach_each_cluster_without_one_and_are_told_so() {
    let (lab, api, root) = (Lab::shared(0), echo(), Controller::root(&[]));
    let longest = format!("{}.{}", "A_b".repeat(42), "x".repeat(126));
    let names = ["shop", "Shop", "shop_1.EU", "010", &longest];
    let _sites =
        Vec::from_iter(names.iter().enumerate().map(|(index, name)| {
            root.join(name, &root, &["-k", &kubeconfig_for(&root, &api, &format!("base{index}"))])
        }));
    let raw = |context: &Context| {
        run(&mut context.with_kubectl(lab.old_kubectl(OLD_KUBECTL), &["get", "--raw", "/api/v1?a=b"]))
    };
    let proxied = |context: &Context| {
        let (_proxy, url) = context.proxy(lab.program("kubectl"));
        run(tool("curl").arg("-sS").arg(format!("{url}/api/v1?a=b"))).json()
    };

    for (index, name) in names.iter().enumerate() {
        let context = Context::of(&root, &["-c", name, "--no-prefix"]);
        let seen = json!({"uri": format!("/base{index}/api/v1?a=b"), "user": null});
        assert_eq!((context.prefix(), raw(&context).json(), proxied(&context)), ("", seen.clone(), seen));
    }
    let prefixed = Context::of(&root, &["-c", "shop"]);
    raw(&prefixed).fails(1, "--no-prefix");
    let refusal = proxied(&prefixed);
    assert_eq!((&refusal["kind"], &refusal["code"]), (&json!("Status"), &json!(404)));
    assert_holds(&refusal["message"], "--no-prefix");
}

#[test]
fn roles_labels_and_the_audit_trail_are_the_same_without_a_prefix() {
    let api = echo();
    let (tree, _folder) = tree_with_api(&api, &[]);
    let root = &tree.root;
    root.cli(&["cluster", "label", SITE, "region=north"]).ok();
    let add = ["user", "add", "vera", "--role", "viewer", "-l", "region=north", "--contexts", "--no-prefix"];
    let unprefixed = Context::new(&root.cli(&add).ok());
    let prefixed = Context::of_user(root, &unprefixed, &[]);
    let calls = [("/api/v1/pods", "GET"), ("/api/v1/secrets", "GET"), ("/api/v1/pods", "DELETE"), ("/v1/fleet", "GET")];
    let answers = |context: &Context| calls.map(|(path, method)| context.curl(path, &["-X", method]).json());

    let expected = answers(&prefixed);
    assert_eq!(expected[0], json!({"uri": "/base/api/v1/pods", "user": "clustercontroller:vera"}));
    assert_eq!((&expected[1]["code"], &expected[2]["code"]), (&json!(403), &json!(403)));
    assert_eq!(answers(&unprefixed), expected);
    let trail = root.json(&["audit", "--user", "vera", "-c", SITE]);
    let entries =
        trail.as_array().unwrap().iter().map(|it| json!([it["action"], it["detail"], it["clusters"], it["code"]]));
    let entries: Vec<Value> = entries.collect();
    assert_eq!((entries.len(), &entries[..calls.len()]), (2 * calls.len(), &entries[calls.len()..]));

    // A browser that could resolve the server name would show its certificate to any page's call.
    assert_eq!(unprefixed.curl("/api", &["-H", "Origin: https://other.invalid"]).json()["code"], 403);
    let stranger = [
        "-sSk",
        "--connect-to",
        &format!("::{}", root.api),
        &format!("https://{}/", unprefixed.server_name().unwrap()),
    ];
    assert_eq!(run(tool("curl").args(stranger)).json()["code"], 401);

    // Nothing tells a cluster outside her labels from one that is gone.
    root.cli(&["cluster", "label", SITE, "region=south"]).ok();
    let hidden = eventually("her call to be answered", || unprefixed.curl("/api", &["-i"]).success());
    root.cli(&["cluster", "remove", SITE]).ok();
    let without_date =
        |ran: &Run| Vec::from_iter(ran.stdout.lines().filter(|line| !line.starts_with("date:")).map(str::to_owned));
    assert!(hidden.stdout.starts_with("HTTP/1.1 404"), "{hidden:?}");
    assert_eq!(without_date(&hidden), without_date(&unprefixed.curl("/api", &["-i"])));
}

#[test]
fn user_add_gives_a_file_for_kubectl_or_kubectl_says_what_to_run() {
    let (lab, root) = (Lab::shared(0), Controller::root(&[]));
    let add =
        |options: &[&str]| root.cli(&[&["user", "add", "ann", "--role", "viewer", "--replace"], options].concat());
    add(&["--contexts"]).fails(1, "join a site first");
    assert_eq!(root.json(&["user", "list"]), json!([]));
    for name in ["north", "south"] {
        root.cli(&["cluster", "import", name, "-k", lab.kubeconfig()]).ok();
        root.cli(&["cluster", "label", name, &format!("region={name}")]).ok();
    }

    let credentials = Context::new(&add(&[]).ok());
    let manifest = write(root.scratch(), "manifest", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n");
    for args in [&["get", "pods"][..], &["version"], &["apply", "-f", &manifest]] {
        run(&mut credentials.kubectl(lab, args)).fails(1, "run `clustercontroller kubeconfig").fails(1, "--contexts");
    }
    let file = Context::new(&add(&["--contexts", "-l", "region=south"]).ok());
    assert_eq!(file.prefix(), "/clusters/south");
    assert_holds(run(&mut file.kubectl(lab, &["auth", "whoami"])).ok(), "clustercontroller:ann");
    assert_eq!(run(&mut file.kubectl(lab, &["auth", "can-i", "get", "/version"])).ok(), "yes");
    assert_holds(run(&mut file.kubectl(lab, &["auth", "can-i", "--list"])).ok(), "/version");
    assert_holds(root.cli(&["tree", "--credentials", &file.file("kubeconfig")]).ok(), "south");

    let balancer = Tap::start(&root.api);
    let server = ["--server", &balancer.to_string()];
    let contexts = |text: String| run(&mut Context::new(&text).kubectl(lab, &["get", "--raw", "/version"]));
    let credentials = |text: String| root.cli(&["tree", "--credentials", &write(root.scratch(), "balanced", text)]);
    let passes_the_balancer = |call: &dyn Fn() -> Run| {
        let before = balancer.accepted();
        call().ok();
        assert!(balancer.accepted() > before);
    };
    passes_the_balancer(&|| contexts(root.cli(&[&["kubeconfig", "-c", "south"], &server[..]].concat()).ok()));
    passes_the_balancer(&|| contexts(add(&[&["--contexts", "-l", "region=south"], &server[..]].concat()).ok()));
    passes_the_balancer(&|| credentials(add(&server).ok()));

    let all: Value =
        serde_saphyr::from_str(add(&["--contexts", "-o", "json"]).json()["kubeconfig"].as_str().unwrap()).unwrap();
    assert_eq!(Vec::from_iter(all["contexts"].as_array().unwrap().iter().map(|it| &it["name"])), ["north", "south"]);
    // Her earlier file has just been revoked, and kubectl's first call shows only warnings.
    run(&mut file.kubectl(lab, &["--cache-dir", &file.file("empty"), "get", "pods"])).fails(1, "given new credentials");
}

/// Asserts this status, and whether it asks to be tried again.
#[track_caller]
fn assert_answers(context: &Context, code: u16, asks_to_retry: bool) {
    let ran = context.curl("/api", &["-i"]);
    let seen = (ran.stdout.starts_with(&format!("HTTP/1.1 {code}")), ran.stdout.contains("\r\nretry-after: "));
    assert_eq!(seen, (true, asks_to_retry), "{ran:?}");
}

#[test]
fn followers_carry_a_context_without_a_prefix_and_a_change_of_leader_is_retried() {
    // The lock has one name, so the lab cannot be shared.
    let (lab, api) = (Lab::start(), echo());
    let lease = ["-e", "--leader-elect-lease-duration=1h", "--leader-elect-renew-deadline=1m", "-k", lab.kubeconfig()];
    let mut leader = Controller::root(&lease);
    let followers =
        ["redirect", "proxy"].map(|mode| Controller::root(&[&lease[..], &["--follower-mode", mode]].concat()));
    let site = leader.join(SITE, &leader, &["-k", &kubeconfig_for(&leader, &api, "base")]);
    let (prefixed, unprefixed) = (Context::of(&leader, &[]), Context::of(&leader, &["--no-prefix"]));
    for follower in &followers {
        let (_proxy, url) = unprefixed.at(follower).proxy(lab.program("kubectl"));
        assert_eq!(run(tool("curl").arg("-sS").arg(format!("{url}/api"))).json()["uri"], "/base/api");
    }
    assert_answers(&prefixed.at(&followers[0]), 307, false);

    site.pause();
    leader.kill();
    for context in [unprefixed.at(&followers[0]), prefixed.at(&followers[1])] {
        assert_answers(&context, 503, true);
    }
    let waiting = prefixed.at(&followers[1]);
    Process::spawn(&mut waiting.kubectl(&lab, &["-v=4", "get", "--raw", "/api"])).wait_for_log("Got a Retry-After");

    // The new leader is no use until the site has found it.
    leader.start();
    leader.wait_ready();
    assert_answers(&prefixed, 503, true);
    site.resume();
    leader.wait_answers(SITE);
    drop(followers);
    let restart = |leader: &mut Controller| {
        leader.terminate().ok();
        leader.start();
        leader.wait_ready();
    };
    site.pause();
    restart(&mut leader);
    assert_answers(&prefixed, 503, true);
    site.resume();
    leader.wait_answers(SITE);

    // A site that was stopped is not worth a wait, also for the next leader.
    site.terminate().ok();
    leader.wait_offline(SITE);
    assert_answers(&prefixed, 503, false);
    restart(&mut leader);
    assert_answers(&prefixed, 503, false);
}

#[test]
fn a_user_with_too_many_streams_is_asked_to_retry() {
    const LIMIT: usize = 250;
    const BATCH: usize = 25;
    let api = Service::start(|request, stream| match request.uri.starts_with("/base/held") {
        true => stream.write_all(b"HTTP/1.1 200 \r\n\r\n").and_then(|()| stream.read(&mut [0])).map(drop),
        false => respond(stream, 200, b"{}"),
    });
    let root = Controller::root(&[]);
    let _site = root.join(SITE, &root, &["-k", &kubeconfig_for(&root, &api, "base")]);
    let vera = Context::new(&root.cli(&["user", "add", "vera", "--role", "viewer", "--contexts"]).ok());
    // In batches, as the root takes only so many handshakes at once from one address.
    let holders = Vec::from_iter((1..=LIMIT / BATCH).map(|batch| {
        let mut curl = tool("curl");
        curl.args(vera.curl_args(&format!("/held?[1-{BATCH}]"))).args(["--no-globoff", "-Z", "--parallel-immediate"]);
        let holder = Process::spawn(&mut curl);
        eventually("the streams to open", || {
            api.requests().iter().filter(|request| request.uri.starts_with("/base/held")).count() == batch * BATCH
        });
        holder
    }));
    assert_answers(&vera, 429, true);

    let kubectl = Process::spawn(&mut vera.kubectl(Lab::shared(0), &["-v=4", "get", "--raw", "/api"]));
    kubectl.wait_for_log("Got a Retry-After");
    drop(holders);
    assert_eq!(kubectl.finish().ok(), "{}");
}

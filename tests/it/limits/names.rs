//! The longest names of clusters, users and tasks, the most labels, and the deepest tree.

use serde_json::{Value, json};

use super::tools::*;
use crate::{fleet::curl::Credentials, support::*};

#[test]
fn every_command_takes_the_longest_names() {
    let (lab, web) = (Lab::shared(0), Service::echo());
    let root = Controller::root(&["--insecure"]);
    let relay = root.join_relay(&longest_name("relay"), &root, &[]);
    let (name, imported, plain) = (longest_name("site"), format!("{}a", "a.".repeat(126)), longest_name("plain"));
    let (destination, user) = ("d".repeat(63), format!("{:u<64}", "Ann.Lee@"));

    // The token alone names the site.
    let mut site = Controller::site(&name, &relay.tunnel, &root.token(&["--name", &name]));
    site.args.drain(..2);
    let (expose, action) = (format!("--expose={destination}={web}"), format!("--action={destination}=true"));
    site = site.with(&["-k", lab.kubeconfig(), &expose, &action]);
    run(&mut site.command(&["doctor"])).ok();
    let site = root.admit(site);
    root.cli(&["cluster", "import", &imported, "-k", lab.kubeconfig()]).ok();
    let _plain =
        Controller::new(&plain).with(&["-p", &root.tunnel.to_string(), "--insecure", "-k", lab.kubeconfig()]).started();
    root.wait_online(&plain);

    for cluster in [&name, &imported, &plain] {
        let task = root.cli(&["request", "--queue", "-c", cluster, "/version"]).ok();
        for command in [
            &["cluster", "get", cluster][..],
            &["cluster", "label", cluster, "a=b"],
            &["cluster", "set", cluster, "--relay", "false"],
            &["cluster", "list", "-c", cluster],
            &["tree"],
            &["request", "-c", &format!("{cluster},"), "/version"],
            &["task", "wait", &task],
            &["audit", "-c", cluster],
        ] {
            for format in ["text", "json"] {
                let shown = root.cli(&[command, &["-o", format]].concat()).ok();
                assert!(shown.contains(cluster), "{command:?}: {shown}");
            }
        }
        // Without the prefix, a TLS server name stands for the cluster, and DNS has its own limits for that.
        for form in [&[][..], &["--no-prefix"]] {
            let config =
                write(&root, "fleet.kubeconfig", root.cli(&[&["kubeconfig", "-c", cluster], form].concat()).ok());
            let listed = run(lab.program("kubectl").args(["--kubeconfig", &config, "get", "namespaces"]));
            assert!(listed.ok().contains("kube-system") && listed.stderr.is_empty(), "{form:?}: {listed:?}");
        }
    }
    for cluster in [&name, &imported] {
        eventually("its services", || root.cli(&["get", "services", "-c", cluster]).ok().contains(cluster));
    }
    let (_forward, address) = forward(&root, &name, &destination);
    assert_eq!(http_get(address, "/").unwrap().0, 200);

    let operator = Credentials::user(&root, &[&user, "--role", "operator"]);
    operator.cli(&["action", "run", &destination, "-c", &name]).ok();
    let refused = operator.call("GET", &format!("/clusters/{name}/api/v1/nodes"), "");
    assert!(refused.code == 403 && refused.body.contains(&format!("clustercontroller:{user}")), "{refused:?}");
    let task = |id: String| {
        let request = json!({"destination": destination, "uri": "/"});
        operator.call(
            "POST",
            "/v1/tasks",
            &json!({"id": id, "targets": {"clusters": name}, "request": request}).to_string(),
        )
    };
    assert_eq!(task("7".repeat(64)).json()["user"], user);
    task("7".repeat(65)).refuses(400, "up to 64");
    operator.cli(&["task", "wait", &"7".repeat(64)]).ok();
    assert!(root.cli(&["audit", "--user", &user]).ok().contains(&user));
    root.cli(&["user", "remove", &user]).ok();
    root.cli(&["user", "add", &format!("{user}u"), "--role", "viewer"]).fails(2, "up to 64");

    site.kill();
    root.wait_offline(&name);
    eventually("a metric of it", || http_get(root.metrics.address(), "/metrics").unwrap().1.contains(&name));
    let over = format!("{name}x");
    for command in [
        &["token", "create", "--name", &over][..],
        &["cluster", "import", &over, "-k", lab.kubeconfig()],
        &["cluster", "get", &over],
        &["request", "-c", &over, "/"],
        &["forward", &over, "web"],
        &["doctor", "-n", &over, "-p", &root.tunnel.to_string()],
    ] {
        root.cli(command).fails(2, "at most 253 characters");
    }
    for cluster in [&name, &imported, &plain] {
        root.cli(&["cluster", "remove", cluster]).ok();
    }
}

#[test]
fn a_cluster_has_64_labels_however_it_gets_them() {
    let (root, api) = (Controller::root(&[]), content_server());
    let (most, one_more) = (longest_labels(0..64), longest_labels(64..65));
    let count = |name| root.json(&["cluster", "get", name])["labels"].as_object().unwrap().len();
    let config = write(&root, "api.kubeconfig", kubeconfig(json!({"server": format!("http://{api}")})));

    let _site = root.admit(Controller::site("site", &root.tunnel, &root.token(&["--label", &most])));
    root.cli(&["cluster", "import", "cloud", "-k", &config, "--label", &most]).ok();
    let _other = root.join("other", &root, &[]);
    run(root.operator(&["cluster", "label", "other"]).args(most.split(','))).ok();
    assert_eq!(["site", "cloud", "other"].map(count), [64; 3]);
    let asked = root.request(&["-l", &most, "-d", "status", "/"]);
    assert_each(&asked, "cloud,other,site", |result| result["code"] == 200);

    root.token(&["--name", "site", "--replace", "--label", &most]);
    for command in [
        &["token", "create", "--label", &most, "--label", &one_more][..],
        &["token", "create", "--name", "site", "--replace", "--label", &one_more],
        &["cluster", "import", "cloud", "-k", &config, "--replace", "--label", &one_more],
        &["cluster", "label", "site", &one_more],
    ] {
        root.cli(command).fails(2, "at most 64 labels");
    }

    // A token's labels join those that the cluster has been given since, and it must still be possible to take some off.
    let first = format!("{}-", most.split('=').next().unwrap());
    root.cli(&["cluster", "label", "site", &first]).ok();
    let token = root.token(&["--name", "site", "--replace", "--label", "a=b"]);
    root.cli(&["cluster", "label", "site", "c=d"]).ok();
    let _new = root.admit(Controller::site("site", &root.tunnel, &token));
    root.cli(&["cluster", "set", "site", "--relay", "true"]).ok();
    root.cli(&["cluster", "label", "site", "e=f"]).fails(2, "at most 64 labels");
    root.cli(&["cluster", "label", "site", "c-"]).ok();
    assert_eq!(count("site"), 64);
}

#[test]
fn all_works_32_links_deep_with_the_longest_names() {
    let (lab, web, root) = (Lab::shared(0), content_server(), Controller::root(&["--insecure"]));
    let token = root.token(&["--relay"]);
    let below = |parent: &Controller, depth: usize| {
        Controller::site(&longest_name(depth), &parent.tunnel, &token).with(&["--failover", "configured"])
    };
    let mut chain = Vec::<Controller>::new();
    for depth in 1..32 {
        chain.push(below(chain.last().unwrap_or(&root), depth).started());
        chain[depth - 1].wait_ready();
    }
    let flags = ["-k", lab.kubeconfig(), "--expose", &format!("web={web}"), "--action", "sum=sha256sum", "--insecure"];
    let deepest = root.admit(below(&chain[30], 32).with(&flags));
    let name = &deepest.name;

    let everyone = root.request(&["--all", "-d", "status", "/"]);
    assert!(everyone.len() == 32 && everyone.iter().all(|result| result["code"] == 200), "{everyone:?}");
    let audited = eventually("the request's entry", || {
        root.json(&["audit"]).as_array().unwrap().iter().find(|entry| entry["clusterCount"] == 32).cloned()
    });
    assert_eq!(audited["clusters"].as_array().unwrap().len(), 20);
    let status = root.cli(&["request", "-c", name, "-d", "status", "/"]).json();
    let tree = root.json(&["tree", "--no-probe"]);
    let length = |path: &Value| path.as_array().unwrap().len();
    assert_eq!((length(&status["path"]), length(&tree[32]["path"]), &tree[32]["depth"]), (33, 33, &json!(32)));

    let large = format!("/text/{}", 64 * KIB);
    let task = root.cli(&["request", "--queue", "-c", name, "-d", "web", &large]).ok();
    for results in [root.request(&["-c", name, "-d", "web", &large]), task_results(&root, &task)] {
        assert_each(&results, name, |result| body_of(result) == content("text", 64 * KIB));
    }
    root.cli(&["action", "run", "sum", "-c", name]).ok();
    assert_eq!(Credentials::admin(&root).call("GET", &format!("/clusters/{name}/version"), "").code, 200);
    let (_forward, address) = forward(&root, name, "web");
    assert_eq!(http_get(address, &large).unwrap().1.len(), 64 * KIB);
    eventually("its services", || root.cli(&["get", "services", "-c", name]).ok().contains("kubernetes"));
    // Each site renews, and the old CA retires early only if all have.
    root.cli(&["ca", "rotate"]).ok();
    root.wait_for_log("retired=1");

    let too_deep = below(&deepest, 33).started();
    too_deep.wait_unready("at most 32 deep");
    let plain = Controller::new("plain").with(&["-p", &deepest.tunnel.to_string(), "--insecure"]).started();
    plain.wait_for_log("over 32 links");
}

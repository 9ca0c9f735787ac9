//! A site that runs in a real pod takes `config/chart`, which holds its own controller, as an app.

use std::{
    fs, io,
    net::{Shutdown, TcpListener, TcpStream},
    thread,
};

use super::*;

const IMAGE: &str = "localhost/clustercontroller";

/// Passes connections from the lab's bridge, which pods can reach, to an address on loopback. Gives its own address.
fn forward(lab: &Lab, target: String) -> (String, u16) {
    let bridge = format!("10.213.{}.1", fs::read_to_string(lab.data_dir().join("subnet")).unwrap().trim());
    let listener = TcpListener::bind((bridge.as_str(), 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for (pod, host) in listener.incoming().filter_map(|pod| pod.ok().zip(TcpStream::connect(&target).ok())) {
            for (mut from, mut to) in [(pod.try_clone().unwrap(), host.try_clone().unwrap()), (host, pod)] {
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            }
        }
    });
    (bridge, port)
}

/// With the tags 1 and 2. The lab has no Service for its API server, so the entry point forwards a port to it.
fn import_image(lab: &Lab, dir: &Path) {
    let (bridge, port) = forward(lab, lab.address());
    let start = format!(
        "busybox nc -ll -p 6443 -e busybox nc {bridge} {port} &
         until busybox netstat -ltn | busybox grep -q :6443; do :; done
         KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT=6443 exec clustercontroller \"$@\""
    );
    let layer = r#"umask 022; mkdir -p root/bin; cp "$(command -v busybox)" root/bin
        strip -o root/bin/clustercontroller "$0"
        ldd "$0" | grep -o '/[^ ]*' | xargs cp --parents --dereference -t root; chmod -R a+rX root
        tar -C root -cf layer.tar .; sha256sum layer.tar | cut -c-64"#;
    let digest = run(tool("sh").args(["-ec", layer, BINARY]).current_dir(dir)).ok();
    let config = json!({
        "os": "linux", "architecture": architecture(),
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
        "config": {"Env": ["PATH=/bin"], "Entrypoint": ["busybox", "sh", "-c", start, "sh"]},
    });
    let tags = [1, 2].map(|tag| format!("{IMAGE}:{tag}"));
    let manifest = json!([{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]);
    fs::write(dir.join("config.json"), config.to_string()).unwrap();
    fs::write(dir.join("manifest.json"), manifest.to_string()).unwrap();
    let import = r#"tar -c layer.tar config.json manifest.json | ctr -a "$0" -n k8s.io images import --no-unpack -"#;
    run(tool("sh").args(["-ec", import]).arg(lab.data_dir().join("containerd.sock")).current_dir(dir)).ok();
}

#[test]
fn a_site_upgrades_its_own_chart_after_a_trial_and_never_removes_itself() {
    let (lab, root) = (Lab::shared_node(), Controller::root(&[]));
    import_image(lab, root.scratch());
    let _changing = HOST_ADDRESSES.write();
    let kubectl = |line: &str| lab.kubectl(&Vec::from_iter(["-n", "own"].into_iter().chain(line.split(' ')))).ok();
    let (bridge, port) = forward(lab, root.tunnel.to_string());
    let (token, chart) = (root.token(&[]), source("config/chart"));
    let values = format!(
        "--set=role=site,site.name=own,site.parents={{{bridge}:{port}}},site.token={token},\
         site.adminRole=cluster-admin,image={IMAGE}:1"
    );
    let mut helm = lab.program("helm");
    helm.env("KUBECONFIG", lab.kubeconfig()).args(["install", "-n", "own", "--create-namespace", "till", &values]);
    run(helm.arg(&chart)).ok();
    root.wait_online("own");
    let apply =
        |more: &str| run(apply_chart(&root, lab, "own", "own", &chart).args(["--adopt", &values, "--set", more]));
    let pods = || kubectl("get pods -o jsonpath={.items[*].metadata.uid}");
    let first = pods();

    apply("site.inventory=true").ok();
    assert_failed(&apply("settings.heartbeat=often"), &["which runs this site, is unchanged", "often"]);
    eventually("the trial's pod to go", || pods() == first);

    apply(&format!("image={IMAGE}:2")).ok();
    assert_eq!(kubectl("get pods -o jsonpath={.items[*].spec.containers[0].image}"), format!("{IMAGE}:2"));

    let needed = "get deployments,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings -o name";
    let own =
        || Vec::from_iter(kubectl(needed).lines().filter(|it| it.contains("clustercontroller")).map(String::from));
    let before = own();
    root.cli(&["app", "delete", "till", "--yes"]).ok();
    eventually("the app to be removed", || root.cli(&["app", "status", "till"]).code != 0);
    assert_eq!(own(), before);
    assert_eq!(kubectl("get secrets -l app.kubernetes.io/name -o name"), "secret/clustercontroller-identity");
    assert_eq!(root.request(&["-c", "own", "/api/v1/namespaces/own/secrets"])[0]["code"], 200);
    kubectl("delete deployments --all --cascade=foreground");
}

//! Real containerd runs real pods, two hops from a registry that it has no route to.

use std::{fs, os::fd::OwnedFd, path::Path};

use serde_json::json;

use crate::support::*;

/// A layer with busybox and a file that says `greeting`, and the digest of its tar.
fn layer(dir: &Path, greeting: &str) -> (Vec<u8>, String) {
    let build = r#"mkdir -p bin && cp "$(command -v busybox)" bin && echo "$0" >greeting && tar -cf layer bin greeting && gzip -1kf layer"#;
    run(tool("sh").args(["-ec", build, greeting]).current_dir(dir)).ok();
    (fs::read(dir.join("layer.gz")).unwrap(), sha256(&fs::read(dir.join("layer")).unwrap()))
}

#[test]
fn containerd_runs_a_pod_by_tag_and_by_digest_and_again_with_the_link_cut() {
    // The root and the registry share a network that has only its own loopback. One forwarder leads into it.
    let (lab, centre) = (Lab::shared_node(), Network::new());
    let (registry, mut root) = (Registry::start_with(centre.wrapper()), Controller::new("root"));
    root.wrapper = centre.wrapper();
    root.spawn().wait_for_log("leading");
    let (wrapper, port) = (centre.wrapper(), root.tunnel.address().port().to_string());
    let way_in = Server::start(move |socket| {
        let mut nc = tool(&wrapper[0]);
        nc.args(&wrapper[1..]).args(["busybox", "nc", "127.0.0.1", &port]);
        nc.stdin(OwnedFd::from(socket.try_clone()?)).stdout(OwnedFd::from(socket)).status().map(drop)
    });
    let relay = root.admit(Controller::site("relay", &way_in, &root.token(&["--relay"])));
    let link = Tap::start(&relay.tunnel);
    let shop = MirrorSite::join(&root, "shop", &link, &["-k", lab.kubeconfig()]);
    assert!(std::net::TcpStream::connect(registry.to_string()).is_err());

    let (own, tar) = layer(root.scratch(), "hello from the registry");
    let own = registry.push_image("team/app", None, architecture(), &[(&own, tar)]);
    let other = registry.push_image("team/app", None, "s390x", &[(&random_bytes(1, 8 << 20), sha256(b""))]);
    let index = registry.push_index("team/app", "1", &[other, own]);
    registry.add_to(&root, "/team", &[]);
    let hosts = lab.data_dir().join("certs.d").join(registry.to_string());
    let config = root.cli(&["registry", "config", "containerd", "--mirror", &shop.mirror.to_string()]).ok();
    fs::create_dir_all(&hosts).and_then(|()| fs::write(hosts.join("hosts.toml"), config)).unwrap();

    lab.kubectl(&["create", "namespace", "mirror"]).ok();
    eventually("the account", || lab.kubectl(&["-n", "mirror", "get", "serviceaccount", "default"]).success());
    let ctr = |args: &[&str]| {
        run(tool("ctr").arg("-a").arg(lab.data_dir().join("containerd.sock")).args(["-n", "k8s.io"]).args(args)).ok()
    };
    let run_pod = |name: &str, reference: &str| {
        let container = json!({"name": "main", "image": format!("{registry}/team/app{reference}"), "command": ["/bin/busybox", "cat", "/greeting"]});
        let spec = json!({"restartPolicy": "Never", "terminationGracePeriodSeconds": 0, "containers": [container]});
        lab.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "mirror"}, "spec": spec}).to_string());
        eventually(name, || {
            let logs = lab.kubectl(&["-n", "mirror", "logs", name]);
            logs.stdout.contains("hello from the registry").then_some(()).ok_or(logs)
        });
        lab.kubectl(&["-n", "mirror", "delete", "pod", name]).ok();
        // The next pod must get every byte from the mirror again.
        let images = ctr(&["images", "list"]);
        let names = images.lines().filter(|row| row.contains(&index)).map(|row| row.split(' ').next().unwrap());
        ctr(&Vec::from_iter(["images", "remove", "--sync"].into_iter().chain(names)));
        eventually("containerd to drop the image", || !ctr(&["content", "list", "-q"]).contains(&index));
    };
    run_pod("by-tag", ":1");
    run_pod("by-digest", &format!("@{index}"));
    assert!(link.bytes() < 4 << 20, "the other platform travelled: {}", link.bytes());
    // With a node to ask, `image pull` takes its platform.
    let pulled = root.json(&["image", "pull", &format!("{registry}/team/app:1"), "-c", "shop", "--wait"]);
    assert!(pulled[0]["totalBytes"].as_u64().is_some_and(|bytes| bytes < 4 << 20), "{pulled}");

    link.refuse();
    eventually("the site to be cut off", || shop.site.readiness().is_err());
    run_pod("cut-off-by-tag", ":1");
    run_pod("cut-off-by-digest", &format!("@{index}"));
}

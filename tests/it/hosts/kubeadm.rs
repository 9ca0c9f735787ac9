//! The sample action, with real kubeadm, as far as that goes without a node to spare.

use std::{fs, path::Path};

use crate::support::*;

const ACTION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/actions/kubeadm");
const GUIDE: &str = include_str!("../../../docs/install.md");

/// The site sees `$0` as /etc, and an empty /var/lib.
const PRIVATE_FILES: &str = r#"mount --bind "$0" /etc && mount -t tmpfs none /var/lib && exec "$@""#;

#[test]
fn the_sample_action_checks_a_config_and_writes_a_control_plane() {
    let (root, lab) = (Controller::root(&[]), Lab::shared(1));
    let kubeadm = lab.program("kubeadm");
    let bin = Path::new(kubeadm.get_program()).parent().unwrap();
    assert!(bin.join("kubeadm").exists(), "kubeadm is not in {}; put it beside kubectl", bin.display());

    let mut site = Controller::site("cp-1", &root.tunnel, &root.token(&[]));
    let etc = site.scratch().join("etc");
    fs::create_dir(&etc).unwrap();
    site.wrapper = ["unshare", "--mount", "sh", "-c", PRIVATE_FILES, etc.to_str().unwrap()].map(String::from).into();
    let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
    let (check, files) = (format!("check='{ACTION}' check"), format!("files='{ACTION}' files"));
    let join = format!("join-config=env KUBECONFIG='{}' '{ACTION}' join-config", lab.kubeconfig());
    let _site = root.admit(site.env("PATH", path).with(&["--action", &check, "--action", &files, "--action", &join]));
    let act = |name: &str, body: &str| {
        let args = ["action", "run", name, "-c", "cp-1", "--body", "-", "-o", "json"];
        run_with_input(&mut root.operator(&args), body.as_bytes())
    };
    let said = |run: Run, stream: &str| run.json()[stream].as_str().unwrap().to_owned();

    let config =
        GUIDE.split("```").find_map(|block| block.strip_prefix("yaml\n").filter(|b| b.contains("kubeadm"))).unwrap();
    let wrong = act("files", &config.replace("podSubnet: 10.244.0.0/16", "podSubnet: everywhere"));
    wrong.fails(1, "1 failed");
    assert!(said(wrong, "stderr").contains("podSubnet"));
    assert!(said(act("check", ""), "stderr").contains("the body is empty"));
    act("check", config).ok();
    assert!(!etc.join("kubernetes").exists());

    act("files", config).ok();
    assert!(etc.join("kubernetes/pki/ca.crt").exists() && etc.join("kubernetes/admin.conf").exists());
    let manifest = fs::read_to_string(etc.join("kubernetes/manifests/kube-controller-manager.yaml")).unwrap();
    assert!(manifest.contains("--cluster-cidr=10.244.0.0/16"), "{manifest}");

    let printed = act("join-config", "");
    printed.ok();
    let join = said(printed, "stdout");
    assert!(join.contains(&format!("apiServerEndpoint: \"{}\"", lab.address())), "{join}");
    act("check", &join).ok();
}

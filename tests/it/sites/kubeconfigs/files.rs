//! Kubeconfigs as distributions and people write them, their merging, and the way to their server, beside kubectl.

use std::{fs, os::unix::fs::PermissionsExt, sync::mpsc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    comparison::{Table, Verdict::*},
    front::Front,
    pki::Pki,
    proxy, token,
};
use crate::{sites::tools::kubeconfig, support::*};

fn port(lab: &Lab) -> String {
    lab.address().rsplit(':').next().unwrap().to_owned()
}

fn admin() -> Value {
    json!({"client-certificate": "admin.crt", "client-key": "admin.key"})
}

/// The files in `shapes` have each distribution's layout, and are filled with its kind of key and certificate.
#[test]
fn a_site_takes_the_kubeconfig_of_each_distribution() {
    let lab = Lab::shared(1);
    let pki = Pki::new(lab);
    let (mut table, mut front) = (Table::new(lab, &pki), Front::default());
    let token = token(lab, "default", "distributions");
    let client = |name| pki.certificate(name).by("lab").with("extendedKeyUsage=clientAuth");
    client("rsa").key("rsa:2048").with("keyUsage=critical,digitalSignature,keyEncipherment").issue();
    client("ec").issue();
    client("ed").key("ed25519").issue();
    pki.certificate("v1").by("lab").key("rsa:2048").issue();
    pki.certificate("rancher").by("lab").with("subjectAltName=DNS:localhost").issue();
    let rancher = front.add_tls(&pki, "rancher.crt", "");
    let output = json!({
        "kind": "ExecCredential", "apiVersion": "client.authentication.k8s.io/v1beta1", "spec": {"interactive": false},
        "status": {"expirationTimestamp": "2999-01-01T00:00:00Z", "token": token},
    });
    let plugin = pki.write("cloud-plugin", format!("#!/bin/sh\necho '{output:#}'\n"));
    fs::set_permissions(plugin, fs::Permissions::from_mode(0o755)).unwrap();

    let old_form = |name: &str| pki.openssl(&format!("pkey -traditional -in {name}.key"));
    let talos_key = pki.text("ed.key").replace("PRIVATE", "ED25519 PRIVATE").into_bytes();
    let ca = pki.data("lab.crt");
    let folded: Vec<_> = ca.as_bytes().chunks(76).map(|line| str::from_utf8(line).unwrap()).collect();
    for (name, shape, chain, key) in [
        ("kubeadm", "kubeadm", "rsa.crt", old_form("rsa")),
        ("k3s and RKE2", "k3s", "ec.crt lab.crt", old_form("ec")),
        ("MicroK8s", "microk8s", "v1.crt", old_form("v1")),
        ("kind", "kind", "rsa.crt", old_form("rsa")),
        ("k0s", "k0s", "rsa.crt", old_form("rsa")),
        ("Talos", "talos", "ec.crt", old_form("ec")),
        ("Talos with Ed25519", "talos", "ed.crt", talos_key),
        ("AKS", "aks", "rsa.crt", old_form("rsa")),
        ("minikube", "minikube", "ec.crt", Vec::new()),
        ("Rancher", "rancher", "ec.crt", Vec::new()),
        ("EKS", "eks", "ec.crt", Vec::new()),
        ("GKE", "gke", "ec.crt", Vec::new()),
    ] {
        let text = fs::read_to_string(source(&format!("tests/it/sites/kubeconfigs/shapes/{shape}.yaml"))).unwrap();
        let text = (text.replace("@PORT@", &port(lab)).replace("@FRONT@", &rancher.to_string()))
            .replace("@CA@", &ca)
            .replace("@FOLDED_CA@", &folded.join("\\\n      "))
            .replace("@CERTIFICATE@", &pki.data(chain))
            .replace("@KEY@", &BASE64_STANDARD.encode(key))
            .replace("@TOKEN@", &token)
            .replace("@FOLDER@", pki.folder().to_str().unwrap());
        let row = table.row(name, Accepted, &text);
        if text.contains("exec:") {
            row.runs_a_program();
        }
    }
    let _front = front.start(&pki, lab, &table.root);
    table.compare();
}

#[test]
fn a_site_reads_and_merges_files_as_kubectl_does() {
    let lab = Lab::shared(1);
    let pki = Pki::new(lab);
    let mut table = Table::new(lab, &pki);
    let server = format!("https://{}", lab.address());
    let clusters =
        format!("clusters:\n- name: c\n  cluster:\n    server: {server}\n    certificate-authority: lab.crt\n");
    let users = "users:\n- name: u\n  user:\n    client-certificate: admin.crt\n    client-key: admin.key\n";
    let contexts = "contexts:\n- name: x\n  context:\n    cluster: c\n    user: u\n";
    let body = format!("current-context: x\n{clusters}{users}{contexts}");
    let whole = format!("apiVersion: v1\nkind: Config\n{body}");
    let changed = |from: &str, to: &str| {
        assert!(whole.contains(from), "{from}");
        whole.replacen(from, to, 1)
    };
    let unused = |list: &str, entry: &str| changed(&format!("{list}:\n"), &format!("{list}:\n- {entry}\n"));
    let authority = |field: &str| changed("certificate-authority: lab.crt", field);
    let inline = |data: &str| authority(&format!("certificate-authority-data: {data}"));
    let ca = pki.data("lab.crt");
    let json = kubeconfig(json!({"server": server, "certificate-authority": "lab.crt"}), admin());
    let anchors = format!("x-base: &base\n  server: {server}\n{}", changed(&format!("server: {server}"), "<<: *base"));
    let odd_plugin =
        "{name: o, user: {exec: {interactiveMode: '', provideClusterInfo: null, env: [{name: A, value: null}]}}}";
    for (name, verdict, text) in [
        ("no kind or apiVersion", Accepted, body.clone()),
        ("another kind", Refused("is not a kubeconfig"), changed("Config", "Pod")),
        ("another apiVersion", Refused("is not a kubeconfig"), changed("v1", "v2")),
        ("empty", Refused("it is empty"), String::new()),
        (
            "no current-context",
            Refused("no current-context"),
            unused("contexts", "{name: o}").replace("current-context: x", ""),
        ),
        ("JSON with tabs", Accepted, json.replace("  ", "\t")),
        ("a byte order mark and CRLF", Accepted, format!("\u{feff}{}", whole.replace('\n', "\r\n"))),
        ("comments and markers", Accepted, format!("# café\n---\n{whole}...\n")),
        ("a second document", Accepted, format!("{whole}---\ncurrent-context: other\n")),
        ("a second document that is no kubeconfig", Accepted, format!("{whole}---\n- a\n")),
        ("anchors and merge keys", Accepted, anchors),
        ("a key twice", Accepted, format!("current-context: old\n{whole}")),
        ("unknown fields", Accepted, format!("colour: red\n{}", changed("    server", "    colour: [1]\n    server"))),
        ("incomplete extensions", Accepted, format!("{whole}extensions: [{{name: a}}]\npreferences: null\n")),
        ("a tab", Refused("indents with a tab"), changed("    server", "\tserver")),
        ("a map for a list", Refused("at line"), changed("- name: c", "  name: c")),
        ("a number for a name", OnlyWeAccept, whole.replace(": c\n", ": 1\n")),
        ("an unused context with no cluster", Accepted, unused("contexts", "{name: o, context: {user: u}}")),
        (
            "an unused context as kubectl leaves it",
            Accepted,
            unused("contexts", "{name: o, context: {cluster: '', user: ''}}"),
        ),
        ("an unused entry with no name", Accepted, unused("clusters", "cluster: {server: 'https://o'}")),
        ("an unused entry that is null", Accepted, unused("users", "null")),
        (
            "an unused cluster with a missing CA",
            Accepted,
            unused("clusters", "{name: o, cluster: {certificate-authority: absent}}"),
        ),
        (
            "an unused provider with no config",
            Accepted,
            unused("users", "{name: o, user: {auth-provider: {name: gcp, config: null}}}"),
        ),
        ("an unused plugin that is incomplete", Accepted, unused("users", odd_plugin)),
        (
            "the cluster twice",
            Refused("twice"),
            unused("clusters", &format!("{{name: c, cluster: {{server: '{server}'}}}}")),
        ),
        ("an unused name twice", OnlyWeAccept, unused("users", "{name: o}\n- {name: o}")),
        ("a context that is gone", Refused("no context"), changed("current-context: x", "current-context: gone")),
        ("a context with no cluster", Refused("names no cluster"), changed("    cluster: c\n", "")),
        ("null clusters", Refused("no cluster"), changed(&clusters, "clusters: null\n")),
        ("no users", Refused("no user"), changed(users, "")),
        (
            "a path through the parent folder",
            Accepted,
            authority(&format!("certificate-authority: ../{}/lab.crt", pki.folder().file_name().unwrap().display())),
        ),
        ("a path with a tilde", Refused("~/lab.crt is unreadable"), authority("certificate-authority: ~/lab.crt")),
        ("a CA in lines of base64", Accepted, inline(&format!("|\n      {}\n      {}", &ca[..76], &ca[76..]))),
        ("a CA that is not in base64", Refused("not base64"), inline(&json!(pki.text("lab.crt")).to_string())),
        ("a CA in base64 twice", Refused("in base64 once"), inline(&BASE64_STANDARD.encode(&ca))),
        ("a CA that kubectl has hidden", Refused("--raw"), inline("DATA+OMITTED")),
        (
            "a CA twice",
            Refused("both certificate-authority and"),
            inline(&format!("{ca}\n    certificate-authority: lab.crt")),
        ),
        ("no check, in the words of YAML 1.1", Accepted, authority("insecure-skip-tls-verify: yes")),
        (
            "no check, and a CA",
            Refused("and insecure-skip-tls-verify"),
            inline(&format!("{ca}\n    insecure-skip-tls-verify: true")),
        ),
    ] {
        table.row(name, verdict, text);
    }
    // As PowerShell's `>` writes it.
    let utf16: Vec<_> = format!("\u{feff}{whole}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    table.row("UTF-16", Accepted, utf16);

    pki.certificate("elsewhere").by("lab").issue();
    let elsewhere = users.replace("admin", "../elsewhere");
    let [whole, no_context, parts, empty, other_user, other_context, hollow, broken] = [
        ("whole", whole.clone()),
        ("no-context", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\nclusters: null\nusers: null\n".into()),
        ("parts", format!("{clusters}{contexts}")),
        ("empty", String::new()),
        ("folder/user", format!("current-context: x\n{elsewhere}")),
        ("other-context", "current-context: gone\n".into()),
        ("hollow", "clusters: [{name: c}]\n".into()),
        ("broken", "users: [\n".into()),
    ]
    .map(|(name, text)| pki.write(name, text));
    let absent = pki.path("absent");
    for (name, verdict, files) in [
        ("an empty current-context first", Accepted, &[&*no_context, &whole][..]),
        ("files that are missing, empty, unnamed or repeated", Accepted, &[&absent, "", &empty, &whole, &whole]),
        ("entries from several files, each with its own folder", Accepted, &[&parts, &other_user]),
        ("the first user wins", Accepted, &[&other_user, &whole]),
        ("the second user loses", Accepted, &[&whole, &other_user]),
        ("the first current-context wins", Refused("no context"), &[&other_context, &whole]),
        ("the first entry wins whole", Refused("has no server"), &[&hollow, &whole]),
        ("a broken second file", Refused("/broken is not a valid"), &[&whole, &broken]),
        ("only missing files", Refused("no such file"), &[&absent, &absent]),
    ] {
        table.row_of_files(name, verdict, files);
    }
    table.compare();
}

#[test]
fn a_site_finds_the_way_to_its_server_as_kubectl_does() {
    let lab = Lab::shared(1);
    let pki = Pki::new(lab);
    let (mut table, mut front) = (Table::new(lab, &pki), Front::default());
    let (address, port, token) = (lab.address(), port(lab), token(lab, "default", "addresses"));
    // Like `kubectl proxy`, and like a login before one.
    let adds_token = format!("proxy_set_header Authorization 'Bearer {token}';");
    let plain = front.add(&adds_token);
    pki.certificate("front").by("lab").with("subjectAltName=DNS:localhost").issue();
    let basic = BASE64_STANDARD.encode("me:p@ss");
    let login = format!("if ($http_authorization != 'Basic {basic}') {{ return 401; }} {adds_token}");
    let login = front.add_tls(&pki, "front.crt", &login);

    let at = |server: String| json!({"server": server, "certificate-authority": "lab.crt"});
    let named = |host: &str, name: &str| json!({"server": format!("https://{host}:{port}"), "certificate-authority": "lab.crt", "tls-server-name": name});
    let password = json!({"username": "me", "password": "p@ss"});
    for (name, verdict, cluster, user) in [
        ("a trailing slash", Accepted, at(format!("https://{address}/")), admin()),
        ("capitals", Accepted, at(format!("HTTPS://LOCALHOST:{port}")), admin()),
        ("no scheme, for TLS", OnlyWeAccept, at(address.clone()), admin()),
        ("no scheme, for a plain server", Accepted, json!({"server": format!("127.0.0.1:{plain}")}), json!({})),
        ("a plain server", Accepted, json!({"server": format!("http://127.0.0.1:{plain}")}), Value::Null),
        ("TLS to a plain server", Refused("its answer is not TLS"), at(format!("https://127.0.0.1:{plain}")), admin()),
        ("a port that is no number", Refused("not a URL"), at("https://127.0.0.1:port".into()), admin()),
        ("a path and a slash", Accepted, at(format!("https://localhost:{login}/k8s/clusters/c-1/")), password.clone()),
        ("a password in the URL", Accepted, at(format!("https://me:p%40ss@localhost:{login}")), admin()),
        ("tls-server-name", Accepted, named("0.0.0.0", "localhost"), admin()),
        ("tls-server-name as an address", Accepted, named("localhost", "127.0.0.1"), admin()),
        ("a wrong tls-server-name", Refused("and not for other.test"), named("localhost", "other.test"), admin()),
        ("a wrong address", Refused("tls-server-name"), at(format!("https://0.0.0.0:{port}")), admin()),
    ] {
        table.row(name, verdict, kubeconfig(cluster, user));
    }
    let no_user = kubeconfig(json!({"server": format!("http://127.0.0.1:{plain}")}), json!({}));
    table.row(
        "a plain server, and a user that is gone",
        Accepted,
        no_user.replace(r#""user": "it""#, r#""user": "gone""#),
    );
    let no_authority = kubeconfig(json!({"server": format!("https://{address}")}), admin());
    table.row("the system's CAs", Accepted, &no_authority).env("SSL_CERT_FILE", pki.path("lab.crt"));
    table.row("none of the system's CAs", Refused("which is not trusted"), &no_authority);

    // A proxy that is down shows who goes through it. 0.0.0.0 reaches this machine, and is not loopback to anyone.
    let (up, down) = (proxy(mpsc::channel().0), table.closed.to_string());
    let (parent, through_it) = (table.root.tunnel.to_string(), Refused("the proxy"));
    for (verdict, host, proxy, exempt) in [
        (Accepted, "127.0.0.1", &down, ""),
        (Accepted, "localhost", &down, ""),
        (Accepted, "0.0.0.0", &up.to_string(), ""),
        (through_it, "0.0.0.0", &down, ""),
        (Accepted, "0.0.0.0", &down, "a.test, 0.0.0.0"),
        (Accepted, "0.0.0.0", &down, "0.0.0.0/8"),
        (Accepted, "0.0.0.0", &down, &format!("0.0.0.0:{port}")),
        (through_it, "0.0.0.0", &down, "0.0.0.0:1,10.0.0.0/8"),
    ] {
        let row = table.row(
            &format!("{host} with NO_PROXY={exempt}"),
            verdict,
            kubeconfig(named(host, "localhost"), admin()),
        );
        row.env("HTTPS_PROXY", format!("http://{proxy}")).env("NO_PROXY", format!("{exempt},{parent}"));
    }
    let remote = kubeconfig(named("0.0.0.0", "localhost"), admin());
    table.row("lower case, and no scheme", through_it, &remote).env("https_proxy", &down).env("no_proxy", &parent);
    table.row("HTTP_PROXY", Accepted, &remote).env("HTTP_PROXY", &down).env("ALL_PROXY", &down);
    let mut own_proxy = at(format!("https://{address}"));
    own_proxy["proxy-url"] = format!("http://{down}").into();
    table.row("proxy-url, which exempts nothing", through_it, kubeconfig(own_proxy, admin())).env("NO_PROXY", "*");

    let _front = front.start(&pki, lab, &table.root);
    table.compare();
}

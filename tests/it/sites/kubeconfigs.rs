//! Each ordinary kind of kubeconfig, and a pod's account, against a real API server. The modules below compare a site
//! with kubectl and curl.

mod comparison;
mod credentials;
mod files;
mod front;
mod pki;
mod servers;

use std::{
    fs,
    io::{self, BufReader, Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::mpsc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::tools::*;
use crate::support::*;

const NAMESPACE: &str = "kubeconfigs";

/// Whom the API server takes a cluster's controller for.
fn whoami(root: &Controller, cluster: &str) -> Result<String, Vec<Value>> {
    let review = br#"{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}"#;
    let uri = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    let request = ["request", "-o", "json", "-c", cluster, "-X", "POST", "--body", "-", uri];
    let results = run_with_input(&mut root.operator(&request), review).json_lines();
    let name = |result: &Value| {
        let review: Value = serde_json::from_str(result["body"].as_str()?).ok()?;
        Some(review["status"]["userInfo"]["username"].as_str()?.rsplit(':').next()?.to_owned())
    };
    results.first().and_then(name).ok_or(results)
}

#[track_caller]
fn becomes(root: &Controller, kind: &str, name: &str) {
    eventually(&format!("{kind} to act as {name}"), || match whoami(root, SITE) {
        Ok(seen) if seen == name => Ok(()),
        other => Err(other),
    });
}

fn token(lab: &Lab, namespace: &str, account: &str) -> String {
    lab.kubectl(&["-n", namespace, "create", "serviceaccount", account]).ok();
    lab.kubectl(&["-n", namespace, "create", "token", account]).ok()
}

fn plugin(folder: &Path, name: &str, status: &Value) {
    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
    write(folder, &format!("{name}.json"), credential.to_string());
}

/// A forward proxy for HTTP and SOCKS5, which tells where it was asked to connect, and with what password.
fn proxy(asked: mpsc::Sender<(String, Option<String>)>) -> Server {
    Server::start(move |mut client| {
        let mut bytes = [0; 10];
        client.peek(&mut bytes)?;
        let (target, password, reply) = if bytes[0] == 5 {
            client.read_exact(&mut bytes[..3]).and_then(|()| client.write_all(&[5, 0]))?;
            client.read_exact(&mut bytes)?;
            let [.., a, b, c, d, high, low] = bytes;
            (format!("{a}.{b}.{c}.{d}:{}", u16::from_be_bytes([high, low])), None, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0][..])
        } else {
            let request = read_request(&mut BufReader::new(&client))?;
            let password = request.header("proxy-authorization").map(str::to_owned);
            (request.uri, password, &b"HTTP/1.1 200 OK\r\n\r\n"[..])
        };
        let mut server = TcpStream::connect(&target)?;
        let _ = asked.send((target, password));
        client.write_all(reply)?;
        let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
        std::thread::spawn(move || io::copy(&mut from, &mut to));
        io::copy(&mut server, &mut client).map(drop)
    })
}

#[test]
fn every_kind_of_credentials_works_and_follows_its_files() {
    let lab = Lab::shared(1);
    lab.kubectl(&["create", "namespace", NAMESPACE]).ok();
    let [ann, bob] = ["ann", "bob"].map(|account| token(lab, NAMESPACE, account));
    let admin = lab.kubectl(&["config", "view", "--raw", "-o", "json"]).json();
    let (cluster, user) = (&admin["clusters"][0]["cluster"], &admin["users"][0]["user"]);
    let pem = |data: &Value| String::from_utf8(BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap();
    let [ca, certificate, key] =
        [&cluster["certificate-authority-data"], &user["client-certificate-data"], &user["client-key-data"]].map(pem);

    let root = Controller::root(&[]);
    let folder = root.scratch();
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for (name, text) in [("ca.crt", &ca), ("admin.crt", &certificate), ("admin.key", &key)] {
        write(folder, name, windows(text));
    }
    write(folder, "token", format!("{ann}\n"));
    let script =
        write(folder, "plugin.sh", "#!/bin/sh\necho \"$KUBERNETES_EXEC_INFO\" >\"$IN/info\"; cat \"$IN/$1.json\"\n");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    plugin(folder, "token", &json!({"token": "not yet valid"}));
    plugin(folder, "expiring", &json!({"token": ann, "expirationTimestamp": "2000-01-01T00:00:00Z"}));
    plugin(folder, "certificate", &json!({"clientCertificateData": certificate, "clientKeyData": key}));
    let exec = |output: &str| {
        json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "IfAvailable", "provideClusterInfo": true,
            "command": "./plugin.sh", "args": [output], "env": [{"name": "IN", "value": folder}],
        }})
    };
    let with = |field: &str, value: Value| {
        let mut changed = cluster.clone();
        changed[field] = value;
        changed
    };

    let file = write(folder, "config", windows(&fs::read_to_string(lab.kubeconfig()).unwrap()));
    let mut site = root.join(SITE, &root, &["-k", &file]);
    assert_eq!(whoami(&root, SITE).unwrap(), "admin");
    // Each kind acts as someone other than the one before it, so a file that was not read again shows.
    let switch = |kind: &str, cluster: &Value, user: Value, name: &str| {
        write(folder, "config", kubeconfig(cluster.clone(), user));
        becomes(&root, kind, name);
    };
    switch("a token file", cluster, json!({"tokenFile": "token", "token": "stale"}), "ann");
    write(folder, "token", &bob);
    becomes(&root, "a renewed token file", "bob");

    write(folder, "config", format!("users: [{{user: {{token: {ann}\n"));
    eventually("the broken file to be noticed", || {
        assert_eq!(whoami(&root, SITE).unwrap(), "bob");
        site.log().contains("keeping the last good Kubernetes credentials")
    });

    let by_file =
        json!({"server": cluster["server"], "certificate-authority": "ca.crt", "tls-server-name": "localhost"});
    switch("files", &by_file, json!({"client-certificate": "admin.crt", "client-key": "admin.key"}), "admin");
    let insecure = json!({"server": lab.address(), "insecure-skip-tls-verify": true});
    switch("oidc", &insecure, json!({"auth-provider": {"name": "oidc", "config": {"id-token": bob}}}), "bob");
    switch("a plugin's certificate", cluster, exec("certificate"), "admin");
    // The plugin may be running again, and writing the file anew.
    eventually("the plugin's info", || fs::read_to_string(folder.join("info")).unwrap().contains(&lab.address()));
    switch("a plugin's token", cluster, exec("expiring"), "ann");
    plugin(folder, "expiring", &json!({"token": bob}));
    becomes(&root, "a plugin whose token has expired", "bob");
    write(folder, "config", kubeconfig(cluster.clone(), exec("token")));
    eventually("a 401", || whoami(&root, SITE).is_err_and(|results| results[0]["code"] == 401));
    plugin(folder, "token", &json!({"token": ann}));
    becomes(&root, "a plugin whose token was refused", "ann");

    let (asked, connects) = mpsc::channel();
    let proxy = proxy(asked);
    let proxied = with("proxy-url", json!(format!("http://me:p%40ss@{proxy}")));
    let mut acting = user.clone();
    acting["as"] = json!("carol");
    switch("a proxy, and `as`", &proxied, acting, "carol");
    switch("socks5", &with("proxy-url", json!(format!("socks5://{proxy}"))), json!({"token": bob}), "bob");
    let connects: Vec<_> = connects.try_iter().collect();
    assert_eq!(connects[0], (lab.address(), Some("Basic bWU6cEBzcw==".into())));
    assert!(connects.contains(&(lab.address(), None)), "{connects:?}");

    write(folder, "config", kubeconfig(with("tls-server-name", json!("wrong.example")), user.clone()));
    let refused = eventually("the wrong name to be refused", || whoami(&root, SITE).err());
    assert_holds(&refused[0]["error"], "wrong.example");
    let log = site.terminate().stderr;
    assert!([&ann, &bob, "p%40ss", "p@ss", "PRIVATE"].iter().all(|secret| !log.contains(secret)), "{log}");

    // The first file to name a thing wins, and a missing one is skipped.
    let first = write(folder, "first", json!({"users": [{"name": "admin", "user": {"token": ann}}]}).to_string());
    site.args.retain(|arg| arg != "-k" && *arg != file);
    site.variables.remove("CLUSTERCONTROLLER_KUBE_CONFIG");
    let mut site =
        site.env("KUBECONFIG", format!("{first}:{}/absent:{}", folder.display(), lab.kubeconfig())).started();
    becomes(&root, "$KUBECONFIG", "ann");
    site.terminate();
    site.variables.remove("KUBECONFIG");

    // A mount namespace of its own lets the site find an account where a pod has it.
    let account = folder.join("account");
    fs::create_dir(&account).unwrap();
    for (name, text) in [("ca.crt", &*ca), ("namespace", NAMESPACE), ("token", &bob)] {
        write(&account, name, text);
    }
    let group = format!("--group=system:serviceaccounts:{NAMESPACE}");
    lab.kubectl(&["-n", NAMESPACE, "create", "rolebinding", "own", "--clusterrole=cluster-admin", &group]).ok();
    let script = r#"mount -t tmpfs none /var/run && mkdir -p /var/run/secrets/kubernetes.io &&
        ln -s "$0" /var/run/secrets/kubernetes.io/serviceaccount && exec "$@""#;
    site.wrapper = ["unshare", "-rm", "sh", "-c", script, account.to_str().unwrap()].map(str::to_owned).into();
    let address = lab.address();
    let (host, port) = address.split_once(':').unwrap();
    let _pod = site.env("KUBERNETES_SERVICE_HOST", host).env("KUBERNETES_SERVICE_PORT", port).started();
    becomes(&root, "a pod's account", "bob");
    write(&account, "token", &ann);
    becomes(&root, "a pod's renewed token", "ann");
}

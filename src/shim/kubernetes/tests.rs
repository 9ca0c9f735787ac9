use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::{source::Places, *};

const SECRET: &str = "hunter2";

fn write(folder: &TempDir, name: &str, text: &str) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    path
}

fn config(cluster: Value, user: Value) -> String {
    let config = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "me", "namespace": "shop"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "me", "user": user}],
    });
    config.to_string()
}

fn open(folder: &TempDir, text: &str) -> Result<Kube, KubeError> {
    Kube::find(Some(&write(folder, "config", text))).map(Option::unwrap)
}

#[test]
fn credentials_are_looked_for_in_order() {
    let folder = TempDir::new().unwrap();
    let full = config(json!({"server": "http://a"}), json!({}));
    let (home, k3s) = (write(&folder, "home", &full), write(&folder, "k3s", &full));
    let mut places = Places {
        variable: vec!["variable".into()],
        service: Some(("fd00::1".into(), "443".into())),
        account: folder.path().into(),
        files: vec![home.clone(), k3s.clone()],
    };
    let token = write(&folder, "token", SECRET);
    let found = |flag: Option<&str>, places: &Places| Source::find(flag.map(Path::new), places).unwrap();
    let file = |path: &Path| Some(Source::Files(vec![path.into()]));

    assert_eq!(found(Some("none"), &places), None);
    assert_eq!(found(Some("flag"), &places), file(Path::new("flag")));
    assert_eq!(found(None, &places), file(Path::new("variable")));
    places.variable.clear();
    let pod = Source::Pod { server: "https://[fd00::1]:443".into(), account: folder.path().into() };
    assert_eq!(found(None, &places), Some(pod));
    fs::remove_file(token).unwrap();
    assert_eq!(found(None, &places), file(&home));
    write(&folder, "home", "apiVersion: v1\nclusters: null\ncurrent-context: \"\"\n");
    assert_eq!(found(None, &places), file(&k3s));
    fs::remove_file(k3s).unwrap();
    assert_eq!(found(None, &places), None);
}

#[test]
fn a_wrong_kubeconfig_is_named_and_never_quoted() {
    let folder = TempDir::new().unwrap();
    let server = || json!({"server": "https://a", "insecure-skip-tls-verify": true});
    let user = |user| config(server(), user);
    let cluster = |cluster| config(cluster, json!({"token": SECRET}));
    write(&folder, "key", &format!("-----BEGIN EC PRIVATE KEY-----{SECRET}\n"));
    for (text, fault) in [
        (String::new(), "it is empty"),
        ("kind: Config".into(), "no current-context"),
        (format!("users:\n- name: a\n  user: {SECRET}\n"), "at line 3"),
        (format!("users: [{{token: {SECRET}\n"), "not a valid kubeconfig"),
        ("users:\n\t- name: a".into(), "with a tab"),
        ("current-context: gone".into(), "no context \"gone\""),
        (user(json!({})).replace(r#""name":"me""#, r#""name":"you""#), "no user \"me\""),
        (cluster(json!({})), "no server"),
        (cluster(json!({"server": "ftp://a"})), "not a URL"),
        (cluster(json!({"server": "https://a:99999"})), "not a URL"),
        (cluster(json!({"server": format!("https://me:{SECRET}@a:b")})), "not a URL"),
        (cluster(json!({"server": "https://a", "certificate-authority": "absent"})), "absent is unreadable"),
        (cluster(json!({"server": "https://a", "certificate-authority-data": "*"})), "not base64"),
        (cluster(json!({"server": "https://a", "certificate-authority-data": "YQ=="})), "no PEM certificate"),
        (cluster(json!({"server": "http://a", "proxy-url": format!("ftp://me:{SECRET}@b")})), "proxy-url"),
        (cluster(json!({"server": "http://a", "tls-server-name": "a b"})), "tls-server-name"),
        (user(json!({"client-key": "key"})), "needs both"),
        (user(json!({"client-key": "key", "client-certificate": "key"})), "holds a private key, and no certificate"),
        (user(json!({"client-key": format!("LS0tLS1CRUdJTiBF{SECRET}"), "client-certificate": "key"})), "key-data"),
        (user(json!({"client-key": format!("-----BEGIN {SECRET}"), "client-certificate": "key"})), "key-data"),
        (user(json!({"token": format!("{SECRET}\n{SECRET}")})), "line break"),
        (user(json!({"tokenFile": "absent"})), "tokenFile"),
        (user(json!({"auth-provider": {"name": "azure"}})), "auth-provider"),
    ] {
        let error = open(&folder, &text).err().unwrap_or_else(|| panic!("accepted: {text}")).to_string();
        assert!(error.contains(fault) && error.contains("/config") && !error.contains(SECRET), "{error}");
        assert!(!error.contains("104, 117"), "the secret as numbers: {error}");
    }
    let absent = Kube::find(Some(&folder.path().join("absent"))).err().unwrap().to_string();
    assert!(absent.contains("no such file") && absent.contains("-k none"), "{absent}");
}

/// Kubernetes has dropped basic authentication, so only a stand-in can show that it is sent.
#[tokio::test]
async fn kubes_client_sends_a_password_below_the_servers_path_and_only_once() {
    let (folder, listener) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let server = json!({"server": format!("http://{}/k8s/c1/", listener.local_addr().unwrap())});
    let kube = open(&folder, &config(server, json!({"username": "me", "password": SECRET, "token": ""}))).unwrap();
    assert_eq!((kube.namespace(), kube.in_pod()), ("shop", false));
    let serve = async {
        let (mut stream, mut head) = (listener.accept().await.unwrap().0, Vec::new());
        while !head.ends_with(b"\r\n\r\n") {
            assert!(stream.read_buf(&mut head).await.unwrap() > 0);
        }
        stream.write_all(b"HTTP/1.1 503 \r\nretry-after: 0\r\ncontent-length: 0\r\n\r\n").await.unwrap();
        String::from_utf8(head).unwrap()
    };
    let client = kube.client();
    let (response, head) = tokio::join!(client.send(Request::get("/api?a").body(Vec::new().into()).unwrap()), serve);
    assert_eq!(response.unwrap().status(), 503);
    assert!(
        head.starts_with("GET /k8s/c1/api?a ") && head.contains("authorization: Basic bWU6aHVudGVyMg==\r\n"),
        "{head}"
    );
}

#[tokio::test]
async fn a_plugin_that_fails_is_named_without_its_output() {
    let folder = TempDir::new().unwrap();
    let exec = |command: &str, script: String| {
        config(json!({"server": "http://127.0.0.1:1"}), json!({"exec": {"command": command, "args": ["-c", script]}}))
    };
    fs::set_permissions(write(&folder, "plain", ""), fs::Permissions::from_mode(0o644)).unwrap();
    for (text, fault) in [
        (exec("sh", format!("echo {SECRET}; echo log in first >&2; exit 3")), "log in first"),
        (exec("sh", format!("echo {SECRET}")), "printed no ExecCredential"),
        (exec("./plain", SECRET.into()), "does not start"),
    ] {
        let error = open(&folder, &text).unwrap().check().await.unwrap_err().to_string();
        assert!(error.contains(fault) && !error.contains(SECRET), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_plugin_or_a_handshake_that_hangs_has_a_deadline() {
    let (folder, silent) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let server = json!({"server": silent.local_addr().unwrap(), "insecure-skip-tls-verify": true});
    for (user, fault) in [
        (json!({"exec": {"command": "sleep", "args": ["600"]}}), "did not finish in 30 s"),
        (json!({}), "the connect timed out after 10s"),
    ] {
        let kube = open(&folder, &config(server.clone(), user)).unwrap();
        let failed = kube.send(Request::new(client::whole(Bytes::new())), None).await.unwrap_err();
        assert!(!failed.may_have_run && failed.reason.to_string().contains(fault), "{failed:?}");
    }
}

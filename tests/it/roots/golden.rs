//! This release reads all that earlier ones stored. `tests/golden/README.md` describes the copies.

use std::{
    collections::BTreeSet,
    fs,
    io::{Read, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use regex::Regex;
use serde_json::Value;
use tempfile::TempDir;

use crate::{faults::machine::set_clock, fleet::curl::Credentials, support::*};

fn releases() -> Vec<PathBuf> {
    let entries = fs::read_dir(source("tests/golden")).unwrap().map(|entry| entry.unwrap().path());
    let folders = Vec::from_iter(entries.filter(|path| path.is_dir()));
    assert!(!folders.is_empty());
    folders
}

/// A copy of one release's files, and a network where the addresses in them are free.
struct Golden {
    folder: TempDir,
    network: Network,
}

impl Golden {
    fn unpack(release: &Path) -> Self {
        let folder = tempfile::tempdir().unwrap();
        run(tool("cp").arg("-rT").arg(release).arg(folder.path())).ok();
        run(tool("gzip").arg("-dr").arg(folder.path())).ok();
        Self { folder, network: Network::new() }
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap().trim().to_owned()
    }

    /// With the stored folder and config of this name, on the day that they were made.
    fn start(&self, name: &str, args: &[&str]) -> Controller {
        let mut controller = Controller::new("root").with(args);
        controller.variables = [("CLUSTERCONTROLLER_DATA_DIR".into(), self.path(name).into())].into();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
        set_clock(&mut controller, self.read("made").parse::<i64>().unwrap() + 60 - now);
        controller.wrapper = self.network.wrapper();
        controller.wrapper.extend(["env".into(), format!("--chdir={}", self.path(""))]);
        controller.spawn();
        controller
    }

    /// With the credentials that the earlier release issued.
    fn cli(&self, root: &Controller, credentials: &str, line: &str) -> Run {
        let mut command = root.operator(&Vec::from_iter(line.split(' ').chain(["-o", "json"])));
        run(command.envs(&root.variables).env("CLUSTERCONTROLLER_CREDENTIALS", self.path(credentials)))
    }

    /// Starts the root, and checks that it shows what the earlier release did.
    fn root(&self, from: &str) -> Controller {
        let root = self.start("root", &["--config", "root.toml"]);
        eventually("the stored inventory", || {
            assert!(root.is_running(), "the root does not start from {from}");
            self.cli(&root, ADMIN, "get pods")
                .success()
                .and_then(|it| if it.json()[0].is_null() { Err(it) } else { Ok(()) })
        });
        let shown: Value = serde_json::from_str(&self.read("shown.json")).unwrap();
        for (line, earlier) in shown.as_object().unwrap() {
            let output = self.cli(&root, ADMIN, line).ok();
            let now = serde_json::Deserializer::from_str(&output).into_iter::<Value>().map(Result::unwrap).collect();
            assert!(holds(&now, earlier), "from {from}, `{line}` shows\n{now}\nand not\n{earlier}");
        }
        root
    }

    fn restore(&self, backup: &str) {
        fs::remove_dir_all(self.path("root")).unwrap();
        run(binary().args(["restore", &self.path(backup), "-k", "none", "--data-dir", &self.path("root")])).ok();
    }
}

const ADMIN: &str = "admin.kubeconfig";

/// A later release may add fields, and items at the end of a list.
pub fn holds(now: &Value, earlier: &Value) -> bool {
    match earlier {
        Value::Object(fields) => fields.iter().all(|(name, field)| now.get(name).is_some_and(|it| holds(it, field))),
        Value::Array(items) => items.iter().enumerate().all(|(at, item)| now.get(at).is_some_and(|it| holds(it, item))),
        _ => now == earlier,
    }
}

#[test]
fn a_fleet_goes_on_from_what_each_release_stored() {
    for release in releases() {
        let golden = Golden::unpack(&release);
        // Each start of the root writes its own anew.
        fs::copy(golden.path("root/admin.kubeconfig"), golden.path(ADMIN)).unwrap();
        let root = golden.root("its data folder");
        let has_apps = Path::new(&golden.path("site/apps")).exists();
        if has_apps {
            // No API server answers, but the site takes up its app, and the root its rollout.
            let config = r#"{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
                clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}], users: [{name: u, user: {token: t}}]}"#;
            fs::write(golden.path("kubeconfig"), config).unwrap();
        }
        let kube = if has_apps { "kubeconfig" } else { "none" };
        let (shop, token) = (golden.start("site", &["--config", "site.toml", "-k", kube]), golden.read("token"));
        let late =
            golden.start("late", &["-n", "late", "-p", "127.0.0.1", "-l", "none", "-k", "none", "--token", &token]);
        eventually("the stored site, and one with the stored token, to answer the stored viewer", || {
            golden.cli(&root, "viewer.kubeconfig", "request -c test-only-shop,late -d status /").success()
        });
        // Had it run again, it would print another home.
        let task = golden.cli(&root, ADMIN, &format!("task wait {}", golden.read("task-in-flight"))).json();
        let ran: Value = serde_json::from_str(task["results"][0]["body"].as_str().unwrap()).unwrap();
        assert_eq!(ran["stdout"], "/golden\n", "{task}");
        if Path::new(&golden.path("site/images.json")).exists() {
            // No registry runs here, so the image can only come from what the site stored.
            let mut skopeo = tool("nsenter");
            skopeo.args(&golden.network.wrapper()[1..]).env("HOME", golden.path("home"));
            skopeo.args(["skopeo", "--insecure-policy", "copy", "--src-tls-verify=false"]);
            run(skopeo.args(["docker://127.0.0.1:5000/test-only/app:1", &format!("dir:{}", golden.path("image"))]))
                .ok();
        }
        if has_apps {
            eventually("the site to look after its app", || {
                let status = golden.cli(&root, ADMIN, "app status till").json();
                let row = &status["clusters"][0];
                (status["state"] == "complete" && row["revision"] == 2 && row["state"] == "degraded")
                    .then_some(())
                    .ok_or(status)
            });
        }
        if Path::new(&golden.path("login.json")).exists() {
            golden.cli(&root, "login.json", "request -c test-only-shop -d status /").ok();
            assert!(golden.cli(&root, ADMIN, "webhook list").json()[0]["waiting"].as_u64().unwrap() > 0);
        }
        if Path::new(&golden.path("site/upgrade")).exists() {
            let status = golden.cli(&root, ADMIN, "upgrade status").json();
            assert!(
                status["state"] == "rolled-back" && status["reason"].to_string().contains("exit code 7"),
                "{status}"
            );
        }
        for log in [root, shop, late].map(|controller| controller.terminate().stderr) {
            assert!(
                !["damaged", "ignored", "passed over", "left alone"].iter().any(|fault| log.contains(fault)),
                "{log}"
            );
        }

        golden.restore("backup");
        drop(golden.root("the backup"));

        let (lab, secrets) = (Lab::shared(1), golden.path("secrets.json"));
        lab.kubectl(&["create", "--validate=false", "-f", &secrets]).ok();
        let mut export = binary();
        export.args(["backup", &golden.path("exported"), "--store", "kubernetes", "-k", lab.kubeconfig()]);
        run(export.args(["--data-dir", &golden.path("elsewhere")])).ok();
        lab.kubectl(&["delete", "--wait=false", "-f", &secrets]).ok();
        golden.restore("exported");
        golden.root("the Secrets");
    }
}

/// An operator's `forward` may be of another release than the root.
#[test]
fn a_forwarded_connection_keeps_its_bytes() {
    let (greeter, closed) = (Server::start(|mut stream| stream.write_all(b"hello")), Port::claim());
    let root = Controller::root(&["--expose", &format!("greeter={greeter},closed={closed}")]);
    let admin = Credentials::admin(&root);
    for (target, start) in [("greeter", "200\nhello"), ("closed", "502 cannot reach closed")] {
        let mut curl = admin.curl("GET", &format!("/v1/clusters/root/forward?target={target}"));
        let reply = run(curl.args(["-i", "-H", "Connection: Upgrade", "-H", "Upgrade: clustercontroller-forward"]));
        let (head, bytes) = reply.stdout.split_once("\r\n\r\n").unwrap_or_default();
        assert!(head.starts_with("HTTP/1.1 101") && bytes.starts_with(start), "{reply:?}");
    }
}

#[test]
fn the_link_of_a_forward_keeps_its_bytes() {
    let greeter = Server::start(|mut stream| stream.read_exact(&mut [0; 3]).and_then(|()| stream.write_all(b"hello")));
    let root = Controller::root(&["--expose", &format!("greeter={greeter}")]);
    let mut link = Wire::connect(&root, &root.admin_tls());
    link.send("GET /v1/clusters/root/forward?target=greeter HTTP/1.1\r\nHost: root\r\n");
    link.send("Connection: Upgrade\r\nUpgrade: clustercontroller-link\r\n\r\n");
    link.wait_for(b"HTTP/1.1 101");
    let batch = |frames: &[u8]| [&[0x82, 0x80 | frames.len() as u8, 0, 0, 0, 0], frames].concat();

    // A message on lane 1 opens stream 5, and the reply on that says 200.
    link.send(batch(b"\x03\x01\x0c\x01\x05\xfb\x07\x01\x00\x04\x04root\x00\x00"));
    link.wait_for(b"\x02\x05\x07\x00\x00\x00\x03\x00\xc8\x00");
    link.send(batch(b"\x02\x05\x03ann\x08\x05"));
    link.wait_for(b"\x02\x05\x05hello");
}

fn found(pattern: &str, text: &str) -> Vec<String> {
    let each = |all: regex::Captures| Vec::from_iter(all.iter().skip(1).flatten().map(|it| it.as_str())).join(" ");
    Regex::new(pattern).unwrap().captures_iter(text).map(each).collect()
}

/// Each table, document and sealed format in the code, with its version if it has its own.
fn formats_in_the_code() -> BTreeSet<String> {
    let mut formats = BTreeSet::new();
    for file in files_below("src").iter().filter(|file| file.extension().is_some_and(|kind| kind == "rs")) {
        let code = fs::read_to_string(file).unwrap();
        let code = code.split("#[cfg(test)]\nmod tests").next().filter(|_| !file.ends_with("tests.rs")).unwrap_or("");
        let versioned = found(r#"const (?:TABLE|NAME): &str = "([^"]+)";\s+const VERSION: u32 = (\d+);"#, code);
        assert_eq!(versioned.len(), found(r"impl (Record|Document) for", code).len(), "in {}", file.display());
        formats.extend(versioned);
        formats.extend(found(r#"Format \{\s+kind: "([^"]+)",\s+version: (\d+)"#, code));
        for table in found(r"\.put\(\s*([A-Z_]+),", code) {
            formats.insert(found(&format!(r#"const {table}: &str = "([^"]+)""#), code).remove(0));
        }
    }
    formats
}

fn formats_in(golden: &Golden) -> Vec<String> {
    let json = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).ok();
    let sealed = |bytes: &[u8]| found(r"^clustercontroller (\w+) (\d+)\n", &String::from_utf8_lossy(bytes));
    let backup = fs::read(golden.path("backup")).unwrap();
    let mut formats = sealed(&backup);
    let mut records = &backup[backup.iter().position(|byte| *byte == b'\n').unwrap() + 1..backup.len() - 32];
    while !records.is_empty() {
        let (table, _key, value): (String, String, Option<Vec<u8>>) =
            bincode::decode_from_std_read(&mut records, bincode::config::standard()).unwrap();
        let value = value.unwrap();
        formats.extend(json(&value).map(|record| format!("{table} {}", record["version"])));
        formats.extend(sealed(&value).into_iter().chain([table]));
    }
    for secret in json(golden.read("secrets.json").as_bytes()).unwrap()["items"].as_array().unwrap() {
        formats.extend(sealed(&STANDARD.decode(secret["data"]["content"].as_str().unwrap()).unwrap()));
    }
    for path in ["root", "site"].iter().flat_map(|folder| files_below(&golden.path(folder))) {
        let (name, bytes) = (path.file_stem().unwrap().display(), fs::read(&path).unwrap());
        formats.extend(json(&bytes).map(|document| format!("{name} {}", document["version"])));
        formats.extend(sealed(&bytes));
    }
    formats
}

#[test]
fn every_stored_format_has_a_golden_copy() {
    let kept = BTreeSet::from_iter(releases().iter().flat_map(|release| formats_in(&Golden::unpack(release))));
    let written = formats_in_the_code();
    assert!(["clusters 1", "journal 1", "pack 1", "task-answers"].iter().all(|format| written.contains(*format)));
    let missing = Vec::from_iter(written.difference(&kept));
    assert!(missing.is_empty(), "no golden copy holds {missing:?}; tests/golden/README.md says how to add one");
}

/// "Formats at a site" in `docs/development.md` says why, and what to do instead.
#[test]
fn no_format_of_a_site_has_changed() {
    let folders = ["edge", "mirror", "reconciler", "services", "upgrade"];
    let code =
        folders.iter().flat_map(|it| files_below(&format!("src/{it}"))).map(|it| fs::read_to_string(it).unwrap());
    let versions = Vec::from_iter(code.flat_map(|code| found(r"const [A-Z_]*VERSION: u32 = (\d+);", &code)));
    assert!(versions.len() >= 8 && versions.iter().all(|version| version == "1"), "{versions:?}");
}

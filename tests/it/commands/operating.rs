//! `token`, `tree`, `cluster` and `request`, for people and for scripts.

use std::io::Read;

use serde_json::json;

use super::words;
use crate::support::*;

const BINARY_BODY: &[u8] = b"\xff\x00\x1b[2J";
const HOSTILE_BODY: &str = "\x1b]0;title\x07one\nrelay  200  0ms  forged";

fn service() -> Service {
    Service::start(|request, stream| match request.uri.as_str() {
        "/binary" => respond(stream, 200, BINARY_BODY),
        "/hostile" => respond(stream, 200, HOSTILE_BODY.as_bytes()),
        "/missing" => respond(stream, 404, b"no such thing"),
        "/silent" => stream.read(&mut [0]).map(drop),
        _ => respond(stream, 200, &request.body),
    })
}

/// The first `count` cells of each row.
fn cells(table: &str, count: usize) -> Vec<String> {
    table.lines().map(|row| row.split_whitespace().take(count).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn tokens_are_made_listed_and_deleted_with_credentials_saved_any_way() {
    let root = Controller::root(&[]);
    let created = root.cli(&words("token create --ttl 90m --uses 2 --name a --relay --label x=1,y=2"));
    let token = created.ok();
    assert_eq!(created.fails(0, "only one site at a time can be a").stdout.lines().count(), 1);
    let id = token.split('.').nth(1).unwrap();
    let listed = root.cli(&words("token list")).ok();
    let row = words(listed.lines().find(|row| row.starts_with(id)).unwrap());
    assert_eq!(row[3..], ["0/2", "a", "relay", "x=1,y=2"]);

    let admin = std::fs::read_to_string(root.data_dir().join("admin.kubeconfig")).unwrap();
    let copy = root.scratch().join("copy");
    let with_copy = |content: String| {
        std::fs::write(&copy, content).unwrap();
        let mut command = binary();
        run(command.args(words("token list --credentials")).arg(&copy).env("CLUSTERCONTROLLER_DATA_DIR", "/missing"))
    };
    assert!(with_copy(format!("\u{feff}# mine\n\n{admin}").replace('\n', "  \r\n")).ok().contains(id));
    let key = admin.split("client-key-data: ").nth(1).unwrap().trim_matches(['"', '\n']);
    for broken in [admin.replace(key, &format!("[{key}")), admin.replace(key, &key[..key.len() / 2]), String::new()] {
        let refused = with_copy(broken);
        assert!(!refused.fails(1, "cannot use the credentials in").stderr.contains(&key[40..80]), "{refused:?}");
    }
    let other = Controller::root(&[]);
    with_copy(admin.replace(&root.api.to_string(), &other.api.to_string())).fails(1, "this fleet's operator API");

    root.cli(&["token", "delete", &token]).ok();
    root.cli(&["token", "delete", id]).fails(1, "no token has that id");
    assert!(!root.cli(&words("token list")).ok().contains(id));
}

#[test]
fn a_fleet_is_shown_and_asked() {
    let (root, service) = (Controller::root(&[]), service());
    let expose = format!("--expose web={service} --failover configured");
    let relay = root.join_relay("relay", &root, &words(&expose));
    let sites = ["c1", "c10"].map(|name| root.join(name, &relay, &words(&expose)));
    let cli = |line: &str| root.cli(&words(line));

    assert_eq!(root.json(&words("cluster label c1 tier=gold old=x"))["labels"], json!({"tier": "gold", "old": "x"}));
    assert!(cli("cluster label c1 old-").ok().contains(" tier=gold "));
    assert_eq!(root.json(&words("cluster set c10 --relay true"))["relay"], true);
    assert_eq!(cells(&cli("cluster list -l tier=gold").ok(), 2), ["NAME STATE", "c1 online"]);
    assert_eq!(root.json(&words("cluster list -c c10"))[0]["path"], json!(["root", "relay", "c10"]));
    assert!(cli("cluster get c1").ok().contains("root > relay > c1"));
    cli("cluster get c2").fails(1, "no cluster named c2");
    assert_eq!(cells(&cli("tree").ok(), 2)[1..], ["root online", "└─ relay", "├─ c1", "└─ c10"]);
    eventually("a probe to be answered in time", || root.json(&["tree"])[3]["rttMillis"].is_f64());

    // One cluster by name gives the very bytes; several give text that no site can forge or arm.
    assert_eq!(cli("request -c c1 -d web /binary").bytes, BINARY_BODY);
    assert_eq!(root.request(&words("-c c1 -d web /binary"))[0]["bodyBase64"], "/wAbWzJK");
    assert_eq!(root.request(&words("-c c1 -d web /hostile"))[0]["body"], HOSTILE_BODY);
    let several = cli("request -c c* -d web /hostile");
    let mut headings =
        cells(&several.ok().lines().filter(|line| !line.starts_with(' ')).collect::<Vec<_>>().join("\n"), 2);
    headings.sort();
    assert_eq!(headings, ["c1 200", "c10 200"]);
    assert!(!several.stdout.contains('\x1b') && several.stderr.contains("2 succeeded"), "{several:?}");

    let mut post = root.operator(&words("request -c c1 -d web -X put --body - /echo"));
    assert_eq!(run_with_input(post.args(["-H", "X-A: 1", "-H", "X-A: b: c"]), BINARY_BODY).bytes, BINARY_BODY);
    let sent = service.requests().pop().unwrap();
    let values: Vec<_> = sent.headers.iter().filter(|(name, _)| name == "x-a").map(|(_, value)| value).collect();
    assert_eq!((sent.method.as_str(), values), ("PUT", vec![&"1".to_owned(), &"b: c".to_owned()]));
    assert_eq!(cli("request -c c1 -d web /missing").fails(1, "c1 answered 404 Not Found").stdout, "no such thing");
    cli("request -c c1 -d web --timeout 100ms /silent").fails(1, "may have run at c1 (504)");
    cli("request -l tier=tin /").fails(1, "match no cluster");
    cli("request -c c1 /../x").fails(2, "error");

    relay.kill();
    sites.iter().for_each(|site| drop(root.wait_offline(&site.name)));
    let lost = cli("request --all -d status /");
    lost.fails(1, "warning: not sent to c1, c10, relay (503): relay is offline since");
    assert_eq!((lost.stderr.matches("warning").count(), lost.stdout.as_str()), (1, ""), "{lost:?}");
    assert_eq!(cli("tree").ok().matches("cut off").count(), 2);

    cli("cluster remove c10").ok();
    assert_eq!(root.json(&words("cluster list --all")).as_array().unwrap().len(), 2);
}

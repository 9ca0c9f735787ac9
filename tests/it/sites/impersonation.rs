//! `kubectl --as`: an admin acts as that user, or is refused. Nobody else may ask.

use std::fs;

use serde_json::{Value, json};

use super::{context::*, tools::*};
use crate::support::*;

const REVIEWS: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
const REVIEW: &str = r#"{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}"#;
const USER: [&str; 2] = ["-H", "Impersonate-User: joe"];
const GROUPS: [&str; 4] = ["-H", "Impersonate-Group: dev", "-H", "impersonate-group: a, b"];
const UID: [&str; 2] = ["-H", "Impersonate-Uid: 7"];
const EXTRAS: [&str; 4] =
    ["-H", "Impersonate-Extra-Acme.com%2Fscope: a", "-H", "Impersonate-Extra-Acme.com%2Fscope: b"];

/// Who the API server takes the caller for, or the code and the words of the refusal.
type Identity = Result<Value, (u64, String)>;

fn by_curl(context: &Context, headers: &[&str]) -> Identity {
    let mut answer = context.curl(REVIEWS, &[&["--json", REVIEW], headers].concat()).json();
    match answer["code"].as_u64() {
        Some(code) => Err((code, answer["message"].to_string())),
        None => Ok(answer["status"]["userInfo"].take()),
    }
}

fn in_result(result: &Value) -> Identity {
    match result["body"].as_str().filter(|_| result["code"] == 201) {
        Some(body) => Ok(serde_json::from_str::<Value>(body).unwrap()["status"]["userInfo"].take()),
        None => Err((result["code"].as_u64().unwrap(), result["error"].to_string())),
    }
}

/// Through the gateway, as a request, and as a task.
fn identities(root: &Controller, cluster: &str, headers: &[&str]) -> [Identity; 3] {
    let body = write(root.scratch(), "review", REVIEW);
    let request = [&["-c", cluster, "-X", "POST", "--body", &body, REVIEWS], headers].concat();
    let task = root.cli(&[&["request", "--queue"], &request[..]].concat()).ok();
    [
        by_curl(&Context::of(root, &["-c", cluster]), headers),
        in_result(&root.request(&request)[0]),
        in_result(&root.cli(&["task", "wait", &task, "-o", "json"]).json()["results"][0]),
    ]
}

#[test]
fn an_admin_acts_as_the_user_at_every_kind_of_cluster_or_is_refused() {
    let lab = Lab::shared(0);
    let kube = ["-k", lab.kubeconfig()];
    let root = Controller::root(&[&kube[..], &["--insecure"]].concat());
    let old = root.admit(Controller::site("old", &root.tunnel, &root.token(&[])).with(&kube).released());
    let _below_old = root.join("below-old", &old, &kube);
    let own_as = "  user:\n    as: owner\n    as-groups: ['system:masters']\n";
    let acting = fs::read_to_string(lab.kubeconfig()).unwrap().replace("  user:\n", own_as);
    let _acting = root.join("acting", &root, &["-k", &write(root.scratch(), "acting", acting)]);
    root.cli(&["cluster", "import", "imported", "-k", lab.kubeconfig()]).ok();
    let shim = Port::claim();
    let _shim = Process::spawn(binary().args(["shim", "--listen", &shim.to_string()]).args(kube));
    let _remote = root.join("remote", &root, &["-r", &shim.to_string()]);
    let _plain = root.admit(Controller::new("plain").with(&["-p", &root.tunnel.to_string(), "--insecure"]).with(&kube));
    eventually("all to answer", || root.cli(&["request", "--all", "/version"]).success());
    assert_eq!(by_curl(&Context::of(&root, &["-c", "acting"]), &[]).unwrap()["username"], "owner");

    let direct = Context::direct(lab);
    let (simple, full) = ([&USER[..], &GROUPS].concat(), [&USER[..], &GROUPS, &UID, &EXTRAS].concat());
    assert_eq!(by_curl(&direct, &full).unwrap()["extra"], json!({"acme.com/scope": ["a", "b"]}));
    for (cluster, headers) in
        [("root", &full), ("below-old", &full), ("acting", &full), ("imported", &full), ("old", &simple)]
    {
        for identity in identities(&root, cluster, headers) {
            assert_eq!(identity, by_curl(&direct, headers), "{cluster}");
        }
    }
    for (cluster, headers, cause) in [
        ("old", [&USER[..], &UID].concat(), "cannot be impersonated"),
        ("old", [&USER[..], &EXTRAS].concat(), "cannot be impersonated"),
        ("remote", USER.to_vec(), "cannot impersonate"),
        ("plain", USER.to_vec(), "cannot impersonate"),
    ] {
        for identity in identities(&root, cluster, &headers) {
            let (code, text) = identity.expect_err(cluster);
            assert!(code == 403 && text.contains(cause), "{cluster}: {code} {text}");
        }
    }

    lab.kubectl(&["create", "configmap", "not-joes"]).ok();
    let delete = ["delete", "configmap", "not-joes", "--as=joe", "--as-group=dev"];
    run(&mut Context::of(&root, &["-c", "old"]).kubectl(lab, &delete)).fails(1, "User \"joe\" cannot");
    lab.kubectl(&["delete", "configmap", "not-joes"]).ok();
    let trail = root.cli(&["audit", "--limit", "1000", "-o", "json"]).ok();
    for detail in [format!("/clusters/old{REVIEWS} as joe group=dev"), format!("api POST {REVIEWS} as joe group=dev")] {
        assert_holds(&trail, &detail);
    }
}

#[test]
fn nothing_runs_for_a_caller_who_may_not_act_as_another_or_names_nobody() {
    let api = Service::start(|_, stream| respond(stream, 200, b"{}"));
    let (tree, _folder) = tree_with_api(&api, &["--expose", &format!("web={api}")]);
    let (admin, olga, vera) = (tree.admin(), tree.user("olga", "operator"), tree.user("vera", "viewer"));
    let gateway =
        |user: &User, headers: &[&str]| run(&mut user.curl(&format!("/clusters/{SITE}/asked"), headers)).json();
    let request = |user: &User, options: &[&str]| run(user.command(&["request", "-c", SITE, "/asked"]).args(options));

    for (user, headers) in [(&olga, &USER[..]), (&vera, &GROUPS), (&olga, &UID), (&vera, &EXTRAS)] {
        assert_eq!(gateway(user, headers)["code"], 403);
        request(user, headers).fails(1, "only an admin may act as another user");
        request(user, &[headers, &["--queue"]].concat()).fails(1, "only an admin may act as another user");
    }
    for headers in [&GROUPS[..], &UID, &["-H", "Impersonate-User;"]] {
        assert_eq!(gateway(&admin, headers)["code"], 400);
    }
    request(&admin, &GROUPS).fails(2, "name no user");
    request(&admin, &[&USER[..], &["-d", "web"]].concat()).fails(2, "only the destination api");
    assert_eq!(run(&mut admin.curl("/v1/users", &USER)).json()["code"], "forbidden");
    assert!(api.requests().iter().all(|request| !request.uri.contains("asked")));

    // A task is judged again when it is sent.
    let ada = tree.user("ada", "admin");
    tree.link.refuse();
    tree.root.wait_offline(SITE);
    let task = request(&ada, &[&USER[..], &["--queue"]].concat()).ok();
    tree.root.cli(&["user", "add", "ada", "--role", "operator", "--replace"]).ok();
    tree.link.resume();
    assert_holds(tree.root.cli(&["task", "wait", &task, "-o", "json"]).stdout, "only an admin may act as another user");
    assert!(api.requests().iter().all(|request| !request.uri.contains("asked")));
}

/// As happens to a task when a root that is not yet upgraded takes the lead.
#[test]
fn a_site_refuses_the_headers_from_a_root_that_does_not_know_them() {
    let mut root = Controller::new("root").released().started();
    root.wait_ready();
    let _site = root.join(SITE, &root, &["-k", Lab::shared(0).kubeconfig()]);
    let [_, request, task] = identities(&root, SITE, &USER);
    for identity in [request, task] {
        let (code, text) = identity.unwrap_err();
        assert!(code == 403 && text.contains("upgrade every root"), "{code} {text}");
    }

    // An old site would not refuse them, so this release's command line does not send them to such a root.
    root.program = BINARY.into();
    for queue in [&[][..], &["--queue"]] {
        root.cli(&[&["request", "-c", SITE, "/version"], &USER[..], queue].concat()).fails(1, "would act as you");
    }
}

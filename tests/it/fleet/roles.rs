//! Every route, as each role, inside and outside the user's labels, and with no credentials.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::curl::Credentials;
use crate::support::*;

/// A call, and its status for a viewer, an operator and an admin. `SITE` and `TASK` stand for a cluster and its task.
type Row = (&'static str, &'static str, &'static str, &'static str, [u16; 3]);

const READ: &str = r#"{"targets":{"clusters":"SITE"},"request":{"uri":"/version"}}"#;
const WRITE: &str = r#"{"targets":{"clusters":"SITE"},"request":{"method":"POST","uri":"/api"}}"#;
const SECRETS: &str = r#"{"targets":{"clusters":"SITE"},"request":{"uri":"/api/v1/secrets"}}"#;
const EXPOSED: &str = r#"{"targets":{"clusters":"SITE"},"request":{"destination":"till","uri":"/"}}"#;
const ROOT: &str = r#"{"targets":{"clusters":"root"},"request":{"destination":"status","uri":"/"}}"#;
/// Its first wave is empty, so it stays under way and changes nothing.
const APP: &str = r#"{"name":"SITE","targets":{"clusters":"SITE"},"rollout":{"waves":["nobody"]},
    "manifests":"{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}"}"#;

/// In an order that lets the admin, who goes last, really do each.
const TABLE: &[Row] = &[
    ("openapi.get", "GET", "/v1/openapi.json", "", [200, 200, 200]),
    ("fleet.get", "GET", "/v1/fleet", "", [200, 200, 200]),
    ("cluster.list", "GET", "/v1/clusters?probe=true", "", [200, 200, 200]),
    ("cluster.list", "GET", "/v1/clusters?clusters=SITE", "", [200, 200, 200]),
    ("cluster.get", "GET", "/v1/clusters/SITE", "", [200, 200, 200]),
    ("inventory.list", "GET", "/v1/inventory/pods", "", [200, 200, 200]),
    ("inventory.list", "GET", "/v1/inventory/nodes?clusters=SITE", "", [200, 200, 200]),
    ("inventory.list", "GET", "/v1/inventory/nodes?clusters=root", "", [403, 403, 200]),
    ("inventory.images", "GET", "/v1/inventory/images?clusters=SITE", "", [200, 200, 200]),
    ("logs", "GET", "/v1/logs?namespace=roles", "", [200, 200, 200]),
    ("logs", "GET", "/v1/logs?namespace=roles&clusters=SITE", "", [200, 200, 200]),
    ("logs", "GET", "/v1/logs?namespace=roles&clusters=root", "", [403, 403, 200]),
    ("events", "GET", "/v1/events?namespace=roles&clusters=SITE", "", [200, 200, 200]),
    ("events", "GET", "/v1/events?namespace=roles&clusters=root", "", [403, 403, 200]),
    ("prometheus.targets", "GET", "/v1/prometheus/targets?destination=till", "", [403, 200, 200]),
    ("prometheus.targets", "GET", "/v1/prometheus/targets?clusters=SITE", "", [200, 200, 200]),
    ("scrape", "GET", "/v1/clusters/SITE/exposed/metrics/metrics", "", [200, 200, 200]),
    ("scrape", "GET", "/v1/clusters/SITE/exposed/till/metrics", "", [403, 200, 200]),
    ("scrape", "GET", "/v1/clusters/root/exposed/metrics/metrics", "", [403, 403, 200]),
    ("dashboard.link", "POST", "/v1/dashboard/links", "", [200, 200, 200]),
    ("request", "POST", "/v1/requests", READ, [200, 200, 200]),
    ("request", "POST", "/v1/requests", WRITE, [403, 200, 200]),
    ("request", "POST", "/v1/requests", SECRETS, [403, 200, 200]),
    ("request", "POST", "/v1/requests", EXPOSED, [403, 200, 200]),
    ("request", "POST", "/v1/requests", ROOT, [403, 403, 200]),
    ("gateway", "GET", "/clusters/SITE/version", "", [200, 200, 200]),
    ("gateway", "GET", "/clusters/SITE/api/v1/namespaces/roles/secrets", "", [403, 200, 200]),
    ("gateway", "DELETE", "/clusters/SITE/api/v1/namespaces/roles/configmaps", "", [403, 200, 200]),
    ("gateway", "GET", "/clusters/SITE/api/v1/namespaces/roles/pods/none/exec", "", [403, 404, 404]),
    ("gateway", "GET", "/clusters/SITE/apis/rbac.authorization.k8s.io/v1/clusterroles", "", [403, 403, 200]),
    ("gateway", "GET", "/clusters/root/version", "", [403, 403, 200]),
    ("forward", "GET", "/v1/clusters/SITE/forward?target=till", "", [403, 204, 204]),
    ("forward", "GET", "/v1/clusters/root/forward?target=till", "", [403, 403, 204]),
    ("task.submit", "POST", "/v1/tasks", READ, [200, 200, 200]),
    ("task.submit", "POST", "/v1/tasks", WRITE, [403, 200, 200]),
    ("task.submit", "POST", "/v1/tasks", ROOT, [403, 403, 200]),
    ("task.list", "GET", "/v1/tasks", "", [200, 200, 200]),
    ("task.list", "GET", "/v1/tasks?clusters=SITE", "", [200, 200, 200]),
    ("task.get", "GET", "/v1/tasks/TASK", "", [200, 200, 200]),
    ("task.retry", "POST", "/v1/tasks/TASK/retry", "", [200, 200, 200]),
    ("task.cancel", "POST", "/v1/tasks/TASK/cancel", "", [200, 200, 200]),
    ("cluster.change", "PATCH", "/v1/clusters/SITE", r#"{"labels":{"a":"b"}}"#, [403, 403, 200]),
    ("clusters.change", "PATCH", "/v1/clusters", r#"{"targets":{"clusters":"SITE"},"change":{}}"#, [403, 403, 200]),
    ("cluster.set", "POST", "/v1/settings", r#"{"targets":{"clusters":"SITE"},"settings":{}}"#, [403, 403, 200]),
    ("registry.add", "POST", "/v1/registries", r#"{"registry":"127.0.0.1:1"}"#, [403, 403, 200]),
    ("registry.list", "GET", "/v1/registries", "", [403, 403, 200]),
    (
        "image.pull",
        "POST",
        "/v1/images",
        r#"{"images":["127.0.0.1:1/a"],"targets":{"clusters":"SITE"}}"#,
        [403, 200, 200],
    ),
    ("image.cancel", "POST", "/v1/images/cancel", r#"{"images":["a"],"targets":{"clusters":"SITE"}}"#, [403, 200, 200]),
    ("image.list", "GET", "/v1/images?clusters=SITE", "", [200, 200, 200]),
    ("registry.remove", "DELETE", "/v1/registries/127.0.0.1:1", "", [403, 403, 204]),
    ("app.apply", "POST", "/v1/apps", APP, [403, 200, 200]),
    ("app.list", "GET", "/v1/apps", "", [200, 200, 200]),
    ("app.status", "GET", "/v1/apps/ours", "", [200, 200, 200]),
    ("app.history", "GET", "/v1/apps/ours/history", "", [200, 200, 200]),
    ("app.render", "GET", "/v1/apps/ours/clusters/SITE", "", [200, 200, 200]),
    ("app.pause", "POST", "/v1/apps/ours/pause", "", [403, 200, 200]),
    ("app.resume", "POST", "/v1/apps/ours/resume", "", [403, 200, 200]),
    ("app.rollback", "POST", "/v1/apps/ours/rollback", "", [403, 409, 409]),
    ("app.delete", "DELETE", "/v1/apps/ours?yes=true", "", [403, 200, 404]),
    ("app.promote", "POST", "/v1/apps/SITE/promote", "", [403, 404, 200]),
    ("release.add", "POST", "/v1/releases", r#"{"builds":[]}"#, [403, 403, 400]),
    ("release.list", "GET", "/v1/releases", "", [403, 403, 200]),
    ("release.remove", "DELETE", "/v1/releases/0.2.1", "", [403, 403, 404]),
    ("upgrade.start", "POST", "/v1/upgrade", r#"{"release":"1","targets":{"clusters":"SITE"}}"#, [403, 403, 404]),
    ("upgrade.status", "GET", "/v1/upgrade", "", [403, 403, 404]),
    ("upgrade.pause", "POST", "/v1/upgrade/pause", "", [403, 403, 404]),
    ("upgrade.resume", "POST", "/v1/upgrade/resume", "", [403, 403, 404]),
    ("upgrade.promote", "POST", "/v1/upgrade/promote", "", [403, 403, 404]),
    ("upgrade.rollback", "POST", "/v1/upgrade/rollback", "", [403, 403, 404]),
    ("cluster.import", "POST", "/v1/clusters", r#"{"name":"new","kubeconfig":"{}"}"#, [403, 403, 400]),
    ("token.create", "POST", "/v1/tokens", "{}", [403, 403, 200]),
    ("token.list", "GET", "/v1/tokens", "", [403, 403, 200]),
    ("token.delete", "DELETE", "/v1/tokens/TOKEN", "", [403, 403, 204]),
    ("user.add", "POST", "/v1/users", r#"{"name":"new","role":"admin"}"#, [403, 403, 200]),
    ("user.list", "GET", "/v1/users", "", [403, 403, 200]),
    ("user.set", "PATCH", "/v1/users/new", r#"{"role":"viewer"}"#, [403, 403, 200]),
    ("group.add", "POST", "/v1/groups", r#"{"name":"/dev","role":"admin"}"#, [403, 403, 200]),
    ("group.list", "GET", "/v1/groups", "", [403, 403, 200]),
    ("group.remove", "DELETE", "/v1/groups/%2Fdev", "", [403, 403, 204]),
    ("webhook.add", "POST", "/v1/webhooks", r#"{"name":"ops","url":"http://HOOK"}"#, [403, 403, 200]),
    ("webhook.list", "GET", "/v1/webhooks", "", [403, 403, 200]),
    ("webhook.test", "POST", "/v1/webhooks/ops/test", "", [403, 403, 204]),
    ("webhook.remove", "DELETE", "/v1/webhooks/ops", "", [403, 403, 204]),
    ("user.remove", "DELETE", "/v1/users/new", "", [403, 403, 204]),
    ("audit.list", "GET", "/v1/audit", "", [403, 403, 200]),
    ("backup", "GET", "/v1/backup", "", [403, 403, 200]),
    ("ca.rotate", "POST", "/v1/ca/rotate", "", [403, 403, 200]),
    ("cluster.remove", "DELETE", "/v1/clusters/SITE", "", [403, 403, 204]),
];

/// The steps of a sign-in, which take no credentials and give nothing for them. This root has no provider.
const PUBLIC: [(&str, &str, &str, u16); 5] = [
    ("login.browser", "/v1/login/browser", r#"{"redirectUri":"http://127.0.0.1/"}"#, 404),
    ("login.device", "/v1/login/device", "", 404),
    ("login", "/v1/login", r#"{"idToken":"a.b.c"}"#, 404),
    ("login.renew", "/v1/login/renew", r#"{"secret":"a.b"}"#, 401),
    ("logout", "/v1/logout", r#"{"secret":"a.b"}"#, 401),
];

/// Lets the two groups do anything in one namespace, so that what a viewer is refused there is refused by the root.
const TOO_WIDE: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: roles}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: everything, namespace: roles}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: Group, name: 'clustercontroller:viewers'}, {kind: Group, name: 'clustercontroller:operators'}]
";

#[test]
fn the_table_has_every_route() {
    let document: Value = serde_json::from_str(include_str!("../../../docs/openapi.json")).unwrap();
    let operations =
        document["paths"].as_object().unwrap().values().flat_map(|path| path.as_object().unwrap().values());
    let ids = operations.map(|operation| operation["operationId"].as_str().unwrap());
    let actions = BTreeSet::from_iter(ids.map(|id| if id.starts_with("gateway.") { "gateway" } else { id }));
    assert_eq!(actions, TABLE.iter().map(|row| row.0).chain(PUBLIC.map(|row| row.0)).collect());
}

#[test]
fn every_route_keeps_to_the_role_and_the_labels() {
    let (lab, service) = (Lab::shared(0), Service::echo());
    lab.apply(TOO_WIDE);
    let args = ["-k", lab.kubeconfig(), "--expose", &format!("till={service},metrics={service}")];
    // Found by the variable, the lab is the root's own cluster but gets no custom resources.
    let mut root = Controller::new("root").with(&args[2..]).env("KUBECONFIG", lab.kubeconfig());
    root.variables.remove("CLUSTERCONTROLLER_KUBE_CONFIG");
    root.start();
    root.wait_ready();
    let outside = root.join("theirs", &root, &args);
    let _inside = root.join("ours", &outside, &args);
    root.cli(&["cluster", "label", "ours", "team=a"]).ok();
    let token = root.json(&["token", "create"])["id"].as_str().unwrap().to_owned();

    let nobody = Credentials::none(&root);
    let viewer = Credentials::user(&root, &["vera", "--role", "viewer", "-l", "team=a", "--allow", "metrics"]);
    let operator = Credentials::user(&root, &["otto", "--role", "operator", "-l", "team=a"]);
    let admin = Credentials::user(&root, &["ada", "--role", "admin"]);
    let whoami = r#"{"kind":"SelfSubjectReview","apiVersion":"authentication.k8s.io/v1"}"#;
    let uri = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    let asked = json!({ "targets": { "all": true }, "request": { "method": "POST", "uri": uri, "body": whoami } });
    let review = operator.call("POST", "/v1/requests", &asked.to_string()).json();
    let review: Value = serde_json::from_str(review["body"].as_str().unwrap()).unwrap();
    assert_eq!(review["status"]["userInfo"]["username"], "clustercontroller:otto");
    eventually("the binding to take effect", || {
        operator.call("GET", "/clusters/ours/api/v1/namespaces/roles/secrets", "").code == 200
    });

    // A task that has failed, and so can be retried.
    let task = |who: &Credentials, site| {
        let id = who.cli(&["request", "--queue", "-c", site, "/nowhere"]).ok();
        assert_eq!(who.cli(&["task", "wait", &id, "-o", "json"]).json()["state"], "failed");
        id
    };
    let theirs = task(&admin, "theirs");

    for (action, path, body, code) in PUBLIC {
        assert_eq!(
            [&nobody, &viewer, &operator, &admin].map(|who| who.call("POST", path, body).code),
            [code; 4],
            "{action}"
        );
    }
    for &(action, method, path, body, [as_viewer, as_operator, as_admin]) in TABLE {
        let call = |who: &Credentials, site: &str, task: &str| {
            let fill = |text: &str| {
                text.replace("SITE", site)
                    .replace("TASK", task)
                    .replace("TOKEN", &token)
                    .replace("HOOK", &service.to_string())
            };
            who.call(method, &fill(path), &fill(body))
        };
        let row = format!("{action}: {method} {path} {body}");
        assert_eq!(call(&nobody, "ours", &theirs).code, 401, "{row}");
        for (user, expected) in [(&viewer, as_viewer), (&operator, as_operator)] {
            let own = if path.contains("TASK") { task(user, "ours") } else { String::new() };
            let reply = call(user, "ours", &own);
            assert_eq!(reply.code, expected, "{row}: {reply:?}");
            assert!(!reply.body.contains("theirs") && !reply.body.contains(&theirs), "{row}: {reply:?}");
            if [path, body].iter().any(|text| text.contains("SITE") || text.contains("TASK")) {
                // What is outside the labels cannot be told from what does not exist.
                let (hidden, absent) = (call(user, "theirs", &theirs), call(user, "absent", "absent"));
                assert!(matches!(hidden.code, 403 | 404), "{row}: {hidden:?}");
                assert_eq!(hidden.body.replace("theirs", "absent").replace(&theirs, "absent"), absent.body, "{row}");
            }
        }
        let reply = call(&admin, "theirs", &theirs);
        assert_eq!(reply.code, as_admin, "{row}: {reply:?}");
    }
}

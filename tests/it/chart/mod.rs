//! `config/chart`, installed by real helm on a real API server.

mod pod;

use std::{collections::BTreeSet, fs};

use serde_json::Value;

use self::pod::{Node, Pod};
use crate::support::*;

const ROOT: &str = "clustercontroller-root";
const SITE: &str = "clustercontroller-site";

/// Splits at spaces, and adds the chart and an image.
#[track_caller]
fn helm(lab: &Lab, line: &str) -> Run {
    let mut helm = lab.program("helm");
    helm.env("KUBECONFIG", lab.kubeconfig()).args(line.split(' '));
    run(helm.arg(source("config/chart")).arg("--set=image=localhost/clustercontroller"))
}

/// The answer's body, once `edge` gives this code.
#[track_caller]
fn answer(root: &Pod, arguments: &str, body: &str, code: u16) -> String {
    eventually(&format!("{code} for {arguments}"), || {
        let run = root.exec_with_input(&format!("request -c edge -o json --body - {arguments}"), body.as_bytes());
        let result = run.json_lines().pop().filter(|result| result["code"] == code);
        result.and_then(|result| Some(result["body"].as_str()?.to_owned())).ok_or(run)
    })
}

#[test]
fn the_charts_roots_elect_and_its_site_joins_with_the_rights_that_it_grants() {
    let lab = &Lab::start();
    let (node, kubectl) = (Node::new(lab), |line: &str| lab.kubectl(&line.split(' ').collect::<Vec<_>>()));
    for namespace in ["fleet", "edge"] {
        kubectl(&format!("create namespace {namespace}")).ok();
        kubectl(&format!("label namespace {namespace} pod-security.kubernetes.io/enforce=restricted")).ok();
    }
    let done = |pod: &Pod, line: &str| eventually(line, || pod.exec(line).success());

    helm(lab, "install -n fleet --set=role=root fleet").ok();
    let mut roots = vec![node.start("fleet", ROOT)];
    roots[0].wait_ready();
    let token = done(&roots[0], "token create --name edge").ok();
    helm(lab, "upgrade -n fleet --set=role=root,root.replicas=3 fleet").ok();
    assert_eq!(kubectl(&format!("-n fleet get deployment {ROOT} -o=jsonpath={{.spec.replicas}}")).ok(), "3");
    roots.extend([node.start("fleet", ROOT), node.start("fleet", ROOT)]);
    roots.iter().for_each(Pod::wait_ready);

    // The site and the operator both come in by a follower.
    let leader = eventually("a leader", || roots.iter().position(Pod::leads));
    let (leader, follower) = (roots.remove(leader), &roots[0]);
    let site =
        format!("-n edge --set=role=site,site.name=edge,site.parents={{{}}}", node.behind("fleet", ROOT, follower));
    helm(lab, &format!("install {site} --set=site.token={token},site.adminRole= edge")).ok();
    let may = |what: &str| kubectl(&format!("-n edge auth can-i --as=system:serviceaccount:edge:{SITE} {what}"));
    eventually("the site's rights to count", || may("update secrets/clustercontroller-identity").success());
    for barred in ["create secrets", "get secrets/clustercontroller-token", "impersonate users", "create pods"] {
        assert_eq!(may(barred).stdout.trim(), "no", "{barred}");
    }
    let first = node.start("edge", SITE);
    first.wait_ready();
    done(&first, "doctor");
    answer(follower, "/api/v1/nodes", "", 200);
    answer(follower, "/api/v1/secrets", "", 403);
    eventually("the whole inventory", || {
        let cluster = done(follower, "cluster get edge -o json").json();
        let is_current = |kind| cluster["inventory"][kind]["state"] == "current";
        ["nodes", "pods", "services", "deployments"].into_iter().all(is_current).then_some(()).ok_or(cluster)
    });
    eventually("a Cluster object", || {
        kubectl("-n kube-system get clusters.ote.baidu.com edge -o=jsonpath={.status.status}").stdout == "online"
    });
    assert!(done(follower, "backup -").bytes.starts_with(b"clustercontroller backup"));

    // The leader goes, and the site's pod is replaced by one with no token and an empty volume.
    leader.process.terminate().ok();
    first.process.terminate().ok();
    kubectl("create clusterrole reader --verb=list --resource=secrets").ok();
    helm(lab, &format!("upgrade {site} --set=site.adminRole=reader,site.users={{ann}},site.mirror.enabled=true edge"))
        .ok();
    kubectl("-n edge get secret clustercontroller-token").fails(1, "NotFound");
    let second = node.start("edge", SITE);
    eventually("one new leader", || roots.iter().filter(|root| root.leads()).count() == 1);
    second.wait_ready();
    assert_eq!(node.behind("edge", "clustercontroller-mirror", &second), second.address(&"registry".into()));
    assert_eq!(second.get(&"registry".into(), "/v2/").unwrap().stdout, "{}");
    answer(follower, "/api/v1/secrets", "", 200);

    // A user's credentials name the leader's pod, so the manual has them pointed at the Service.
    let api = node.behind("fleet", "clustercontroller-api", follower);
    for (user, code) in [("ann", 201), ("bob", 403)] {
        let credentials = done(follower, &format!("user add {user} --role operator --replace")).ok();
        let server = credentials.lines().find_map(|line| line.trim().strip_prefix("server: ")).unwrap();
        follower.put(user, &credentials.replace(server, &format!("https://{api}")));
        let who = format!("--credentials /{user} -X POST /apis/authentication.k8s.io/v1/selfsubjectreviews");
        assert!(answer(follower, &who, "{}", code).contains(&format!("clustercontroller:{user}")));
    }
}

/// Each single right that the manifests' roles grant, and each role that they bind to a group.
fn rights(manifests: &str) -> BTreeSet<String> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_else(|| vec![Value::Null]);
    let mut rights = BTreeSet::new();
    for object in serde_saphyr::from_multiple::<Value>(manifests).unwrap() {
        let place = format!("{} {}", object["kind"], object["metadata"]["namespace"]);
        for rule in object["rules"].as_array().into_iter().flatten() {
            let fields = ["apiGroups", "resources", "resourceNames", "verbs"].map(|field| list(&rule[field]));
            rights.extend(fields.iter().fold(vec![place.clone()], |so_far, values| {
                so_far.iter().flat_map(|start| values.iter().map(move |value| format!("{start} {value}"))).collect()
            }));
        }
        let groups = list(&object["subjects"]).into_iter().filter(|subject| subject["kind"] == "Group");
        rights.extend(groups.map(|group| format!("{place} {} {}", group["name"], object["roleRef"]["name"])));
    }
    assert!(!rights.is_empty());
    rights
}

#[test]
fn the_chart_agrees_with_the_manifests_for_hosts_and_names_what_it_lacks() {
    let template = |values: &str| helm(Lab::shared(0), &format!("template --set={values} any"));
    let manifest = |path| fs::read_to_string(source(path)).unwrap();
    let root = template("role=root,root.lock=endpointsleases").ok();
    assert_eq!(rights(&root), rights(&manifest("config/root-rbac.yaml")));
    let site = "role=site,site.name=a,site.parents={b},site.inventory=false";
    let for_users = &rights(&template(&format!("{site},site.users={{*}}")).ok()) - &rights(&template(site).ok());
    assert_eq!(for_users, rights(&manifest("config/rbac.yaml")));
    let chart: Value = serde_saphyr::from_str(&manifest("config/chart/Chart.yaml")).unwrap();
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);

    let objects = serde_saphyr::from_multiple::<Value>(&template("role=root,root.secrets={a.b}").ok()).unwrap();
    let pod = &objects.iter().find(|it| it["kind"] == "Deployment").unwrap()["spec"]["template"]["spec"];
    let (volume, mount) = (&pod["volumes"][0], &pod["containers"][0]["volumeMounts"][1]);
    assert_eq!([&volume["secret"]["secretName"], &mount["mountPath"]], ["a.b", "/etc/clustercontroller/a.b"]);
    assert_eq!(volume["name"], mount["name"]);

    template("root.replicas=3").fails(1, "role=root or");
    template("role=site,site.name=a").fails(1, "needs a parent");
    template("role=site,site.parents={b}").fails(1, "needs a name");
    template(&format!("{site},site.adminRole=cluster-admin,site.users={{ann}}")).fails(1, "keep nobody out");
    template("role=root,root.replica=3").fails(1, "replica");
    template("role=root,settings.lock=endpoints").fails(1, "root.lock");
    template("role=root,settings.oidc-client-secret=x").fails(1, "root.secrets");
    template("role=root,settings.api-listen=:9000").fails(1, "leave out settings.api-listen");
}

//! `kubectl` and `get events` over two real clusters, an offline one, and one without Kubernetes.

use serde_json::json;

use super::{join, with_kubectl, words};
use crate::{fleet::curl::Credentials, support::*};

const NAMESPACE: &str = "{apiVersion: v1, kind: Namespace, metadata: {name: team}}";

#[test]
fn one_command_runs_at_each_cluster_and_says_where_it_did_not() {
    let (labs, root) = ([0, 1].map(Lab::shared), Controller::root(&[]));
    let relay = join(&root, "relay", &root.tunnel, "", &[]);
    let _sites = [("a", labs[0]), ("shop-b", labs[1])]
        .map(|(name, lab)| join(&root, name, &relay.tunnel, "is=up", &["-k", lab.kubeconfig()]));
    drop(join(&root, "off", &root.tunnel, "", &["-k", labs[0].kubeconfig()]));
    root.wait_offline("off");
    let temporary = tempfile::tempdir().unwrap();
    let command = |line: &str| {
        let mut command = with_kubectl(root.operator(&words(&format!("kubectl {line}"))), labs[0]);
        command.env("TMPDIR", temporary.path());
        command
    };
    let kubectl = |line: &str| run(&mut command(line));

    let applied = run_with_input(&mut command("-l is=up -- apply --validate=false -f -"), NAMESPACE.as_bytes()).ok();
    let mut lines = Vec::from_iter(applied.lines());
    lines.sort();
    assert_eq!(lines, ["a       namespace/team created", "shop-b  namespace/team created"]);
    labs[0].kubectl(&words("-n team create configmap short")).ok();
    labs[1].kubectl(&["-n", "team", "create", "configmap", "a-much-longer-name", "--from-literal=text=\x1b[2J"]).ok();

    let listed = kubectl("--all -- get configmaps -n team -o custom-columns=NAME:.metadata.name,KIND:.kind");
    let table = "CLUSTER   NAME                 KIND\na         short                ConfigMap\nshop-b    a-much-longer-name   ConfigMap\n";
    assert_eq!(listed.fails(1, "off: kubectl was not run, as it is offline").stdout, table);
    assert!(
        listed.stderr.matches("relay").count() == 1 && listed.stderr.contains("it failed at 1 of 3 clusters: off"),
        "{listed:?}"
    );
    assert_eq!(kubectl("-c relay,shop-b -- get configmaps -n team -o jsonpath={..text}").ok(), "shop-b  \\u{1b}[2J");
    let missing = kubectl("-l is=up -- get configmap short -n team");
    assert!(
        missing.fails(1, "shop-b  Error from server (NotFound)").stdout.contains("\na         short"),
        "{missing:?}"
    );
    let mut results = kubectl("--all -o json -- get configmap short -n team -o name").json_lines();
    results.sort_by_key(|result| result["cluster"].to_string());
    let results = Vec::from_iter(results.iter().map(|it| json!([it["cluster"], it["exitCode"], it["stdout"]])));
    assert_eq!(results, [json!(["a", 0, "configmap/short\n"]), json!(["off", null, ""]), json!(["shop-b", 1, ""])]);

    let watch = Process::spawn(&mut command("-l is=up -- get configmaps -n team --watch -o name"));
    watch.wait_for_stdout("a       configmap/short");
    watch.wait_for_stdout("shop-b  configmap/a-much");
    watch.terminate().fails(1, "interrupted, with 2 clusters left");
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0, "a key is left behind");
    kubectl("-c a --timeout 1s -- get configmaps --watch").fails(1, "was ended after 1s");
    kubectl("-l is=up --concurrency 1 -- get configmaps -w").fails(2, "give --concurrency 2");
    kubectl("--all -- delete configmap short --context a").fails(2, "leave out kubectl's --context");
    run(root.operator(&words("kubectl -c a -- version")).env("PATH", "/nowhere"))
        .fails(1, "kubectl is not on the PATH");

    root.cli(&words("kubectl -c relay -- apply -f x")).fails(1, "run nowhere");
    root.cli(&words("kubectl --all get pods")).fails(2, "go after --");

    let event = |name: &str, kind: &str, more: &str| {
        format!(
            "---\n{{apiVersion: v1, kind: Event, metadata: {{name: {name}, namespace: team}}, type: {kind}, reason: R{name}, involvedObject: {{kind: Pod, name: till, namespace: team}}, {more}}}\n"
        )
    };
    labs[0].apply(
        &(event("a", "Warning", r#"message: "=x\e[2J", count: 3, lastTimestamp: "2020-01-02T00:00:00Z""#)
            + &event("c", "Normal", "message: fine")),
    );
    let series =
        "eventTime: '2019-01-01T00:00:00.000000Z', series: {count: 9, lastObservedTime: '2020-01-01T00:00:00.500000Z'}";
    labs[1].apply(&event("b", "Warning", &format!("action: a, reportingComponent: c, reportingInstance: i, {series}")));
    let events = root.cli(&words("get events -n team -o json"));
    let found = events.fails(1, "off: it is offline since").json();
    let found = Vec::from_iter(
        found.as_array().unwrap().iter().map(|it| json!([it["cluster"], it["object"], it["count"], it["time"]])),
    );
    assert_eq!(
        found,
        [
            json!(["shop-b", "Pod/till", 9, "2020-01-01T00:00:00.500Z"]),
            json!(["a", "Pod/till", 3, "2020-01-02T00:00:00.000Z"])
        ]
    );
    assert!(events.stderr.contains("there is no Kubernetes: relay"), "{events:?}");
    assert!(
        root.cli(&words("get events -c a -A")).ok().contains("Ra")
            && root.cli(&words("get events -c a -n team -o csv")).ok().contains("\"'=x\\u{1b}[2J\"")
    );

    let flood = String::from_iter((0..=1000).map(|number| event(&format!("n{number}"), "Warning", "message: m")));
    run_with_input(
        labs[0].program("kubectl").env("KUBECONFIG", labs[0].kubeconfig()).args(words("create --validate=false -f -")),
        flood.as_bytes(),
    )
    .ok();
    assert_eq!(
        root.cli(&words("get events -c a -n team -o json")).fails(0, "1000").json().as_array().unwrap().len(),
        1000
    );

    // With the user's rights at the site.
    let viewer = Credentials::user(&root, &words("vera --role viewer"));
    for line in ["get events -c a -n team", "logs -c a -n team"] {
        viewer.cli(&words(line)).fails(1, "User \"clustercontroller:vera\" cannot list");
    }
}

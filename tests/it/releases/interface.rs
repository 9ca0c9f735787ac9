//! All that a program may rely on in the last release is still there. Both binaries are asked the same questions, each
//! answer is broken into facts, and no fact of the old one may be missing from the new.

use std::{collections::BTreeSet, fs, path::Path};

use regex::Regex;
use serde_json::Value;

use super::shop::*;
use crate::{fleet::curl::Credentials, support::*};

type Facts = BTreeSet<String>;

/// `samples` must be among the old facts, or a survey that finds nothing would pass.
#[track_caller]
fn assert_kept(survey: impl Fn(&Path) -> Facts, samples: &[&str]) {
    let (old, new) = (survey(released()), survey(Path::new(BINARY)));
    for sample in samples {
        assert!(old.contains(*sample), "the survey misses {sample:?}: {old:#?}");
    }
    let lost = Vec::from_iter(old.difference(&new));
    assert!(lost.is_empty(), "the last release had {lost:#?}");
}

/// Each command below `command`, with its flags and their defaults, choices and variables.
fn flags(program: &Path, command: &str) -> Facts {
    let help = run(tool(program).args(command.split_whitespace()).arg("-h").env("COLUMNS", "1000")).ok();
    let flag = Regex::new(r"^ +(?:(-\w), )?(--[\w-]+)( <|\[=)?").unwrap();
    let note = Regex::new(r"\[(default|possible values|env): ([^\]]+)\]").unwrap();
    let (mut facts, mut heading) = (Facts::from([format!("`{command}`")]), "");
    for line in help.lines() {
        if !line.starts_with(' ') {
            heading = line;
        } else if heading == "Commands:" {
            let name = line.split_whitespace().next().filter(|name| *name != "help");
            facts.extend(name.into_iter().flat_map(|name| flags(program, format!("{command} {name}").trim())));
        } else if let Some(found) = flag.captures(line) {
            let name = format!("`{command}` {}", &found[2]);
            let kind = if found.get(3).is_some_and(|it| it.as_str() == " <") { "takes a value" } else { "is a switch" };
            facts.insert(format!("{name} {kind}"));
            facts.extend(found.get(1).map(|short| format!("{name} is {}", short.as_str())));
            for note in note.captures_iter(line) {
                // A default of several words is a description, which may be reworded.
                let values = note[2].split(", ").filter(|_| &note[1] != "default" || !note[2].contains(' '));
                facts.extend(values.map(|value| format!("{name} {}: {value}", &note[1])));
            }
        }
    }
    facts
}

/// A controller's flags are also its variables and the keys of its file.
#[test]
fn every_command_and_flag_is_kept() {
    let samples = [
        "`` --parent-cluster is -p",
        "`` --insecure is a switch",
        "`` --lock possible values: leases",
        "`request` --timeout default: 30s",
        "`cluster import` --context takes a value",
        "`tree` --data-dir env: CLUSTERCONTROLLER_DATA_DIR",
    ];
    assert_kept(|program| flags(program, ""), &samples);
}

/// Every value in an OpenAPI schema or document, but for its prose.
fn schema_facts(at: &str, value: &Value, facts: &mut Facts) {
    match value {
        Value::Object(fields) => {
            // A call may gain fields, but none that an older client would have to send.
            if fields.get("additionalProperties") == Some(&false.into()) {
                facts.insert(format!("{at} needs only {}", value["required"]));
            }
            let is_prose = |name: &str, field: &Value| field.is_string() && ["description", "summary"].contains(&name);
            for (name, field) in fields.iter().filter(|(name, field)| !is_prose(name, field)) {
                schema_facts(&format!("{at} {name}"), field, facts);
            }
        }
        Value::Array(items) => {
            for item in items {
                let name = item["name"].as_str().map(|name| format!(" {name}")).unwrap_or_default();
                schema_facts(&format!("{at}{name}"), item, facts);
            }
        }
        _ => drop(facts.insert(format!("{at} = {value}"))),
    }
}

#[test]
fn every_route_and_field_of_the_api_and_the_custom_resources_is_kept() {
    let survey = |program: &Path| {
        let (mut root, mut facts) = (Controller::new("root"), Facts::new());
        root.program = program.into();
        root.start();
        root.wait_ready();
        schema_facts("api", &Credentials::admin(&root).call("GET", "/v1/openapi.json", "").json(), &mut facts);
        for definition in serde_saphyr::from_multiple::<Value>(&run(tool(program).arg("crds")).ok()).unwrap() {
            schema_facts(definition["spec"]["names"]["kind"].as_str().unwrap(), &definition["spec"], &mut facts);
        }
        facts
    };
    let samples = [
        r#"api paths /v1/tasks/{id} get parameters wait in = "query""#,
        r#"api components schemas Cluster properties online type = "boolean""#,
        r#"api components schemas NewUser needs only ["name","role"]"#,
        r#"ClusterController names shortNames = "ccs""#,
    ];
    assert_kept(survey, &samples);
}

/// The path and type of every field. One that is null only has to exist.
fn shape(at: &str, value: &Value, facts: &mut Facts) {
    facts.insert(at.to_owned());
    match value {
        Value::Object(fields) => fields.iter().for_each(|(name, field)| shape(&format!("{at}.{name}"), field, facts)),
        Value::Array(items) => items.iter().for_each(|item| shape(&format!("{at}[]"), item, facts)),
        Value::Null => {}
        Value::Bool(_) => drop(facts.insert(format!("{at} is a boolean"))),
        Value::Number(_) => drop(facts.insert(format!("{at} is a number"))),
        Value::String(_) => drop(facts.insert(format!("{at} is a text"))),
    }
}

/// Each metric's type, and the names of its labels.
fn metrics(controller: &Controller) -> Facts {
    let text = http_get(controller.metrics.address(), "/metrics").unwrap().1;
    let values = Regex::new(r#"="[^"]*"| \S+$"#).unwrap();
    let fact = |line: &str| match line.strip_prefix("# ") {
        Some(comment) => comment.strip_prefix("TYPE ").map(str::to_owned),
        None => Some(values.replace_all(line, "").into_owned()),
    };
    text.lines().filter_map(fact).map(|fact| format!("{}: {fact}", controller.name)).collect()
}

/// Runs every command that has `-o json` in a fleet of `program` alone, and then reads the metrics.
fn outputs(program: &Path) -> Facts {
    let running = |mut controller: Controller| {
        controller.program = program.into();
        controller
    };
    let (root, shop) = (running(Controller::new("root")).started(), Shop::open("outputs"));
    shop.lab.apply("{apiVersion: v1, kind: Node, metadata: {name: outputs}, status: {capacity: {cpu: '4'}}}");
    root.wait_ready();
    let site = root.admit(running(shop.site(&root, &root.token(&["--label", "city=oslo"]))));
    root.admit(running(Controller::site("away", &root.tunnel, &root.token(&[])))).kill();
    root.wait_offline("away");
    for (kind, name) in [("pods", "till"), ("services", "web"), ("deployments", "web")] {
        wait_rows(&root, kind, &[name]);
    }
    eventually("the nodes", || root.json(&["get", "nodes"])[0].is_object());
    let [done, waiting] = ["shop-1", "away"].map(|name| cli(&root, &format!("request --queue -c {name} /api")).ok());
    let hosts = root.scratch().join("hosts.csv");
    fs::write(&hosts, "host,name,labels\nshop,shop-2,city=oslo\n").unwrap();

    let (kubeconfig, hosts) = (shop.lab.kubeconfig(), hosts.display());
    let calls = [
        ("version", String::new()),
        ("crds", String::new()),
        ("token create", "--name shop-2 --uses 1 --label a=b".into()),
        ("token list", String::new()),
        ("tree", String::new()),
        ("ui", "--no-open".into()),
        ("cluster list", String::new()),
        ("cluster get", "shop-1".into()),
        ("cluster label", "shop-1 tier=gold".into()),
        ("cluster set", "shop-1 --relay true".into()),
        ("get", "nodes".into()),
        ("get", "pods".into()),
        ("get", "services".into()),
        ("get", "deployments".into()),
        ("request", "--all -d status /".into()),
        ("request", "--queue -c away /api".into()),
        ("action run", "greet -c shop-1".into()),
        ("task wait", done.clone()),
        ("task get", done),
        ("task list", String::new()),
        ("task cancel", waiting.clone()),
        ("task retry", waiting),
        ("install", format!("--dry-run --hosts {hosts}")),
        ("kubeconfig", String::new()),
        ("user add", "ann --role viewer -l city=oslo".into()),
        ("user list", String::new()),
        ("audit", String::new()),
        ("ca status", String::new()),
    ];
    let (mut facts, mut asked) = (Facts::new(), BTreeSet::new());
    let mut note = |command: &str, variant: usize, ran: Run| {
        asked.insert(format!("`{command}` --output takes a value"));
        facts.insert(format!("{command} ({variant}) exits {}", ran.code));
        let documents = Vec::from_iter(serde_json::Deserializer::from_str(&ran.stdout).into_iter::<Value>());
        assert!(!documents.is_empty(), "{ran:?}");
        documents.into_iter().for_each(|it| shape(&format!("{command} ({variant}) "), &it.unwrap(), &mut facts));
    };
    for (at, (command, rest)) in calls.iter().enumerate() {
        let variant = calls[..at].iter().filter(|(earlier, _)| earlier == command).count();
        note(command, variant, cli(&root, format!("{command} -o json {rest}").trim()));
    }
    note("doctor", 0, run(&mut site.command(&["doctor", "-o", "json"])));
    note("admin-credentials", 0, run(&mut root.command(&["admin-credentials", "-o", "json"])));
    note("status", 0, cli(&root, "request -c shop-1 -d status /"));
    let forward = Process::spawn(&mut root.operator(&["forward", "shop-1", "echo", "--listen=127.0.0.1:0", "-ojson"]));
    forward.wait_for_stdout("}");
    note("forward", 0, forward.terminate());
    let measured = [&root, &site].map(metrics);
    note("cluster import", 0, cli(&root, &format!("cluster import cloud -k {kubeconfig} -o json")));
    note("ca rotate", 0, cli(&root, "ca rotate -o json"));
    // Whether an import's first inventory, which also brings the version, has come by the time of its reply is a race.
    for raced in [".inventory.", ".kubernetesVersion is"] {
        facts.retain(|fact| !fact.starts_with(&format!("cluster import (0) {raced}")));
    }

    let with_json = flags(released(), "").into_iter().filter(|fact| fact.ends_with("--output takes a value"));
    let forgotten = Vec::from_iter(with_json.filter(|fact| !asked.contains(fact)));
    assert!(forgotten.is_empty(), "this test does not run {forgotten:?}");
    facts.into_iter().chain(measured.into_iter().flatten()).collect()
}

#[test]
fn every_json_field_of_a_command_and_every_metric_is_kept() {
    let samples = [
        "cluster get (0) .inventory.pods.total is a number",
        "get (1) [].restarts is a number",
        "request (0) exits 1",
        "root: clustercontroller_cluster_down{cluster,state}",
        "root: clustercontroller_api_calls counter",
        "shop-1: clustercontroller_ready",
    ];
    assert_kept(outputs, &samples);
}

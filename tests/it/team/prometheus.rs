//! A real Prometheus finds the sites that expose metrics, and scrapes them as a viewer.

use std::{fs, io::Write};

use serde_json::{Value, json};

use super::{join, words};
use crate::{fleet::curl::Credentials, support::*};

#[test]
fn prometheus_discovers_and_scrapes_the_sites_that_its_viewer_may_see() {
    // Long enough to travel as a stream.
    let metrics = String::from_iter((0..5000).map(|till| format!("till_sales{{till=\"{till}\"}} 7\n")));
    let exporter = Service::start(move |request, stream| match &*request.uri {
        "/metrics" => respond(stream, 200, metrics.as_bytes()),
        uri => write!(
            stream,
            "HTTP/1.1 302 \r\nLocation: /v1/backup\r\nSet-Cookie: a=b\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n{uri}"
        ),
    });
    let (root, port) = (Controller::root(&[]), Port::claim());
    let exposes = ["--expose", &format!("metrics={exporter}"), "--expose", &format!("admin={exporter}")];
    let relay = join(&root, "relay", &root.tunnel, "team=a", &[]);
    let shop = join(&root, "shop", &relay.tunnel, "team=a example.com/region=north", &exposes);
    let _hidden = join(&root, "hidden", &root.tunnel, "team=b", &exposes);
    let viewer = Credentials::user(&root, &words("prometheus --role viewer -l team=a"));
    viewer.call("GET", "/v1/prometheus/targets", "").refuses(403, "--allow");
    assert_eq!(root.json(&words("user set prometheus --allow metrics"))["allow"], json!(["metrics"]));

    let tls = json!({"ca_file": viewer.file("ca"), "cert_file": viewer.file("cert"), "key_file": viewer.file("key"), "server_name": "clustercontroller"});
    let discovery = json!({"url": format!("https://{}/v1/prometheus/targets", root.api), "refresh_interval": "1s", "tls_config": tls});
    let jobs = json!([
        {"job_name": "sites", "tls_config": tls, "http_sd_configs": [discovery]},
        {"job_name": "root", "static_configs": [{"targets": [root.metrics.to_string()]}]},
    ]);
    let global = json!({"scrape_interval": "2s", "evaluation_interval": "1s"});
    let config = json!({"global": global, "scrape_configs": jobs, "rule_files": [source("config/alerts.yaml")]});
    fs::write(root.scratch().join("prometheus.yml"), config.to_string()).unwrap();
    let flags = format!("--config.file=prometheus.yml --storage.tsdb.path=tsdb --web.listen-address={port}");
    let _prometheus = Process::spawn(tool("prometheus").current_dir(root.scratch()).args(words(&flags)));
    let wait = |query: &str, expected: Value| {
        eventually(&format!("{query} to give {expected}"), || {
            let uri =
                format!("/api/v1/query?query={}", String::from_iter(form_urlencoded::byte_serialize(query.as_bytes())));
            let answer: Value =
                serde_json::from_str(&http_get(port.address(), &uri).unwrap_or_default().1).unwrap_or_default();
            let found = answer["data"]["result"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|it| json!([it["metric"], it["value"][1]]));
            Some(Value::from_iter(found)).filter(|found| *found == expected).ok_or(answer)
        });
    };
    let labels = json!({"cluster": "shop", "instance": "shop", "job": "sites", "label_team": "a", "label_example_com_region": "north"});
    wait("sum without (till) (till_sales)", json!([[labels, "35000"]]));
    wait("count(up{job='sites'})", json!([[{}, "1"]]));

    // A site says nothing in the root's name, and the viewer has that one service, and only GET.
    let answer = run(viewer.curl("GET", "/v1/clusters/shop/exposed/metrics/a%2Fb/c?d=e/f").arg("-i")).ok();
    assert!(
        answer.ends_with("/a%2Fb/c?d=e/f")
            && answer.contains("sandbox")
            && !answer.contains("backup")
            && !answer.contains("a=b"),
        "{answer}"
    );
    viewer.call("GET", "/v1/clusters/shop/exposed/admin/metrics", "").refuses(403, "is a viewer");
    viewer.call("GET", "/v1/clusters/shop/exposed/api/version", "").refuses(400, "exposed service");
    viewer.call("GET", "/v1/clusters/hidden/exposed/metrics/metrics", "").refuses(404, "no cluster");
    viewer.cli(&words("request -c shop -d metrics -X POST /")).fails(1, "more than GET");
    viewer.cli(&words("forward shop metrics --stdio")).fails(1, "needs the operator role");
    assert!(root.cli(&words("audit --user prometheus -c shop --limit 1000")).ok().contains("metrics GET /a%2Fb/c"));

    shop.kill();
    wait("sum(up{job='sites'})", json!([[{}, "0"]]));
    let alerts = "count by (alertname, cluster, label_example_com_region) (ALERTS{cluster!=''})";
    wait(
        alerts,
        json!([[{"alertname": "ClusterOffline", "cluster": "shop", "label_example_com_region": "north"}, "1"]]),
    );
    root.cli(&words("cluster set shop --maintenance 1h")).ok();
    wait(alerts, json!([]));
    root.cli(&words("user set prometheus --unset allow")).ok();
    viewer.call("GET", "/v1/clusters/relay/exposed/metrics/metrics", "").refuses(403, "is a viewer");
}

//! Charts, rendered by the real helm.

use std::fs;

use serde_json::json;

use super::{Shop, config_map};
use crate::support::*;

const FACTS: &str = r#"
  release: {{ .Release.Name }}/{{ .Release.Namespace }}
  kubernetes: {{ .Capabilities.KubeVersion.Version }}
  kinds: "{{ .Capabilities.APIVersions.Has "apps/v1/Deployment" }} {{ .Capabilities.APIVersions.Has "example.com/v9" }}"
  word: {{ required "a word is needed" .Values.word | quote }}
  {{- /* It has no lookup "here". */}}"#;

#[test]
fn a_chart_is_rendered_for_its_targets_and_its_traps_draw_warnings() {
    let shop = Shop::start();
    shop.write("chart/Chart.yaml", "apiVersion: v2\nname: sample\nversion: 1.0.0\n");
    shop.write("chart/templates/facts.yaml", config_map("facts", FACTS));
    let cluster = shop.root.wait_cluster("shop", "of a known version", |it| it["kubernetesVersion"].is_string());
    let version = &cluster["kubernetesVersion"];

    let deployed = shop.deploy("charted", "--chart chart --set word=${cluster.name}");
    assert!(!deployed.stderr.contains("warning"), "{deployed:?}");
    let facts = json!({"release": "charted/charted", "kubernetes": version, "kinds": "true false", "word": "shop"});
    assert_eq!(shop.object("charted", "configmap/facts")["data"], facts);
    // The namespace and the targets are the app's, and values from a pipe serve both renderings.
    let again = run_with_input(&mut shop.command("apply charted --chart chart --values -"), b"word: ${cluster.name}");
    assert!(!again.fails(0, "no new revision").stderr.contains("warning"), "{again:?}");
    let diff =
        shop.app("diff charted --chart chart --set word=a --kube-version v1.20.1 --api-versions example.com/v9").ok();
    assert!(diff.contains("+  kubernetes: v1.20.1") && diff.contains("false true"), "{diff}");

    shop.app("apply charted --chart chart").fails(1, "a word is needed").fails(1, "`helm template` failed");
    run(shop.command("apply charted --chart chart").env("PATH", shop.root.scratch()))
        .fails(1, "helm is not on the PATH");

    shop.write(
        "chart/crds/kind.yaml",
        "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: a.b.c}",
    );
    shop.write("chart/templates/random.yaml", config_map("random", "{a: x{{ randAlpha 20 }}}"));
    shop.write("chart/templates/seek.yaml", "{{- $old := (lookup \"v1\" \"Secret\" \"a\" \"b\") }}");
    shop.write("chart/templates/test.yaml", config_map("test\n  annotations: {helm.sh/hook: test}", "{}"));
    run(shop.lab.program("helm").args(["package", "chart"]).current_dir(shop.root.scratch())).ok();
    let archive = fs::read(shop.root.scratch().join("sample-1.0.0.tgz")).unwrap();
    let server = Service::start(move |_, stream| respond(stream, 200, &archive));
    for chart in ["chart".to_owned(), format!("http://{server}/sample-1.0.0.tgz")] {
        let diff = shop.app(&format!("diff charted --chart {chart} --set word=a"));
        diff.fails(0, "sample/templates/random.yaml renders differently each time").fails(0, "uses lookup");
        diff.fails(0, "ConfigMap test is left out");
        assert!(
            diff.stdout.contains("+++ CustomResourceDefinition a.b.c") && !diff.stdout.contains("/test"),
            "{diff:?}"
        );
    }
    assert_eq!(shop.app("status charted -o json").json()["revision"], 1);
}

//! Files, folders and kustomizations, good and bad.

use serde_json::{Value, json};

use super::{Shop, config_map};
use crate::support::*;

const ODD_YAML: &str = r#"# A comment, and then an empty document.
---
--- # the first
apiVersion: example.com/v1
kind: Sample
metadata: {name: scalars}
words: [on, Off, y, N, yes, oN, ~, Null, nULL, "on", =, <<, 2001-12-14, 2001-12-14T21:59:43.10-05:00, 1:30, 1.2.3]
whole: [0755, 0o17, 089, 0x1F, -0X1f, 0b11, 1_000, _1, +1, -0, 0x, 0_8, 9223372036854775807]
broken: [1e3, 1e+3, 1.0, 1., .5, +.5, ._5, .5_0, 1_0.5, 1e21, 1e400, 1e-7, 99999999999999999999999]
tagged: [!!str 1, !!int "1", !!float 1, !!binary aGk=, !mine 1, ! 1, !!bool "yes", !!null "", !mine {a: 1}]
keys: {1: a, on: b, 1.50: c, 0x10: d, 1e3: e, 1e6: f, 3.14159265358979: g, 2001-12-14: h, 0.00001: i, .inf: j}
repeated: {a: 1, a: 2}
flow: [
1, "two
lines"
]
literal: |
  a
   # b

folded: >-
  a
  b

  c
---
apiVersion: example.com/v1
kind: Sample
metadata: {name: merges}
a: &a {x: 1, z: 1}
b: &b {x: 2, w: 2}
late: {x: 0, <<: *a}
several: {<<: [*a, *b], z: 5}
quoted: {"<<": *a}
key: {&k name: *k}
---
apiVersion: example.com/v1
kind: SampleList
items:
- metadata: {name: item}
  last: |
    no line end"#;

#[test]
fn yaml_and_json_mean_what_they_mean_to_kubectl() {
    let shop = Shop::start();
    let sample = |name| json!({"apiVersion": "example.com/v1", "kind": "Sample", "metadata": {"name": name}, "n": 1.0});
    let windows = format!("\u{feff}{}", ODD_YAML.replace('\n', "\r\n"));
    for (index, content) in [
        ODD_YAML.into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        format!(
            "{:#}{}\n{}",
            sample("a"),
            sample("b"),
            json!({"apiVersion": "v1", "kind": "List", "items": [sample("c")]})
        )
        .into(),
        format!("{}\n---\n{ODD_YAML}", sample("a")).into(),
    ]
    .into_iter()
    .enumerate()
    {
        let as_kubectl_reads = |content: &[u8]| {
            let mut kubectl = shop.lab.program("kubectl");
            let read =
                run_with_input(kubectl.args("patch --local --type merge -p {} -o json -f -".split(' ')), content).ok();
            serde_json::Deserializer::from_str(&read).into_iter().collect::<Result<Vec<Value>, _>>().unwrap()
        };
        let expected = as_kubectl_reads(&content);
        run_with_input(&mut shop.command(&format!("apply odd-{index} -c shop -f -")), &content).ok();
        let render = format!("render odd-{index} -c shop");
        assert_eq!(shop.app(&format!("{render} -o json")).json()["objects"], json!(expected), "{index}");
        assert_eq!(as_kubectl_reads(&shop.app(&render).bytes), expected, "{index}");
    }
}

#[test]
fn a_folder_and_a_kustomization_are_deployed_and_bad_input_changes_nothing() {
    let shop = Shop::start();
    shop.write("good/b.yml", config_map("b", "{}"));
    shop.write("good/a/z.yaml", config_map("a", "{k: v}"));
    shop.write("good/empty.yaml", "");
    shop.write("good/README.md", "not: [yaml");
    shop.write("good/.github/ci.yaml", "on: push");
    std::os::unix::fs::symlink("..", shop.root.scratch().join("good/a/up")).unwrap();
    shop.deploy("folder", "-f good");
    let rendered = shop.app("render folder -c shop -o json").json();
    assert_eq!(
        Vec::from_iter(rendered["objects"].as_array().unwrap().iter().map(|it| &it["metadata"]["name"])),
        ["a", "b"]
    );

    shop.write("bad.yaml", config_map("c", "\n  a: b\n c: d"));
    shop.write("twin.yaml", config_map("b\n  namespace: folder", "{}"));
    shop.write("missing.yaml", config_map("c", "{a: '${vars.a}'}"));
    shop.write("latin.yaml", b"a: b\nc: caf\xe9\n");
    shop.write("none/notes.txt", "");
    shop.write("chart/Chart.yaml", "");
    shop.write("overlay/kustomization.yaml", "resources: [map.yaml]\nnamePrefix: new-\n");
    shop.write("overlay/map.yaml", config_map("a", "{at: '${cluster.name}'}"));
    shop.write("literals/kustomization.yaml", "secretGenerator: [{name: a, literals: [a=hunter2, b]}]\n");
    for (source, code, cause) in [
        ("-f good -f bad.yaml", 2, "bad.yaml, line 8: this is not valid YAML"),
        (
            "-f good -f twin.yaml",
            2,
            "twin.yaml, line 2: ConfigMap folder/b is there twice, first in good/b.yml, line 2",
        ),
        ("-f missing.yaml", 2, "shop has no value for ${vars.a}"),
        ("-f latin.yaml", 2, "latin.yaml: it is not UTF-8 text, from line 2"),
        ("-f good -f -", 2, "there is no object in standard input"),
        ("-f none", 2, "there is no object in none"),
        ("-f gone.yaml", 2, "cannot read gone.yaml"),
        ("-f chart", 2, "chart is a Helm chart"),
        ("-f overlay", 2, "overlay is a kustomization"),
        ("-f good --set a=b", 2, "cannot be used with"),
        ("-f good --window always --window 02:00-03:00", 2, "give it alone"),
        ("--kustomize good", 1, "`kubectl kustomize` failed"),
        ("--kustomize literals", 1, "literals are not all KEY=VALUE"),
    ] {
        let refused = shop.app(&format!("apply folder {source}"));
        assert!(!refused.fails(code, cause).stderr.contains("hunter2"), "{refused:?}");
    }
    shop.app("apply other -f good").fails(2, "no cluster is named");
    shop.app("apply folder -f good --wait").fails(0, "no new revision");
    assert_eq!(shop.app("history folder -o json").json().as_array().unwrap().len(), 1);

    shop.app("apply folder --kustomize overlay --wait").ok();
    assert_eq!(shop.object("folder", "configmap/new-a")["data"]["at"], "shop");
    assert!(shop.app("history folder").ok().contains("kustomization overlay"));
}

#[test]
fn an_app_has_5000_objects_and_32_mib() {
    // The site has no Kubernetes, so only the command and the root do the work.
    let root = Controller::root(&[]);
    let _site = root.join("shop", &root, &[]);
    let line = |index: usize, bytes: usize| {
        let object = |text: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("m{index}")}, "data": {"k": text}});
        let short = format!("{}\n", object(""));
        short.replace("\"\"", &format!("\"{}\"", "x".repeat(bytes.saturating_sub(short.len()))))
    };
    let apply = |text: String| {
        run_with_input(&mut root.operator(&["app", "apply", "large", "--all", "-f", "-"]), text.as_bytes())
    };
    let (all, each) = (32 << 20, (32 << 20) / 5000);
    let most = String::from_iter((1..5000).map(|index| line(index, each)));
    apply(most.clone() + &line(0, all - most.len())).ok();
    let revision = &root.json(&["app", "history", "large"])[0];
    assert_eq!((&revision["objects"], &revision["bytes"]), (&json!(5000), &json!(all)));

    apply(line(0, all + 1)).fails(2, "line 1: an app has at most 32 MiB");
    apply((0..5001).map(|index| line(index, 0)).collect()).fails(2, "line 5001: an app has at most 5000 objects");
}

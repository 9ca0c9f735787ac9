use serde_json::json;

use super::*;

const HEAD: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n";

fn parse(text: &str) -> Manifests {
    Manifests::parse("app.yaml", text, "default").unwrap_or_else(|error| panic!("{error}: {text}"))
}

fn values(vars: &[(&str, &str)]) -> Values {
    let vars = vars.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    Values { cluster: "shop-1".into(), labels: [("example.com/zone".into(), "eu".into())].into(), vars }
}

fn annotated(annotation: &str) -> String {
    format!("apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n  annotations:\n    {annotation}\n")
}

#[test]
fn equal_objects_give_equal_bytes_however_they_were_written() {
    let line = "{\"apiVersion\":\"v1\",\"kind\":\"ConfigMap\",\"metadata\":{\"name\":\"a\"},\"v\":[true,493,1000]}\n";
    for text in [
        line,
        &format!("\u{feff}---\n# nothing\n---\nv: [on, 0755, 1e3]\n{HEAD}---\n").replace('\n', "\r\n"),
        r#"{"kind": "ConfigMapList", "apiVersion": "v1", "items": [{"v": [true, 493.0, 1e3], "metadata": {"name": "a"}}]}"#,
    ] {
        assert_eq!(String::from_utf8(parse(text).encode()).unwrap(), line, "{text}");
    }
    assert_eq!(Manifests::decode(line.as_bytes()), Ok(parse(line)));
    assert!(Manifests::decode(&line.as_bytes()[..20]).is_err());
}

#[test]
fn a_fault_names_its_line_and_cause_and_never_a_secrets_value() {
    let bomb = String::from_iter((1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}, *a{0}]\n", n - 1)));
    let json = |name| format!("{}\n", json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}));
    let role = |version, namespace| {
        format!(
            "---\napiVersion: rbac.authorization.k8s.io/{version}\nkind: ClusterRole\nmetadata: {{name: a, namespace: {namespace}}}\n"
        )
    };
    for (text, cause) in [
        ("# none\n---\n".to_owned(), "there is no object in app.yaml"),
        (format!("{SECRET}stringData:\n  a: hunter2: b\n"), "app.yaml, line 5: this is not valid YAML"),
        (format!("{SECRET}stringData:\n  a: *hunter2\n"), "line 5: this is not valid YAML"),
        (format!("{SECRET}stringData:\n  a: !!int hunter2\n"), "line 5: the value is not what its tag"),
        (format!("{SECRET}stringData:\n  a: [hunter2]\n"), "Secret a: the value of a in stringData is not text"),
        (format!("{SECRET}stringData:\n  a: ${{vars.hunter2\n"), ".stringData.a has a malformed placeholder;"),
        (format!("{SECRET}stringData: {{a:hunter2}}"), "a key in stringData has more than letters"),
        (json("a") + &json("b") + "\n{\"a\": hunter2}", "line 4: this is not valid JSON"),
        (json("a") + "---\n\nhunter2", "line 4: this is not a Kubernetes object"),
        (
            format!("{HEAD}---\n{}", HEAD.replace("a}", "a, namespace: default}")),
            "line 5: ConfigMap default/a is there twice",
        ),
        (role("v1", "x") + &role("v1beta1", "z"), "ClusterRole a is there twice, first in app.yaml, line 2"),
        (HEAD.replace("name", "generateName"), "has generateName"),
        (HEAD.replace("a}", "no}"), "metadata.name of the ConfigMap is not text"),
        (HEAD.replace("ConfigMap", "${vars.kind}"), "kind cannot hold a placeholder"),
        (
            "kind: List\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {name: a}}\n- {apiVersion: v1, kind: Pod}"
                .into(),
            "line 4: item 2",
        ),
        (format!("{HEAD}v: [a, '${{vars.}}']"), ".v[1] has a malformed placeholder ${vars.};"),
        (format!("{HEAD}v: ${{cluster.foo}}"), "a cluster has ${cluster.name} and"),
        (format!("{HEAD}v: a${{vars.b:int}}"), "must be the whole string"),
        (format!("{HEAD}v: ${{vars.b:int:-many}}"), "a default of its type"),
        (format!("{HEAD}v: ${{vars.b:-1:int}}"), "put the type before the default"),
        (format!("{HEAD}v: ${{vars.b:-${{vars.c}}}}"), "do not nest"),
        (format!("{HEAD}${{vars.b}}: c"), "only values can hold placeholders"),
        (format!("{HEAD}v: {{{{ .Values.v }}}}"), "line 4: a key is not text"),
        (annotated("clustercontroller/keep: true"), "is not text; put it in quotes"),
        (annotated("clustercontroller/keep: 'yes'"), "takes \"true\" or \"false\""),
        (annotated("clustercontroller/ignore: spec.replicas"), "takes JSON pointers"),
        (annotated("clustercontroller/kept: 'true'"), "is not known"),
        (format!("{HEAD}a0: &a0 []\n{bomb}"), "with aliases expanded"),
        (format!("{HEAD}a0: &a0 {}\n{bomb}", "x".repeat(10_000)), "expand to more than 32 MiB"),
        (format!("{HEAD}v: &v [*v]"), "inside its own anchor"),
        (
            format!("{HEAD}v: &v {0}{1}\nw: {0}*v{1}", "[".repeat(70), "]".repeat(70)),
            "line 5: it is nested more than 100",
        ),
        (format!("{{\"v\": [{}0]}}", "0,".repeat(2_000_000)), "at most 2000000 fields"),
    ] {
        let error = Manifests::parse("app.yaml", &text, "default").unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{text:.300}: {error}");
    }
}

#[test]
fn a_repeated_key_and_a_hook_that_never_runs_draw_warnings() {
    let mut reader = Reader::default();
    reader.read("a.yaml", &format!("{SECRET}{HEAD}")).unwrap();
    reader.read("b.yaml", &annotated("helm.sh/hook: test")).unwrap();
    reader.read("c.yaml", &(annotated("helm.sh/hook: test, pre-upgrade") + "a: &a {b: 1}\nc: {<<: *a, b: 2}")).unwrap();
    let [repeated, hook] = reader.warnings() else { panic!("{:?}", reader.warnings()) };
    assert!(repeated.starts_with("a.yaml, line 4: the key apiVersion is repeated"), "{repeated}");
    assert!(hook.starts_with("Pod a is left out"), "{hook}");
    assert_eq!(reader.finish("all", "default").unwrap().len(), 2);
}

#[test]
fn values_go_inside_strings_once() {
    let values = values(&[("text", "${cluster.name}\"\nb: [c"), ("n", "007"), ("flag", "TRUE"), ("empty", "")]);
    for (written, expected) in [
        ("${cluster.name}.${cluster.labels.example.com/zone}", json!("shop-1.eu")),
        ("${vars.text}", json!("${cluster.name}\"\nb: [c")),
        ("${vars.n}", json!("007")),
        ("${vars.n:int}", json!(7)),
        ("${vars.flag:bool}", json!(true)),
        ("${vars.none:int:--3}", json!(-3)),
        ("${vars.none:-http://a:80}${vars.none:-}${vars.empty}${vars.empty:-!}", json!("http://a:80!")),
        (
            "$${vars.n} $${HOME} ${HOME} ${cluster} $$ ${A:-${vars.n}}",
            json!("${vars.n} ${HOME} ${HOME} ${cluster} $$ ${A:-007}"),
        ),
    ] {
        let manifests = parse(&format!("{HEAD}v: '{written}'"));
        assert_eq!(manifests.checker()(&values), Ok(()));
        assert_eq!(manifests.render(&values).unwrap().0[0]["v"], expected, "{written}");
    }
    let used = parse(&format!("{HEAD}v: ${{vars.a}} ${{cluster.labels.b:-c}} $${{vars.d}}")).placeholders();
    assert_eq!(used, Placeholders { labels: ["b".into()].into(), vars: ["a".into()].into() });
}

#[test]
fn the_checker_refuses_what_render_would() {
    let values = values(&[("word", "hunter2"), ("long", &"x".repeat(MIB))]);
    for (written, cause) in [
        ("${vars.none}", "ConfigMap a: shop-1 has no value for ${vars.none}"),
        ("${cluster.labels.none}", "set it with `cluster label`"),
        ("${vars.word:int}", "is not a whole number"),
        ("${vars.word:bool}", "is not true or false"),
        (&"${vars.long}".repeat(33), "add over 32 MiB"),
    ] {
        let manifests = parse(&format!("{HEAD}v: {written}"));
        let error = manifests.checker()(&values).unwrap_err();
        assert!(error.0.contains(cause) && !error.0.contains("hunter2"), "{error}");
        assert_eq!(manifests.render(&values).err(), Some(error));
    }
    let twins = ["'${vars.word}'}", "'${vars.word:-b}'}"].map(|name| HEAD.replace("a}", name)).join("---\n");
    let error = parse(&twins).render(&values).err().unwrap();
    assert!(error.0.contains("is the same object as") && !error.0.contains("hunter2"), "{error}");
}

#[test]
fn the_values_of_secrets_and_variables_are_taken_out_of_a_text() {
    let secret = format!("{SECRET}data: {{a: b2xk, b: c3dvcmRmaXNoCg==}}\nstringData: {{a: 'pw-${{vars.word}}'}}");
    let (objects, redactor) =
        parse(&secret).render(&values(&[("word", "h\"un\u{1}ter<"), ("n", "1"), ("e", "")])).unwrap();
    assert_eq!(objects[0]["data"], json!({"a": "cHctaCJ1bgF0ZXI8", "b": "c3dvcmRmaXNoCg=="}));
    assert_eq!(objects[0].get("stringData"), None);
    for (text, expected) in [
        ("Invalid value: \"h\\\"un\\x01ter<\": no", "Invalid value: \"(hidden)\": no"),
        ("{\"a\":\"h\\\"un\\u0001ter\\u003c\"}", "{\"a\":\"(hidden)\"}"),
        ("cHctaCJ1bgF0ZXI8 c3dvcmRmaXNoCg== myswordfishes", "(hidden) (hidden) my(hidden)es"),
        ("apps/v1 has 1 of 10", "apps/v1 has (hidden) of 10"),
    ] {
        assert_eq!(redactor.redact(text), expected);
    }
}

#[test]
fn people_see_only_the_keys_of_a_secret() {
    let secret = |data: &str| {
        let applied = format!("annotations: {{kubectl.kubernetes.io/last-applied-configuration: '{data}'}}");
        format!("{}stringData: {data}\n---\n", SECRET.replace("a}", &format!("a, {applied}}}")))
    };
    let old = parse(&(secret("{same: hunter1, changed: hunter2, gone: hunter3}") + HEAD));
    let new = parse(&format!(
        "{}{HEAD}v: ${{cluster.name}} ${{vars.a}}",
        secret("{same: hunter1, changed: hunter4, new: hunter5}")
    ));
    let diff = new.diff("shop", &old, "shop");
    let changes =
        Vec::from_iter(diff.lines().filter(|line| line.starts_with(['+', '-'])).map(|line| line.replace('"', "")));
    for change in [
        "--- Secret shop/a",
        "+  changed: (hidden, changed)",
        "-  gone: (hidden)",
        "+  new: (hidden)",
        "+v: ${cluster.name} ${vars.a}",
    ] {
        assert!(changes.iter().any(|line| line == change), "{change}: {diff}");
    }
    assert!(!changes.concat().contains("same"), "{diff}");
    assert_eq!(new.diff("shop", &new, "shop"), "");
    let moved = new.diff("shop", &new, "default");
    assert!(
        moved.contains("--- /dev/null\n+++ Secret shop/a") && moved.contains("--- Secret default/a\n+++ /dev/null")
    );

    let shown = new.render_hidden(&values(&[("a", "hunter6")])).unwrap();
    assert_eq!((&shown[0]["data"]["new"], &shown[1]["v"]), (&json!("(hidden)"), &json!("shop-1 ${vars.a}")));
    let all = format!("{diff}{moved}{shown:?}");
    assert!(!all.contains("hunter") && !all.contains("aHVudGVy"), "{all}");
}

#[test]
fn text_that_looks_like_something_else_is_printed_so_that_it_reads_back() {
    let texts = "on|y|N|0755|0o17|0X1f|089|1_000|1e3|.5|+1|~|null||<<|a: b|#a| a|a\nb|a\n\n| a\nb\n|\u{1b}|1_0.5|0_8|-|---|a\r\nb|1_|0b1";
    for text in texts.split('|').chain([&*"long ".repeat(50)]) {
        let object =
            json!({"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "v": {text: [text], "k": text}});
        assert_eq!(parse(&to_yaml(&object)), parse(&object.to_string()), "{}", to_yaml(&object));
    }
}

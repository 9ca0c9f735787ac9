//! Variables and Secrets reach the cluster, and nothing else.

use super::{Shop, config_map};

/// Each value begins with these letters, so its base64 begins with the second.
const SECRET: [&str; 2] = ["hunter", "aHVudGVy"];

#[test]
fn values_reach_the_cluster_and_no_output_log_or_audit_entry() {
    let shop = Shop::start();
    let objects = |fixed: &str, data: &str| {
        let secret = format!(
            "apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\nstringData:\n  own: ${{vars.dbPassword}}\n  fixed: {fixed}\n"
        );
        shop.write("app.yaml", secret + &config_map("m", data));
    };
    objects("hunter-fixed", "{at: '${cluster.name}', note: '${vars.note:-none}'}");
    shop.write("vars.csv", "\u{feff}Shops;;\r\nCluster;DB password;Note\r\nshop;\"hunter;\"\"1\"\"\";\r\n;;\r\n");
    let mut runs = vec![
        shop.app("diff values -c shop -f app.yaml --vars vars.csv"),
        shop.deploy("values", "-f app.yaml --vars vars.csv"),
    ];
    assert!(runs[0].ok().contains("# shop: new there\n--- /dev/null\n+++ Secret default/s"), "{:?}", runs[0]);
    assert_eq!(shop.object("values", "secret/s")["data"]["own"], "aHVudGVyOyIxIg==");
    assert_eq!(shop.object("values", "configmap/m")["data"]["note"], "none");
    assert_eq!(shop.app("diff values -f app.yaml").ok(), "");

    objects("hunter-changed", "{at: '${cluster.name}', note: '${vars.note:-none}', more: x}");
    shop.write("vars.csv", "cluster,dbPassword\nshop,hunter 2!\n");
    let diff = shop.app("diff values -f app.yaml --vars vars.csv");
    for text in ["# shop: from revision 1", "another value: dbPassword", "+  fixed: (hidden, changed)", "+  more: x"] {
        assert!(diff.ok().replace('"', "").contains(text), "{text}: {diff:?}");
    }
    let render = shop.app("render values -c shop");
    assert!(render.ok().contains("at: shop") && render.ok().contains("${vars.note:-none}"), "{render:?}");

    // The API server quotes a label's value that it refuses.
    shop.write("label.yaml", config_map("l\n  labels: {a: '${vars.dbPassword}'}", "{}"));
    let failed = shop.app("apply values -f app.yaml -f label.yaml --vars vars.csv --wait");
    failed.fails(1, "shop: ConfigMap values/l").fails(1, "(hidden)").fails(1, "revision 2 of values was rolled back");
    shop.app("apply values -f app.yaml -f label.yaml --vars vars.csv").fails(1, "which was rolled back");
    shop.write("typed.yaml", config_map("t", "{a: '${vars.dbPassword:int}'}"));
    let mistyped = shop.app("apply values -f typed.yaml");
    mistyped.fails(2, "is not a whole number");

    runs.extend([diff, render, failed, mistyped, shop.root.cli(&["audit", "-o", "json"])]);
    assert!(runs.last().unwrap().ok().contains("values"));
    for words in
        ["list", "status values", "history values", "render values -c shop --revision 2", "diff values -f label.yaml"]
    {
        runs.extend(["text", "json"].map(|format| shop.app(&format!("{words} -o {format}")).success().unwrap()));
    }
    for text in runs.into_iter().map(|run| run.stdout + &run.stderr).chain([shop.root.log(), shop.site.log()]) {
        assert!(!SECRET.iter().any(|secret| text.contains(secret)), "{text}");
    }
}

//! Signing in with an ID token, as a CI job does: which tokens are refused, and the rights that groups give.

use std::{fs, time::SystemTime};

use serde_json::{Value, json};

use super::{join, provider::*, with_kubectl, words};
use crate::{apps, fleet::curl::Credentials, support::*};

#[test]
fn a_bad_token_is_refused_with_its_cause_and_a_rotated_key_is_taken_up() {
    let (mut provider, mut jobs) = (Provider::new(), Provider::new());
    let authorities = [&provider, &jobs].map(|it| fs::read_to_string(it.file("tls.crt")).unwrap());
    fs::write(provider.file("both.crt"), authorities.concat()).unwrap();
    let root =
        provider.root(&["--oidc-ci-issuer", &jobs.issuer(), "--oidc-ca-file", &provider.file("both.crt")]).started();
    root.wait_ready();
    root.wait_for_log("single sign-on does not work now");
    root.cli(&words("group add dev --role viewer")).ok();
    let laptop = Laptop::new(&root);
    laptop.login_with(&provider.token(json!({}))).fails(1, "cannot reach the identity provider at 127.0.0.1");
    provider.start();
    jobs.start();

    let (now, good) = (SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs(), provider.claims(json!({})));
    provider.make_key("other.key");
    let unsigned = provider.sign("sign.key", json!({"alg": "none"}), &good);
    for (token, cause) in [
        (provider.token(json!({"iss": "https://other.example"})), "issuer is \"https://other.example\""),
        (provider.token(json!({"iss": jobs.issuer()})), "signature fits none"),
        (provider.token(json!({"aud": "other"})), "audience is \"other\", and not \"fleet\""),
        (provider.token(json!({"aud": ["fleet", "other"], "azp": "other"})), "audience"),
        (provider.sign("other.key", json!({"alg": "RS256"}), &good), "signature fits none"),
        (provider.sign("sign.key", json!({"alg": "ES256"}), &good), "signature fits none"),
        (provider.sign("sign.key", json!({"alg": "RS256", "crit": ["b64"]}), &good), "signature fits none"),
        (provider.sign("sign.key", json!({"alg": "HS256"}), &good), "algorithm is \"HS256\""),
        (unsigned.trim_end_matches(|c| c != '.').to_owned(), "algorithm is \"none\""),
        (provider.token(json!({"exp": now - 1})), "the token expired"),
        (provider.token(json!({"nbf": now + 3000})), "not valid for another"),
        (provider.token(json!({"iat": 1e300})), "not valid for another"),
        (provider.token(json!({"exp": null})), "no claim \"exp\""),
        (provider.token(json!({"sub": null})), "no claim \"sub\""),
        (provider.token(json!({"email": "a@example.com", "email_verified": false})), "has not verified"),
        (provider.token(json!({"email": "a\nb"})), "cannot name a user"),
        (provider.token(json!({"groups": null})), "sends no claim \"groups\""),
        (provider.token(json!({"groups": ["sales\u{1b}"]})), "one of theirs: sales\\u{1b}"),
        (provider.token(json!({"padding": "x".repeat(70_000)})), "at most 64 KiB"),
        ("not a token".to_owned(), "not an ID token"),
    ] {
        let refused = laptop.login_with(&token);
        assert!(!refused.fails(1, cause).stderr.contains("eyJ") && !laptop.login_file().exists(), "{refused:?}");
    }

    // A person cannot pass for the built-in admin, nor by a group's name for a job.
    root.cli(&words("group add ci:repo:shop/till:ref:main --role admin")).ok();
    let token = provider.token(json!({"sub": "admin", "groups": ["dev", "ci:repo:shop/till:ref:main"]}));
    assert!(laptop.login_with(&format!("\u{feff}\"{token}\"\r\n")).ok().ends_with("as oidc:admin (viewer)"));
    laptop.cli("user list").fails(1, "needs the admin role");
    let job = |subject| laptop.login_with(&jobs.token(json!({"sub": subject})));
    job("repo:shop/till:ref:other").fails(1, "one of theirs: ci:repo:shop/till:ref:other");
    assert!(job("repo:shop/till:ref:main").ok().ends_with("as ci:repo:shop/till:ref:main (admin)"));
    // Only a token of the same subject, from the same issuer, renews a login.
    let (stranger, subject) = (Credentials::none(&root), json!({"sub": "repo:shop/till:ref:main"}));
    let (of_person, of_job) = (provider.token(subject.clone()), jobs.token(subject));
    let of_others = [&provider, &jobs].map(|issuer| issuer.token(json!({"sub": "other"})));
    for own in [&of_person, &of_job] {
        let secret = stranger.call("POST", "/v1/login", &json!({"idToken": own}).to_string()).json()["secret"].take();
        for token in [&of_person, &of_job].into_iter().chain(&of_others) {
            let renewed =
                stranger.call("POST", "/v1/login/renew", &json!({"secret": secret, "idToken": token}).to_string());
            assert_eq!(renewed.code, if token == own { 200 } else { 401 });
        }
    }
    root.cli(&words("group remove ci:repo:shop/till:ref:main")).ok();
    laptop.cli("tree").fails(1, "is in no group that has rights");

    let old = provider.token(json!({}));
    provider.process().kill();
    fs::rename(provider.file("other.key"), provider.file("sign.key")).unwrap();
    provider.start();
    laptop.login_with(&provider.token(json!({}))).ok();
    Laptop::new(&root).login_with(&old).fails(1, "signature fits none");

    // A renewal reads the file again. A login that the root has forgotten begins anew.
    for forgets in [false, true] {
        forgets.then(|| root.cli(&words("user remove oidc:job")).ok());
        laptop.age_login();
        laptop.cli("tree").ok();
    }
    fs::write(laptop.home.path().join("token"), provider.token(json!({"exp": now - 1}))).unwrap();
    laptop.age_login();
    laptop.cli("tree").fails(1, "the token expired");
    Credentials::none(&root).call("POST", "/v1/login/renew", r#"{"secret":"a.b"}"#).refuses(401, "has ended");
    let admin = root.data_dir().join("admin.kubeconfig");
    laptop
        .cli(&format!("login {} --credentials {}", root.api, admin.display()))
        .fails(2, "something other than a login");
}

#[test]
fn each_role_of_a_person_holds_only_within_its_own_labels() {
    let (lab, service, mut provider) = (Lab::shared(1), Service::echo(), Provider::new());
    let root = provider.root(&[]).started();
    provider.start();
    root.wait_ready();
    let args = ["-k", lab.kubeconfig(), "--expose", &format!("till={service}")];
    let _sites = ["north", "south", "east", "west"]
        .map(|name| join(&root, name, &root.tunnel, &format!("region={name}"), &args));
    for line in
        ["a --role operator -l region=north", "b --role viewer -l region=south", "c --role operator -l region=east"]
    {
        root.cli(&words(&format!("group add {line}"))).ok();
    }
    root.cli(&words("group add a --role viewer")).fails(1, "--replace");
    root.cli(&words("group add d --role admin -l a=b")).fails(2, "labels cannot hold an admin");
    let laptop = Laptop::new(&root);
    laptop.login_with(&provider.token(json!({"groups": ["a", "b", "c"]}))).ok();

    let names = |rows: &[Value], field: &str| {
        let mut names = Vec::from_iter(rows.iter().map(|row| row[field].as_str().unwrap().to_owned()));
        names.sort();
        names.join(" ")
    };
    assert_eq!(names(laptop.cli("cluster list -o json").json().as_array().unwrap(), "name"), "east north south");
    fs::write(
        laptop.home.path().join("whoami"),
        r#"{"kind":"SelfSubjectReview","apiVersion":"authentication.k8s.io/v1"}"#,
    )
    .unwrap();
    let whoami = "request --all -X POST --body whoami /apis/authentication.k8s.io/v1/selfsubjectreviews";
    let task = laptop.cli(&format!("{whoami} --queue")).ok();
    let queued = laptop.cli(&format!("task wait {task} -o json")).json()["results"].as_array().unwrap().clone();
    let by_kubectl = run(&mut with_kubectl(laptop.command("kubectl --all -o json -- auth whoami"), lab)).json_lines();
    for results in [laptop.cli(&format!("{whoami} -o json")).json_lines(), queued, by_kubectl] {
        let having = |group| Vec::from_iter(results.iter().filter(|it| it.to_string().contains(group)).cloned());
        let as_each =
            ["clustercontroller:operators", "clustercontroller:viewers"].map(|group| names(&having(group), "cluster"));
        assert_eq!(as_each, ["east north", "south"], "{results:?}");
    }

    assert_eq!(names(&laptop.cli("request --all -d till -o json /").json_lines(), "cluster"), "east north");
    fs::write(laptop.home.path().join("app.yaml"), apps::config_map("mixed", "1")).unwrap();
    for line in [
        "request -c south -d till /",
        "request -c south /api/v1/secrets --queue",
        "forward south till --stdio",
        "app apply mixed -c south -f app.yaml",
        "image pull a -c south",
    ] {
        laptop.cli(line).fails(1, "oidc:job is only a viewer at south");
        laptop.cli(&line.replace("south", "west")).fails(1, "there is no cluster named west");
    }
    let secrets = run(&mut with_kubectl(laptop.command("kubectl -c south -- get secrets"), lab));
    secrets.fails(1, "is a viewer, and may not read Secrets");

    // An app follows the person's groups, as it does a user's labels.
    laptop.cli("app apply mixed --all -f app.yaml --wave nobody").ok();
    let targets = || {
        let mut rows = root.json(&words("app status mixed"))["clusters"].as_array().unwrap().clone();
        rows.retain(|row| row["state"] != "untargeted");
        names(&rows, "cluster")
    };
    assert_eq!(targets(), "east north");
    let task = laptop.cli("request --all -d till / --queue").ok();
    let answered =
        || names(laptop.cli(&format!("task wait {task} -o json")).json()["results"].as_array().unwrap(), "cluster");
    assert_eq!(answered(), "east north");
    root.cli(&words("group add c --role viewer -l region=east --replace")).ok();
    assert_eq!(answered(), "north");
    eventually("the app to let go of east", || targets() == "north");
    laptop.cli("request -c east -d till /").fails(1, "only a viewer at east");
}

#[test]
fn wrong_settings_are_named_at_the_start() {
    for (flags, cause) in [
        ("--oidc-issuer http://example.com --oidc-client-id a", "is not an https:// URL"),
        ("--oidc-issuer https://example.com", "add --oidc-client-id"),
        ("--oidc-client-id a", "add --oidc-issuer"),
        ("--oidc-issuer https://example.com --oidc-client-id a --oidc-ttl 30d", "between 2s and 24h"),
        ("--oidc-issuer https://example.com --oidc-client-id a --oidc-ca-file /dev/null", "holds no PEM certificate"),
        ("--oidc-issuer https://example.com --oidc-client-id a --oidc-client-secret-file /dev/null", "is empty"),
        ("--api-cert a", "add --api-key"),
        ("--api-cert /dev/null --api-key /dev/null", "--api-cert holds no PEM certificate"),
    ] {
        Controller::new("root").with(&words(flags)).spawn().finish().fails(2, cause);
    }
    let root = Controller::root(&[]);
    Laptop::new(&root).login_with("a.b.c").fails(1, "this root has no single sign-on");
    Laptop::new(&root).cli(&format!("login {} --device", root.api)).fails(1, "give that CA with --ca-file");
}

#[test]
fn a_fleet_has_1000_groups_and_32_webhooks_and_a_person_256_logins() {
    let mut provider = Provider::new();
    let root = provider.root(&[]).started();
    provider.start();
    root.wait_ready();
    let mut api = Wire::connect(&root, &root.admin_tls());
    let mut post = |path, body: Value| {
        api.post(path, &body.to_string());
        api.reply()
    };
    for (path, most, mut record) in
        [("/v1/groups", 1000, json!({"role": "viewer"})), ("/v1/webhooks", 32, json!({"url": "http://127.0.0.1:1"}))]
    {
        for number in 0..=most {
            record["name"] = format!("n{number}").into();
            let (code, reply) = post(path, record.clone());
            assert!(if number < most { code < 300 } else { reply.contains(&format!("at most {most} ")) }, "{reply}");
        }
    }
    let login = json!({"idToken": provider.token(json!({"groups": ["n0"]}))});
    let secrets = Vec::from_iter(
        (0..=256)
            .map(|_| serde_json::from_str::<Value>(&post("/v1/login", login.clone()).1).unwrap()["secret"].clone()),
    );
    let ended = secrets.iter().filter(|secret| post("/v1/login/renew", json!({"secret": secret})).0 == 401);
    assert_eq!(ended.count(), 1);

    let allow = |count| Vec::from_iter((0..count).map(|number| format!("s{number}"))).join(",");
    root.cli(&words(&format!("user add vera --role viewer --allow {}", allow(64)))).ok();
    root.cli(&words(&format!("user set vera --allow {}", allow(65)))).fails(2, "64 services at most");
}

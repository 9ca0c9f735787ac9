//! A real OpenID provider signs people in through Chromium.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use super::{join, provider::*, words};
use crate::{dashboard::browser::Browser, support::*};

fn start(ttl: &str, people: Value) -> (Provider, Controller) {
    let mut provider = Provider::new();
    let root = provider.root(&["--oidc-ttl", ttl]).started();
    provider.set_people(people);
    provider.start();
    root.wait_ready();
    root.cli(&words("group add dev --role operator")).ok();
    (provider, root)
}

#[test]
fn kubectl_works_as_a_person_for_as_long_as_the_provider_agrees() {
    let lab = Lab::shared(0);
    lab.kubectl(&words(
        "create rolebinding ann --clusterrole cluster-admin --user clustercontroller:oidc:ann@example.com",
    ))
    .ok();
    let (provider, mut root) = start("12s", json!({"ann": ["dev", "other"]}));
    let site = join(&root, "shop", &root.tunnel, "", &["-k", lab.kubeconfig(), "-v=6"]);
    let laptop = Laptop::new(&root);
    {
        let ((login, url), browser) =
            (laptop.begin_login(&format!("--port {}", provider.callback.number())), Browser::start());
        // Any page can send the browser there.
        assert_eq!(http_get(provider.callback.address(), "/callback?code=forged&state=guessed").unwrap().0, 404);
        browser.open(&url);
        sign_in_as(&browser, "ann");
        browser.sees("body", "You are signed in as oidc:ann@example.com");
        assert!(login.finish().ok().ends_with("as oidc:ann@example.com (operator)"));
    }
    assert_eq!(laptop.login_file().metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let kubeconfig = laptop.cli("kubeconfig").ok();
    assert!(kubeconfig.contains("exec:") && !kubeconfig.contains("client-key"), "{kubeconfig}");
    fs::write(laptop.home.path().join("kubeconfig"), kubeconfig).unwrap();
    laptop.cli("tree --credentials kubeconfig").ok();
    let kubectl = |line| {
        let mut kubectl = lab.program("kubectl");
        kubectl.env("KUBECONFIG", laptop.home.path().join("kubeconfig")).args(words(line));
        kubectl
    };
    let whoami = || run(&mut kubectl("auth whoami -o json"));
    let groups = ["clustercontroller:operators", "system:authenticated"];
    assert_eq!(
        whoami().json()["status"]["userInfo"],
        json!({"username": "clustercontroller:oidc:ann@example.com", "groups": groups})
    );

    let audit = eventually("the audit trail to name the person", || {
        let audit = root.json(&words("audit --user oidc:ann@example.com --limit 1000"));
        let has = |action: &str, field: &str, text: &str| {
            audit.as_array().unwrap().iter().any(|it| it["action"] == action && it[field].to_string().contains(text))
        };
        let is_whole =
            has("login", "outcome", "signed in as operator") && has("gateway", "detail", "selfsubjectreviews");
        if is_whole { Ok(audit) } else { Err(audit) }
    });

    // The login outlasts a crash of the root. Its refresh token changes with each use.
    root.restart();
    root.wait_answers("shop");
    eventually("kubectl to work again", || whoami().success());
    let watch = Process::spawn(&mut kubectl("get configmaps --watch -o name --field-selector metadata.name=sign-on"));
    let expires = |credential: &Value| credential["status"]["expirationTimestamp"].as_str().unwrap().to_owned();
    let first = laptop.cli("credential").json();
    let (certificate, key) = (laptop.home.path().join("first.crt"), laptop.home.path().join("first.key"));
    fs::write(&certificate, first["status"]["clientCertificateData"].as_str().unwrap()).unwrap();
    fs::write(&key, first["status"]["clientKeyData"].as_str().unwrap()).unwrap();
    // Nothing but the root renews the login meanwhile.
    eventually("the first certificate to expire", || {
        let mut curl = tool("curl");
        curl.args(["-sk", &format!("https://{}/v1/fleet", root.api), "--cert"])
            .arg(&certificate)
            .arg("--key")
            .arg(&key);
        run(&mut curl).ok().contains("has expired")
    });
    lab.kubectl(&words("create configmap sign-on")).ok();
    watch.wait_for_stdout("configmap/sign-on");
    assert!(expires(&laptop.cli("credential").json()) > expires(&first));

    provider.set_people(json!({}));
    eventually("the watch to be cut", || !watch.is_running());
    eventually("kubectl to be refused", || whoami().stderr.contains("must run `clustercontroller login"));
    root.wait_for_log("a sign-in ended");

    let issued = fs::read_to_string(provider.file("issued")).unwrap();
    let secrets = Vec::from_iter(issued.lines().chain(["test only"]));
    let kept = [site.log(), root.log(), audit.to_string(), fs::read_to_string(laptop.login_file()).unwrap()];
    assert!(secrets.len() > 6 && secrets.iter().all(|secret| kept.iter().all(|text| !text.contains(secret))));
}

#[test]
fn a_device_code_signs_in_and_a_wrong_nonce_or_an_unknown_group_does_not() {
    let (provider, root) = start("10m", json!({"ann": ["dev"], "bob": ["sales", "<b>"]}));
    let (laptop, browser, port) =
        (Laptop::new(&root), Browser::start(), format!("--port {}", provider.callback.number()));

    let (login, url) = laptop.begin_login(&port);
    browser.open(&url.replace("nonce=", "nonce=other"));
    sign_in_as(&browser, "ann");
    login.finish().fails(1, "the token's nonce is not that of this sign-in");

    forget_cookies(&browser);
    let (login, url) = laptop.begin_login(&port);
    browser.open(&url);
    sign_in_as(&browser, "bob");
    browser.sees("body", "You are not signed in: oidc:bob@example.com is in no group that has rights here");
    login.finish().fails(1, "with one of theirs: sales, <b>");
    assert_eq!(root.json(&words("audit --user oidc:bob@example.com"))[0]["code"], 403);

    forget_cookies(&browser);
    let (login, url) = laptop.begin_login(&port);
    browser.open(&url);
    browser.click("a[href*=abort]");
    login.finish().fails(1, "the identity provider refuses: access_denied");
    assert!(!laptop.login_file().exists());

    let (login, url) = laptop.begin_login("--device");
    browser.open(&url);
    browser.sees("h1", "Confirm Device");
    browser.click("button[autofocus]");
    sign_in_as(&browser, "ann");
    login.finish().ok();
    laptop.cli("tree").ok();
    assert_eq!(root.json(&words("user list"))[0]["groups"], json!(["dev"]));

    // A copy of the file is of no use after `logout`, and the next login remembers nothing.
    fs::copy(laptop.login_file(), laptop.home.path().join("copy")).unwrap();
    laptop.cli("logout").ok();
    laptop.cli("tree --credentials copy").fails(1, "has ended; sign in again");
    laptop.cli("login").fails(2, "no root is named");
}

#[test]
fn the_dashboard_signs_a_person_in_and_out_with_the_provider() {
    let (provider, root) = start("6s", json!({"ann": ["dev"], "bob": []}));
    let _site = join(&root, "shop", &root.tunnel, "", &[]);
    let browser = Browser::start();
    browser.open(&format!("https://{}/?code=forged&state=guessed", root.api));
    browser.sees(".gate", "This sign-in was not begun in this tab.");
    browser.click("[data-key=login]");
    sign_in_as(&browser, "bob");
    browser.sees(".gate", "is in no group");

    forget_cookies(&browser);
    browser.open("about:blank");
    browser.open(&format!("https://{}/#/clusters/shop", root.api));
    browser.sees("[data-key=login]", "Sign in with your company's account");
    browser.review("login");
    browser.click("[data-key=login]");
    sign_in_as(&browser, "ann");
    browser.sees("#account", "oidc:ann@example.com · operator");
    browser.sees(".title", "shop");
    assert_eq!(browser.eval("location.search"), "");

    // With no page open nothing renews the login, and the next call does.
    browser.open("about:blank");
    let renewed = || root.json(&words("user list"))[0]["expires"].as_str().unwrap().to_owned();
    eventually("the login to lapse", || {
        let renewed = humantime::parse_rfc3339(&renewed()).unwrap() - std::time::Duration::from_secs(30 * 86_400);
        renewed.elapsed().is_ok_and(|elapsed| elapsed.as_secs() > 6)
    });
    browser.open(&format!("https://{}/", root.api));
    browser.sees("#row-shop", "shop");

    provider.set_people(json!({}));
    browser.sees(".gate", "Signed out");
}

#[test]
fn a_login_lapses_while_the_provider_is_down_and_goes_on_when_it_is_back() {
    let (provider, mut root) = start("6s", json!({"ann": ["dev"]}));
    let laptop = Laptop::new(&root);
    {
        let ((login, url), browser) =
            (laptop.begin_login(&format!("--port {}", provider.callback.number())), Browser::start());
        browser.open(&url);
        sign_in_as(&browser, "ann");
        login.finish().ok();
    }
    // A root that has yet to read the provider's metadata sends it no refresh token, which would be spent.
    root.terminate().ok();
    provider.process().pause();
    root.start();
    root.wait_ready();
    let refused = eventually("the login to lapse", || {
        laptop.cli("tree").success().err().filter(|run| run.stderr.contains("provider"))
    });
    refused.fails(1, "gave no answer in 10 s; users with a certificate of their own are not affected");
    root.cli(&["tree"]).ok();
    provider.process().resume();
    eventually("the login to go on", || laptop.cli("tree").success());
}

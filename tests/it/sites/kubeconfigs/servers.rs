//! Servers' certificates: as an API server's beside kubectl, and as an ingress's beside curl.

use serde_json::json;

use super::{
    comparison::{Table, Verdict, Verdict::*, check_all, doctor, is_as_expected},
    front::Front,
    pki::{IS_CA, Pki},
    token,
};
use crate::{sites::tools::kubeconfig, support::*};

const NAMES: &str = "subjectAltName=DNS:localhost,IP:127.0.0.1";
const TLS_12: &str = "ssl_protocols TLSv1.2;";
/// The cases that also go to a running site and an import. `doctor` makes the same handshake for the others.
const RUN_IN_FULL: [&str; 4] = ["self-signed, and CA:TRUE", "a CA that was made anew", "P-521 with", "P-384 with"];

struct Case {
    name: String,
    /// Beside kubectl.
    verdict: Verdict,
    /// Beside curl. The same, unless the case says otherwise.
    as_ingress: Verdict,
    /// Names of files.
    shown: String,
    trusted: String,
    directives: &'static str,
}

impl Case {
    fn at_an_ingress(&mut self, verdict: Verdict) {
        self.as_ingress = verdict;
    }

    fn served_with(&mut self, directives: &'static str) -> &mut Self {
        self.directives = directives;
        self
    }
}

#[derive(Default)]
struct Cases(Vec<Case>);

impl Cases {
    fn add(&mut self, name: &str, verdict: Verdict, shown: &[&str], trusted: &[&str]) -> &mut Case {
        let files = |names: &[&str]| names.iter().map(|name| format!("{name}.crt")).collect::<Vec<_>>().join(" ");
        let (name, shown, trusted) = (name.to_owned(), files(shown), files(trusted));
        self.0.push(Case { name, verdict, as_ingress: verdict, shown, trusted, directives: "" });
        self.0.last_mut().unwrap()
    }
}

fn cases(pki: &Pki) -> Vec<Case> {
    let mut cases = Cases::default();
    let authority = |name| pki.certificate(name).with(IS_CA);
    let server = |name| pki.certificate(name).with(NAMES);
    let ca = authority("ca").issue();
    let leaf = server("leaf").by(ca).with("extendedKeyUsage=serverAuth").issue();

    // Who vouches for it.
    cases.add("an ordinary certificate", Accepted, &[leaf], &[ca]);
    cases.add("trusted itself, without its CA", Accepted, &[leaf], &[leaf]);
    let own = server("own").with(IS_CA).issue();
    cases.add("self-signed, and CA:TRUE", Accepted, &[own], &[own]);
    let bare = server("bare").issue();
    cases.add("self-signed, and no CA", Accepted, &[bare], &[bare]);
    cases.add("from a CA, and CA:TRUE", Accepted, &[server("also-ca").by(ca).with(IS_CA).issue()], &[ca]);
    let middle = authority("middle").by(ca).issue();
    let below = server("below").by(middle).issue();
    cases.add("with its intermediate, out of order", Accepted, &[below, own, ca, middle], &[ca]);
    cases.add("a trusted intermediate", Accepted, &[below], &[middle]);
    cases.add("without its intermediate", Refused("\"middle\", which is not trusted"), &[below], &[ca]);
    cases.add("showing a CA that is not trusted", Refused("which is not trusted"), &[leaf, ca], &[own]);
    let twin = authority("twin").subject("/CN=ca").issue();
    cases.add("a CA that was made anew", Refused("has another key"), &[leaf], &[twin]);
    cases.add("two CAs of one name", Accepted, &[leaf], &[twin, ca]);
    let damaged = pki.text("own.crt").replacen('M', "?", 1);
    pki.write("junk.crt", format!("# Café\n{}subject=x\n", pki.text("bare.key")));
    cases.add("a bundle with text and a key in it", Accepted, &[leaf], &["junk", own, "junk", ca, "junk"]);
    pki.write("damaged.crt", damaged);
    cases.add("a bundle with a damaged block", Accepted, &[leaf], &["damaged", ca]).at_an_ingress(OnlyWeAccept);

    // Who may be a CA.
    let v1 = pki.certificate("v1").issue();
    cases.add("a CA of version 1", Accepted, &[server("by-v1").by(v1).issue()], &[v1]);
    let not_ca = Refused("is not a CA");
    let v1_middle = pki.certificate("v1-middle").by(ca).issue();
    cases.add(
        "an intermediate of version 1",
        not_ca,
        &[server("by-v1-middle").by(v1_middle).issue(), v1_middle],
        &[ca],
    );
    let by_leaf = server("by-leaf").by(leaf).issue();
    cases.add("signed by another server", not_ca, &[by_leaf, leaf], &[ca]);
    cases.add("signed by a trusted server", not_ca, &[by_leaf], &[leaf]);
    let no_signing = authority("no-signing").with("keyUsage=digitalSignature").issue();
    cases.add("a CA that may not sign", not_ca, &[server("by-no-signing").by(no_signing).issue()], &[no_signing]);
    let only_usage = pki.certificate("only-usage").with("keyUsage=keyCertSign").issue();
    let by_usage = server("by-usage").by(only_usage).issue();
    cases.add("a CA by its key usage alone", not_ca, &[by_usage], &[only_usage]).at_an_ingress(Accepted);
    let last = pki.certificate("last").with("basicConstraints=CA:TRUE,pathlen:0").issue();
    cases.add("within a path length", Accepted, &[server("by-last").by(last).issue()], &[last]);
    let extra = authority("extra").by(last).issue();
    cases.add(
        "beyond a path length",
        Refused("at most 0 CAs"),
        &[server("by-extra").by(extra).issue(), extra],
        &[last],
    );
    for (name, verdict, constraints) in [
        ("permitted", Accepted, "critical,permitted;DNS:localhost,permitted;IP:127.0.0.0/255.0.0.0,excluded;DNS:host"),
        ("other-domain", Refused("do not allow localhost"), "permitted;DNS:host"),
        ("other-network", Refused("do not allow 127.0.0.1"), "permitted;IP:10.0.0.0/255.0.0.0"),
        ("excluded", Refused("do not allow localhost"), "excluded;DNS:LOCALHOST"),
    ] {
        let limited = authority(name).with(&format!("nameConstraints={constraints}")).issue();
        let by_it = format!("by-{name}");
        pki.certificate(&by_it).with(NAMES).by(limited).issue();
        cases.add(&format!("name constraints: {name}"), verdict, &[&by_it], &[limited]);
    }

    // Keys and algorithms.
    for (name, key, digest) in [
        ("p521", "P-521", "-sha512"),
        ("p384", "P-384", "-sha512"),
        ("ed25519", "ed25519", "-batch"),
        ("rsa", "rsa:2048", "-sha384"),
    ] {
        let by_it = format!("by-{name}");
        let issuer = authority(name).key(key).options(digest).issue();
        pki.certificate(&by_it).with(NAMES).by(issuer).key(key).options(digest).issue();
        cases.add(&format!("{key} with {digest}"), Accepted, &[&by_it], &[issuer]);
        cases.add(&format!("{key} over TLS 1.2"), Accepted, &[&by_it], &[issuer]).served_with(TLS_12);
    }
    let pss = server("pss").by("rsa").options("-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest").issue();
    cases.add("signed with RSA-PSS", Accepted, &[pss], &["rsa"]);
    cases.add("signed with SHA-1", Refused("sha1"), &[server("sha1").by("rsa").options("-sha1").issue()], &["rsa"]);
    let old = authority("old").options("-sha1").issue();
    cases.add("a CA that signed itself with SHA-1", Accepted, &[server("by-old").by(old).issue()], &[old]);
    let short = server("short").by(ca).key("rsa:1024").issue();
    cases.add("RSA 1024", OnlyWeRefuse("1024 bits"), &[short], &[ca]).at_an_ingress(Refused("1024 bits"));
    cases.add("TLS 1.1", Refused("shares no TLS version"), &[leaf], &[ca]).served_with("ssl_protocols TLSv1.1;");

    // Dates.
    cases.add("expired", Refused("\"expired\" expired on"), &[server("expired").by(ca).made("-2y").issue()], &[ca]);
    let own_expired = server("own-expired").with(IS_CA).made("-2y").issue();
    cases.add("trusted itself, and expired", Refused("expired on"), &[own_expired], &[own_expired]);
    let by_expired = server("by-expired").by(own_expired).issue();
    cases.add("an expired CA", Refused("\"own-expired\" expired on"), &[by_expired], &[own_expired]);
    pki.openssl("x509 -in own-expired.crt -signkey own-expired.key -days 30 -out renewed.crt");
    cases.add("an expired CA beside its renewal", Accepted, &[by_expired], &[own_expired, "renewed"]);
    let early = server("early").by(ca).made("+30d").issue();
    cases.add("not valid yet", Refused("is not valid before"), &[early], &[ca]).at_an_ingress(OnlyWeAccept);

    // Names and usages.
    let named =
        |name, names: &str| pki.certificate(name).subject("/CN=localhost").with(&format!("subjectAltName={names}"));
    let wrong_name = Refused("is for other.test, and not for localhost");
    cases.add("another name", wrong_name, &[named("other", "DNS:other.test").by(ca).issue()], &[ca]);
    let own_other = named("own-other", "DNS:other.test").with(IS_CA).issue();
    cases.add("trusted itself, with another name", wrong_name, &[own_other], &[own_other]);
    let odd = named("odd", "DNS:a_b..c,DNS:*,DNS:10.0.0.1,email:a@b.test,DNS:LocalHost").by(ca).issue();
    cases.add("odd names beside the right one", Accepted, &[odd], &[ca]);
    let no_names = Refused("names no host in a subjectAltName");
    let common = pki.certificate("common").subject("/CN=localhost").with(IS_CA).issue();
    cases.add("only a common name", no_names, &[common], &[common]).at_an_ingress(Accepted);
    let v1_leaf = pki.certificate("v1-leaf").subject("/CN=localhost").by(ca).issue();
    cases.add("a server of version 1", no_names, &[v1_leaf], &[ca]).at_an_ingress(Accepted);
    cases.add("the same over TLS 1.2", no_names, &[v1_leaf], &[ca]).served_with(TLS_12).at_an_ingress(Accepted);
    cases.add("another common name", no_names, &[v1_middle], &[ca]).at_an_ingress(Refused("is for v1-middle"));
    let evading = pki.certificate("evading").subject("/CN=localhost").by("other-domain").issue();
    let constrained = Refused("do not allow localhost");
    cases
        .add("a common name outside the constraints", constrained, &[evading], &["other-domain"])
        .at_an_ingress(OnlyWeRefuse("do not allow"));
    let (for_clients, not_for_servers) = ("extendedKeyUsage=clientAuth", Refused("is not for servers"));
    let client = server("client").by(ca).with(for_clients).issue();
    cases.add("only for clients", not_for_servers, &[client], &[ca]);
    cases.add("trusted itself, and only for clients", not_for_servers, &[client], &[client]);
    let client_ca = authority("client-ca").by(ca).with(for_clients).issue();
    cases.add(
        "a CA only for clients",
        not_for_servers,
        &[server("by-client-ca").by(client_ca).issue(), client_ca],
        &[ca],
    );
    let any = server("any").by(ca).with("extendedKeyUsage=anyExtendedKeyUsage").issue();
    cases.add("for any usage", Accepted, &[any], &[ca]).at_an_ingress(OnlyWeAccept);
    let critical = server("critical").by(ca).with("1.2.3.4=critical,ASN1:NULL").issue();
    cases.add("an unknown critical extension", Refused("critical and unknown"), &[critical], &[ca]);
    cases.add("an unknown extension", Accepted, &[server("optional").by(ca).with("1.2.3.4=ASN1:NULL").issue()], &[ca]);
    cases.0
}

/// A file that trusts the names and extensions of these certificates, under a key that has signed nothing.
fn forged(pki: &Pki, trusted: &str) -> String {
    let certificates = trusted.split(' ').filter(|file| !["junk.crt", "damaged.crt"].contains(file));
    let forge = |file: &str| {
        let forged = format!("forged-{file}");
        if !pki.folder().join(&forged).exists() {
            pki.openssl(&format!("x509 -in {file} -signkey admin.key -out {forged}"));
        }
        forged
    };
    certificates.map(forge).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_site_trusts_the_servers_that_kubectl_and_curl_trust() {
    let lab = Lab::shared(1);
    let pki = Pki::new(lab);
    let (mut table, mut front) = (Table::new(lab, &pki), Front::default());
    let user = json!({"token": token(lab, "default", "servers")});
    let trusting = |port: u16, trusted: &str| json!({"server": format!("https://localhost:{port}"), "certificate-authority-data": pki.data(trusted)});
    let mut ingresses = Vec::new();
    let mut add_ingress = |name: &str, verdict, port, trusted: &str| {
        let file = pki.write(&format!("trusted-{}.pem", ingresses.len()), pki.text(trusted));
        ingresses.push((name.to_owned(), verdict, port, file));
    };
    for Case { name, verdict, as_ingress, shown, trusted, directives } in cases(&pki) {
        let port = front.add_tls(&pki, &shown, directives);
        let row = table.row(&name, verdict, kubeconfig(trusting(port, &trusted), user.clone()));
        if !RUN_IN_FULL.iter().any(|start| name.starts_with(start)) {
            row.only_doctor();
        }
        add_ingress(&name, as_ingress, port, &trusted);

        let (name, forged, refused) =
            (format!("{name}, with nothing to vouch for it"), || forged(&pki, &trusted), Refused("comes from"));
        if verdict == Accepted {
            table.row(&name, refused, kubeconfig(trusting(port, &forged()), user.clone())).only_doctor();
        }
        if matches!(as_ingress, Accepted | OnlyWeAccept) {
            add_ingress(&name, refused, port, &forged());
        }
    }

    pki.certificate("wild").by("ca").with("subjectAltName=DNS:*.shop.test,DNS:a*.part.test,DNS:127.0.0.1").issue();
    let wild = front.add_tls(&pki, "wild.crt", "");
    for (name, is_held) in [
        ("a.shop.test", true),
        ("A.shop.test.", true),
        ("shop.test", false),
        ("a.b.shop.test", false),
        ("ab.part.test", false),
        ("127.0.0.1", false),
    ] {
        let mut cluster = trusting(wild, "ca.crt");
        cluster["tls-server-name"] = name.into();
        let verdict = if is_held { Accepted } else { Refused("and not for") };
        table.row(&format!("a wildcard, as {name}"), verdict, kubeconfig(cluster, user.clone())).only_doctor();
    }
    for (chain, directives) in [("v1-leaf.crt", ""), ("v1-leaf.crt", TLS_12), ("expired.crt", "")] {
        let server = format!("https://localhost:{}", front.add_tls(&pki, chain, directives));
        let cluster = json!({"server": server, "insecure-skip-tls-verify": true});
        table.row(&format!("{chain} unchecked {directives}"), Accepted, kubeconfig(cluster, user.clone()));
    }
    let _front = front.start(&pki, lab, &table.root);

    let beside_curl = || {
        check_all(&ingresses, |_, _, (name, verdict, port, trusted)| {
            let mut curl = tool("curl");
            curl.args(["-sSf", "--cacert", trusted, "--capath", "/nonexistent"]);
            let curl = run(curl.arg(format!("https://localhost:{port}/version")));
            let site = Controller::site("site", format!("wss://localhost:{port}/fleet/"), &table.token);
            let ours = doctor(&site.env("SSL_CERT_FILE", trusted));
            let is_right = (curl.code == 0) == verdict.by_the_oracle() && is_as_expected(&ours, verdict.cause());
            let fault = format!("{name} ({verdict:?}): curl: {:.200?}, the site: {ours:?}", curl.stderr.lines().next());
            if is_right { Vec::new() } else { vec![fault] }
        });
    };
    std::thread::scope(|scope| {
        scope.spawn(beside_curl);
        table.compare();
    });
}

#[test]
fn a_server_that_demands_a_client_certificate_is_explained() {
    let lab = Lab::shared(1);
    let pki = Pki::new(lab);
    let (root, port) = (Controller::root(&[]), Port::claim());
    pki.certificate("own").with(NAMES).issue();
    let mut openssl = tool("openssl");
    openssl.current_dir(pki.folder()).args(["s_server", "-www", "-tls1_3", "-cert", "own.crt", "-key", "own.key"]);
    let server = Process::spawn(openssl.args(["-Verify", "1", "-accept", &port.to_string()]));
    server.wait_for_stdout("ACCEPT");

    let site = Controller::site("site", format!("wss://{port}"), &root.token(&[]));
    let cluster = json!({"server": format!("https://{port}"), "certificate-authority": "own.crt"});
    let file = pki.write("config", kubeconfig(cluster, json!({"token": "any"})));
    for controller in [site.env("SSL_CERT_FILE", pki.path("own.crt")), Controller::new("root").with(&["-k", &file])] {
        // The server's reset can overtake its alert.
        eventually("the cause", || {
            let outcome = doctor(&controller);
            if is_as_expected(&outcome, Some("it demands a client certificate")) { Ok(()) } else { Err(outcome) }
        });
    }
}

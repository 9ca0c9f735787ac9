//! Client certificates, keys, tokens and plugins, beside kubectl.

use std::{fs, os::unix::fs::PermissionsExt};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    comparison::{Table, Verdict::*, doctor},
    front::Front,
    pki::{IS_CA, Pki},
    token, whoami,
};
use crate::{sites::tools::kubeconfig, support::*};

const FOR_CLIENTS: &str = "extendedKeyUsage=clientAuth";

fn with_user(lab: &Lab, user: Value) -> String {
    kubeconfig(json!({"server": format!("https://{}", lab.address()), "certificate-authority": "lab.crt"}), user)
}

#[test]
fn a_site_takes_the_client_certificates_and_keys_that_kubectl_takes() {
    let lab = Lab::shared(1);
    let pki = Pki::new(lab);
    let mut table = Table::new(lab, &pki);
    let client = |name| pki.certificate(name).by("lab").with(FOR_CLIENTS);
    for (name, key) in [("p256", "P-256"), ("p384", "P-384"), ("p521", "P-521"), ("ed", "ed25519"), ("k1", "secp256k1")]
    {
        client(name).key(key).issue();
    }
    for (name, key) in [("rsa1024", "rsa:1024"), ("rsa", "rsa:2048"), ("rsa4096", "rsa:4096")] {
        client(name).key(key).issue();
    }
    pki.certificate("v1").by("lab").issue();
    pki.certificate("v1-stranger").issue();
    client("expired").made("-2y").issue();
    client("also-ca").with(IS_CA).issue();
    client("critical").with("subjectAltName=critical,DNS:not_a*name").issue();
    pki.certificate("middle").by("lab").with(IS_CA).issue();
    pki.certificate("below").by("middle").with(FOR_CLIENTS).issue();

    let text = |files: &str| pki.text(files).into_bytes();
    let old_form = |name: &str| pki.openssl(&format!("pkey -traditional -in {name}.key"));
    let relabelled = |name, label: &str| pki.text(name).replace("PRIVATE KEY", label).into_bytes();
    let parameters = pki.openssl("ecparam -name prime256v1");
    let encrypted = |form: &str| pki.openssl(&format!("pkey -in p256.key -aes256 -passout pass:secret{form}"));
    let cut = |file| {
        pki.text(file)
            .lines()
            .enumerate()
            .filter(|(at, _)| *at != 2)
            .map(|(_, line)| line)
            .collect::<Vec<_>>()
            .join("\n")
            .into_bytes()
    };
    let windows = |file, mark: &str| format!("{mark}{}", pki.text(file).replace('\n', "\r\n")).into_bytes();
    let exported = |file| format!("Bag Attributes\n    localKeyID: 01\n{}\nthe end", pki.text(file)).into_bytes();
    for (name, verdict, certificate, key) in [
        ("X.509 version 1", Accepted, text("v1.crt"), text("v1.key")),
        (
            "version 1 that no CA signed",
            Refused("refuses the credentials"),
            text("v1-stranger.crt"),
            text("v1-stranger.key"),
        ),
        ("version 1 with another's key", Refused("is not the key of"), text("v1.crt"), text("p256.key")),
        ("P-256 in SEC1", Accepted, text("p256.crt"), old_form("p256")),
        ("SEC1 after EC PARAMETERS", Accepted, text("p256.crt"), [parameters, old_form("p256")].concat()),
        ("SEC1 without its public key", Accepted, text("p256.crt"), pki.openssl("ec -no_public -in p256.key")),
        ("P-384 in SEC1", Accepted, text("p384.crt"), old_form("p384")),
        ("P-521 in SEC1", Accepted, text("p521.crt"), old_form("p521")),
        ("P-521 in PKCS #8", Accepted, text("p521.crt"), text("p521.key")),
        ("Ed25519", Accepted, text("ed.crt"), text("ed.key")),
        ("Ed25519 under Talos's label", Accepted, text("ed.crt"), relabelled("ed.key", "ED25519 PRIVATE KEY")),
        ("RSA 2048 in PKCS #1", Accepted, text("rsa.crt"), old_form("rsa")),
        ("RSA 4096 in PKCS #8", Accepted, text("rsa4096.crt"), text("rsa4096.key")),
        ("PKCS #8 under the label of PKCS #1", Accepted, text("rsa.crt"), relabelled("rsa.key", "RSA PRIVATE KEY")),
        ("RSA 1024", OnlyWeRefuse("an RSA key of 1024 bits"), text("rsa1024.crt"), text("rsa1024.key")),
        ("secp256k1", Refused("whose curve is unusual"), text("k1.crt"), text("k1.key")),
        ("encrypted PKCS #8", Refused("encrypted with a passphrase"), text("p256.crt"), encrypted("")),
        ("encrypted SEC1", Refused("encrypted with a passphrase"), text("p256.crt"), encrypted(" -traditional")),
        ("a key of another type", Refused("is not the key of"), text("rsa.crt"), text("p256.key")),
        ("the two swapped", Refused("holds a private key, and no certificate"), text("p256.key"), text("p256.crt")),
        (
            "a public key",
            Refused("holds no PEM private key"),
            text("p256.crt"),
            pki.openssl("pkey -pubout -in p256.key"),
        ),
        ("a key that lost a line", Refused("client-key is damaged"), text("rsa.crt"), cut("rsa.key")),
        ("a certificate that lost a line", Refused("damaged or cut short"), cut("rsa.crt"), text("rsa.key")),
        ("DER", Refused("holds no PEM certificate"), pki.openssl("x509 -outform der -in p256.crt"), text("p256.key")),
        ("both in one file, as a kubelet has them", Accepted, text("p256.crt p256.key"), text("p256.crt p256.key")),
        ("text around the blocks", Accepted, exported("p256.crt"), exported("p256.key")),
        ("CRLF", Accepted, windows("p256.crt", ""), windows("p256.key", "")),
        ("a byte order mark", OnlyWeAccept, windows("p256.crt", "\u{feff}"), windows("p256.key", "\u{feff}")),
        ("expired", Refused("client certificate expired on"), text("expired.crt"), text("expired.key")),
        ("marked as a CA", Accepted, text("also-ca.crt"), text("also-ca.key")),
        ("an odd name", Accepted, text("critical.crt"), text("critical.key")),
        ("with its intermediate", Accepted, text("below.crt middle.crt"), text("below.key")),
        ("without its intermediate", Refused("refuses the credentials"), text("below.crt"), text("below.key")),
        ("after its intermediate", Refused("before any CA's"), text("middle.crt below.crt"), text("below.key")),
    ] {
        let [certificate, key] = [certificate, key].map(|pem| BASE64_STANDARD.encode(pem));
        table.row(
            name,
            verdict,
            with_user(lab, json!({"client-certificate-data": certificate, "client-key-data": key})),
        );
    }
    table.compare();
}

#[test]
fn a_site_chooses_among_a_users_credentials_as_kubectl_does() {
    let lab = Lab::shared(1);
    let pki = Pki::new(lab);
    let mut table = Table::new(lab, &pki);
    let [ann, bob] = ["choice-ann", "choice-bob"].map(|account| token(lab, "default", account));
    pki.write("secrets/token", format!("{bob}\n"));
    pki.certificate("v1").by("lab").key("P-521").issue();

    let (v1, beta) = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1");
    let script = pki.write("bin/plugin", "#!/bin/sh\nprintf '%s' \"$OUTPUT\"\n");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    let exec = |version: &str, status: Value| {
        let output = json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string();
        let env = json!([{"name": "OUTPUT", "value": output}, {"name": "UNSET"}]);
        json!({"apiVersion": version, "command": "bin/plugin", "env": env, "interactiveMode": "Never"})
    };
    let missing = json!({"apiVersion": beta, "command": "no-such-plugin", "installHint": "ask the help desk"});
    let admin = |more: Value| {
        let mut user = json!({"client-certificate": "admin.crt", "client-key": "admin.key"});
        user.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        user
    };
    for (name, verdict, user) in [
        ("a token", Accepted, json!({"token": ann})),
        ("a wrong token", Refused("refuses the credentials"), json!({"token": "stale"})),
        ("a token that kubectl has hidden", Refused("--raw"), json!({"token": "REDACTED"})),
        ("a token that ends its line", OnlyWeAccept, json!({"token": format!("{ann}\n")})),
        ("a token file", Accepted, json!({"tokenFile": "secrets/token"})),
        ("a token file and a token", Accepted, json!({"tokenFile": "secrets/token", "token": ann})),
        ("a missing token file and a token", Accepted, json!({"tokenFile": "absent", "token": ann})),
        ("a missing token file", Refused("absent is unreadable"), json!({"tokenFile": "absent"})),
        (
            "a token and a password",
            Refused("both a token and"),
            json!({"token": ann, "username": "a", "password": "b"}),
        ),
        ("a token and a key alone", Accepted, json!({"token": ann, "client-key": "admin.key"})),
        ("a key alone", Refused("needs both"), json!({"client-key": "admin.key"})),
        ("a certificate alone", Refused("needs both"), json!({"client-certificate": "admin.crt", "token": ann})),
        ("a certificate and a token", Accepted, admin(json!({"token": ann}))),
        (
            "a certificate twice",
            Refused("both client-certificate and"),
            admin(json!({"client-certificate-data": pki.data("admin.crt")})),
        ),
        ("a key twice", Refused("both client-key and"), admin(json!({"client-key-data": pki.data("admin.key")}))),
        (
            "empty fields",
            Accepted,
            admin(json!({"client-key-data": "", "token": "", "tokenFile": "", "as": "", "exec": null})),
        ),
        (
            "acting as another",
            Accepted,
            admin(json!({"as": "joe", "as-groups": ["a"], "as-user-extra": {"b/c": ["d"]}})),
        ),
        ("groups to act as, and no user", Refused("no `as`"), admin(json!({"as-groups": ["a"]}))),
        ("a certificate and a missing plugin", Accepted, admin(json!({"exec": missing}))),
        ("a token and a missing plugin", Accepted, json!({"token": ann, "exec": missing})),
        (
            "a plugin and a provider",
            Refused("both exec and"),
            json!({"exec": missing, "auth-provider": {"name": "oidc"}}),
        ),
        ("a provider that is gone", Refused("kubelogin"), json!({"auth-provider": {"name": "azure", "config": null}})),
    ] {
        table.row(name, verdict, with_user(lab, user));
    }

    let issued = json!({"clientCertificateData": pki.text("v1.crt"), "clientKeyData": pki.text("v1.key"), "token": ""});
    let mut interactive = exec(v1, json!({"token": ann}));
    interactive["interactiveMode"] = "Always".into();
    let oidc = json!({"id-token": bob, "client-id": "a", "idp-issuer-url": format!("https://{}", table.closed), "extra-scopes": null});
    for (name, verdict, user) in [
        ("a plugin's token", Accepted, json!({"exec": exec(v1, json!({"token": ann, "expirationTimestamp": null}))})),
        ("a plugin's certificate", Accepted, json!({"exec": exec(beta, issued)})),
        (
            "a plugin that gives nothing",
            Refused("printed no ExecCredential"),
            json!({"exec": exec(v1, json!({"token": ""}))}),
        ),
        (
            "a plugin of old EKS",
            OnlyWeAccept,
            json!({"exec": exec("client.authentication.k8s.io/v1alpha1", json!({"token": ann}))}),
        ),
        ("a missing plugin", Refused("ask the help desk"), json!({"exec": missing})),
        ("a plugin that needs a person", Refused("needs a person"), json!({"exec": interactive})),
        ("oidc", Accepted, json!({"auth-provider": {"name": "oidc", "config": oidc}})),
    ] {
        table.row(name, verdict, with_user(lab, user)).runs_a_program();
    }
    table.compare();
}

/// The lab trusts no identity provider, so nginx stands in for one, and hands out a service account's token.
#[test]
fn a_site_renews_an_oidc_token_as_kubectl_does() {
    let lab = Lab::shared(1);
    let pki = Pki::new(lab);
    let (mut table, mut front) = (Table::new(lab, &pki), Front::default());
    let renewed = json!({"id_token": token(lab, "default", "oidc"), "access_token": "a", "token_type": "Bearer"});
    pki.certificate("idp").with(IS_CA).with("subjectAltName=DNS:localhost").issue();
    let mut provider = |refuses_if: &str| {
        let directives = format!(
            r#"default_type application/json;
            location /.well-known/openid-configuration {{ return 200 '{{"token_endpoint": "https://$http_host/token"}}'; }}
            location /token {{ if ({refuses_if}) {{ return 400 '{{"error": "invalid_grant"}}'; }} return 200 '{renewed}'; }}"#
        );
        format!("https://localhost:{}/", front.add_tls(&pki, "idp.crt", &directives))
    };
    let by_header = provider(&format!("$http_authorization != 'Basic {}'", BASE64_STANDARD.encode("kube:a%2Fb")));
    let (by_form, refusing) = (provider("$http_authorization"), provider("$request_method"));
    let expired = format!("e30.{}.e30", BASE64_STANDARD.encode(r#"{"exp":1000}"#));
    let (as_file, as_data) = ("idp-certificate-authority", "idp-certificate-authority-data");
    let ca = pki.data("idp.crt");
    for (name, verdict, issuer, fields) in [
        ("a client with a secret", Accepted, &by_header, [("client-secret", "a/b"), (as_data, &ca)]),
        ("a public client with no token yet", Accepted, &by_form, [("id-token", ""), (as_file, &pki.path("idp.crt"))]),
        ("a refused token", Refused("invalid_grant"), &refusing, [("client-secret", "a"), (as_data, &ca)]),
        ("no refresh token", Refused("log in again"), &by_form, [("refresh-token", ""), (as_data, &ca)]),
        (
            "another CA",
            Refused("its idp-certificate-authority"),
            &by_form,
            [("client-secret", "a"), (as_data, &pki.data("lab.crt"))],
        ),
    ] {
        let mut config =
            json!({"idp-issuer-url": issuer, "client-id": "kube", "id-token": expired, "refresh-token": "r"});
        fields.into_iter().for_each(|(field, value)| config[field] = value.into());
        table
            .row(name, verdict, with_user(lab, json!({"auth-provider": {"name": "oidc", "config": config}})))
            .runs_a_program();
    }
    let _front = front.start(&pki, lab, &table.root);
    table.compare();
}

#[test]
fn a_root_a_shim_and_doctor_read_a_kubeconfig_as_a_site_does() {
    let lab = Lab::shared(1);
    let pki = Pki::new(lab);
    // It has no rights, so the root leaves nothing in the lab.
    pki.certificate("microk8s").by("lab").issue();
    let user = json!({"client-certificate": "microk8s.crt", "client-key": "microk8s.key"});
    let file = pki.write("config", with_user(lab, user));

    let root = Controller::root(&["-k", &file]);
    assert_eq!(doctor(&root), Ok("passes".into()));
    assert_eq!(whoami(&root, "root").unwrap(), "microk8s");

    let claimed = Port::claim();
    let port = claimed.to_string();
    let _shim = Process::spawn(binary().args(["shim", "-k", &file, "-l", &port]));
    let _site = root.join("shop", &root, &["-r", &port]);
    assert_eq!(eventually("the shim to answer", || whoami(&root, "shop")), "microk8s");
}

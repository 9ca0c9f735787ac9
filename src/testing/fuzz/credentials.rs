//! A server's certificates, a kubeconfig that an admin imports, and an ID token.

use std::{sync::LazyLock, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType, ExtendedKeyUsagePurpose, GeneralSubtree,
    IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};

use super::{Parser, accepted, texts};
use crate::{
    identity::{
        external::{
            ServerKind,
            chain::{self, Demand, Roots},
        },
        tls::default_provider,
    },
    oidc::token::Token,
    shim::Kube,
};

/// A CA with every kind of limit, and a server's certificate within them.
static CHAIN: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "ca");
    (ca.is_ca, ca.key_usages) = (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
    ca.name_constraints = Some(NameConstraints {
        permitted_subtrees: vec![GeneralSubtree::DnsName("test".into())],
        excluded_subtrees: vec![GeneralSubtree::IpAddress(CidrSubnet::from_v4_prefix([10, 0, 0, 0], 8))],
    });
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    let mut server = CertificateParams::new(["*.hub.test", "192.0.2.1"].map(String::from)).unwrap();
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    [ca.der().to_vec(), server.signed_by(&KeyPair::generate().unwrap(), &ca).unwrap().der().to_vec()]
});

fn is_accepted(server: &[u8], shown: &[u8], trusted: &[u8], kind: ServerKind) -> bool {
    let Some((server, roots)) = chain::parse(server).zip(Roots::new([trusted.to_vec()].into_iter())) else {
        return false;
    };
    let algorithms = default_provider().signature_verification_algorithms.all;
    let demand = Demand { name: &"a.hub.test".try_into().unwrap(), now: 1_800_000_000, kind, algorithms };
    accepted(chain::verify(&server, &[shown.into()], &roots, &demand)).is_some()
}

/// One certificate, in each place of a chain. Only as a trusted one does it get past the signatures.
pub const CERTIFICATE: Parser = Parser {
    check: |input| {
        let [ca, server] = &*CHAIN;
        let content = |der| chain::parse(der).map(|it| it.tbs_certificate.as_ref().to_vec());
        for kind in [ServerKind::Kubernetes, ServerKind::Ingress] {
            assert!(is_accepted(server, input, ca, kind), "a certificate that is not needed was in the way");
            assert!(
                !is_accepted(input, input, ca, kind) || content(input) == content(server),
                "the CA never signed it"
            );
            assert!(is_accepted(server, ca, input, kind) || input != ca);
            assert!(is_accepted(input, ca, input, kind) || input != server);
        }
    },
    seeds: || CHAIN.to_vec(),
};

pub const KUBECONFIG: Parser = Parser {
    check: |input| {
        let Ok(text) = str::from_utf8(input) else { return };
        if let Some(kube) = accepted(Kube::imported("shop".parse().unwrap(), text.into())) {
            let host = kube.server().split('/').nth(2).expect("a server has a scheme");
            assert!(!host.contains('@'), "errors would show the password in {host}");
        }
    },
    seeds: || {
        let start = "current-context: a\ncontexts: [{name: a, context: {cluster: a, user: a, namespace: b}}]\n";
        let ends = texts(&[
            "clusters: [{name: a, cluster: {server: 'http://me:p%40ss@[::1]:80/k8s/', proxy-url: 'socks5://p:1'}}]",
            "clusters: [{name: a, cluster: {server: k8s, insecure-skip-tls-verify: true, tls-server-name: b}}]\n\
             users: [{name: a, user: {token: t, as: ann, as-groups: [ops], as-user-extra: {a/b: [c]}}}]",
            "clusters: [{name: a, cluster: &c {server: 'https://k8s', certificate-authority-data: QQ==}}]\n\
             users: [{name: a, user: {client-certificate-data: QQ==, client-key-data: QQ==, extensions: *c}}]",
        ]);
        ends.into_iter().map(|end| [start.as_bytes(), &end].concat()).collect()
    },
};

/// The input is both the header and the claims, as hardly any other text would be base64 of JSON.
pub const ID_TOKEN: Parser = Parser {
    check: |input| {
        let part = BASE64_URL_SAFE_NO_PAD.encode(input);
        let text = format!("{part}.{part}.{}", "A".repeat(86));
        let Some(token) = accepted(Token::parse(&text)) else { return };
        let key = r#"{"kty": "OKP", "crv": "Ed25519", "x": "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"}"#;
        assert!(accepted(token.check_signature(&[serde_json::from_str(key).unwrap()])).is_none(), "nobody signed it");
        accepted(token.check_issuer("https://id"));
        let now = Duration::from_secs(1000);
        if let Some((subject, expires)) = accepted(token.check_claims("fleet", Some("n"), now)) {
            assert!(expires > now && !subject.is_empty() && token.claims["nonce"] == "n");
        }
    },
    seeds: || {
        texts(&[
            r#"{"alg":"EdDSA","iss":"https://id","aud":"fleet","sub":"a","nonce":"n","iat":999,"exp":1e3}"#,
            r#"{"alg":"none","iss":"\u001b","aud":["fleet","\u202e"],"azp":"fleet","sub":"a","nonce":"n","exp":1e300}"#,
        ])
    },
};

//! What operators write: tokens, selectors, addresses, proxy rules and hosts files; and the quantities of sites.

use std::collections::BTreeSet;

use super::{Parser, accepted, round_trip, texts};
use crate::{
    cli::hosts,
    fleet::inventory::quantity,
    identity::Token,
    message::{ClusterName, KeyId, inventory::Quantities, stream::Target},
    net::{
        Address, ListenAddress,
        proxy::{Proxy, ProxyRules},
    },
    oci::{ImageRef, Prefix},
    selector::{LabelSelector, Labels, Selector},
    text::is_unsafe,
    tunnel::transport::ParentAddress,
};

/// No input is this long by chance, so it shows where a password would.
const PASSWORD: &str = "Qx7hunter2Zk9";

fn lines<const N: usize>(input: &[u8]) -> [String; N] {
    let text = String::from_utf8_lossy(input);
    let mut lines = text.splitn(N, '\n');
    [(); N].map(|()| lines.next().unwrap_or_default().to_owned())
}

fn token(name: Option<ClusterName>) -> Token {
    Token { id: "0123456789ab".into(), secret: *b"only for fuzzing", pin: KeyId([7; 16]), name }
}

pub const TOKEN: Parser = Parser {
    check: |input| {
        let [text] = lines(input);
        if let Some(token) = accepted(text.parse::<Token>()) {
            assert_eq!(token.reveal(), text.trim(), "a token has two spellings");
        }
        let named = token(text.parse().ok());
        let whole = named.reveal();
        assert_eq!(format!(" {whole}\r\n").parse(), Ok(named));
        assert!(whole[..input.len() % whole.len()].parse::<Token>().is_err(), "a token that is cut short passes");
    },
    seeds: || texts(&[&token(None).reveal(), &token("shop-1".parse().ok()).reveal(), "shop.eu-1"]),
};

/// `*` and `?` alone, by the candidate list.
fn glob_matches(glob: &str, name: &str) -> bool {
    let mut reached = Vec::from_iter((0..=name.len()).map(|at| at == 0));
    for mark in glob.bytes() {
        let step = |at: usize| match mark {
            b'*' => reached[..=at].contains(&true),
            _ => at > 0 && reached[at - 1] && (mark == b'?' || mark == name.as_bytes()[at - 1]),
        };
        reached = (0..=name.len()).map(step).collect();
    }
    reached[name.len()]
}

/// A name, and on a second line a list for `-c`.
pub const NAMES: Parser = Parser {
    check: |input| {
        let [name, list] = lines(input);
        let Some(names) = accepted(list.parse()) else { return };
        let (selector, labels) = (Selector { names: Some(names), labels: None }, Labels::new());
        let items = || list.split([',', '\n']).map(str::trim);
        assert!(!selector.matches(&ClusterName::root(), &labels) || items().any(|item| item == "root"));
        if let Some(name) =
            round_trip::<ClusterName>(&name).filter(|name| !name.is_root() && !list.contains(['/', '[']))
        {
            assert_eq!(selector.matches(&name, &labels), items().any(|item| glob_matches(item, name.as_str())));
        }
    },
    seeds: || texts(&["shop-1\nshop-*, a.b,r??t", "c1\n/^c[0-9]{1,2}$/,[!a-c]1,root", "a.b\na?b,*"]),
};

/// Two selectors and a label, a line each. Both together mean both.
pub const LABELS: Parser = Parser {
    check: |input| {
        let [first, second, key, value] = lines(input);
        let parse = |text: &str| accepted(text.parse::<LabelSelector>());
        let (Some(one), Some(other)) = (parse(&first), parse(&second)) else { return };
        let both = parse(&format!("{first},{second}")).expect("two selectors make one");
        for labels in [Labels::new(), Labels::from([(key, value)])] {
            assert_eq!(both.matches(&labels), one.matches(&labels) && other.matches(&labels));
        }
    },
    seeds: || texts(&["a=b,!c\nexample.com/d notin (e, f)\na\nb", "n>1, n<9\nn in (5),m!=,n==5\nn\n5"]),
};

pub const ADDRESSES: Parser = Parser {
    check: |input| {
        let [text] = lines(input);
        round_trip::<ListenAddress>(&text);
        let parent = round_trip::<ParentAddress>(&text).map(|parent| parent.address().clone());
        // A host goes into request lines and headers.
        for address in parent.into_iter().chain(round_trip::<Address>(&text)) {
            assert!(
                address.host().bytes().all(|b| b.is_ascii_alphanumeric() || b"-._:".contains(&b)) && address.port() > 0
            );
        }
        if let Some(Target::Service { namespace, name, port }) = round_trip(&text) {
            assert!(
                [namespace, name, port].iter().all(|part| !part.is_empty() && !part.contains(['/', '.', '%', '?']))
            );
        }
        if let Some(target) = round_trip::<hosts::Target>(&text) {
            let is_inert = |b: u8| b.is_ascii_alphanumeric() || b"-._:@[]".contains(&b);
            assert!(target.to_string().bytes().all(is_inert) && !target.to_string().starts_with('-'));
        }
        for scheme in ["", "wss://"] {
            let refusal = format!("{scheme}me:{PASSWORD}@{text}").parse::<ParentAddress>().unwrap_err().to_string();
            assert!(!refusal.contains(PASSWORD) || text.contains(PASSWORD), "{refusal}");
        }
    },
    seeds: || {
        texts(&[
            "hub.test:8287",
            "[::1]:1",
            ":80",
            "wss://hub:443/a%20b/",
            "ws://[::1]",
            "svc/a/b:80",
            "ssh://pi@10.0.0.1:22",
        ])
    },
};

/// A proxy, a `NO_PROXY` and an address, a line each.
pub const PROXY: Parser = Parser {
    check: |input| {
        let [url, list, address] = lines(input);
        if let Some(proxy) = accepted(Proxy::parse(&url)) {
            let again = Proxy::parse(&proxy.to_string()).unwrap();
            assert!(again.address() == proxy.address() && again.is_tls() == proxy.is_tls());
            assert_eq!(again.authorization(), None, "it prints its password");
        }
        let Ok(address) = address.parse::<Address>() else { return };
        let is_direct = |list: &str| {
            let get = |name: &str| Some(if name == "HTTPS_PROXY" { "proxy.test" } else { list }.to_owned());
            ProxyRules::from_variables(get).unwrap().proxy_for(address.host(), address.port()).is_none()
        };
        assert_eq!(is_direct(&list), list.split(',').any(is_direct));
        // An outer dot has a meaning of its own in the list.
        if address.host().trim_matches('.') == address.host() {
            assert!(is_direct(address.host()) && is_direct(&format!("{list},{address}")));
        }
    },
    seeds: || {
        texts(&[
            "http://me:p%40ss@proxy:3128/\n.corp.test, *.b:443,10.0.0.0/8\nhub.corp.test:1",
            "https://[::1]\n[fd00::]/8 [::1]:80,*\n[fd00::1]:80",
        ])
    },
};

pub const HOSTS: Parser = Parser {
    check: |input| {
        // The reader of the file has done this.
        let text = String::from_utf8_lossy(input).replace("\r\n", "\n").replace('\r', "\n");
        let Some(hosts::Hosts { hosts, warnings }) = accepted(hosts::parse(&text, &["hub".into()])) else { return };
        assert!(!warnings.concat().contains(is_unsafe), "{warnings:?}");
        let names = BTreeSet::from_iter(hosts.iter().map(|host| host.name.as_str()));
        assert!(!hosts.is_empty() && names.len() == hosts.len() && !names.contains("root"));
        for host in &hosts {
            assert_eq!(host.target.to_string().parse(), Ok(host.target.clone()));
            let mut parents = hosts.iter().filter(|other| host.parents.iter().any(|it| it == other.name.as_str()));
            assert!(parents.all(|parent| parent.depth < host.depth), "{} would be installed too early", host.name);
        }
    },
    seeds: || {
        texts(&[
            "# shops\npi@10.0.0.1:2222\n\"hub\",\n\n[::1]:22 # last",
            "Our shops;;\nHost;Name;Parent;Labels\npi@a;shop-1;hub;city=oslo, tier=shop\n;;;\nb;hub;wss://x/y\n",
            "name,host,labels,notes\na,h1,\"x=1,\ny=2\",\n# gone\nb,h2",
        ])
    },
};

/// Two quantities, a line each.
pub const QUANTITIES: Parser = Parser {
    check: |input| {
        let [first, second] = lines(input).map(|quantity| Quantities::from([("cpu".to_owned(), quantity)]));
        let sum = |all: &[&Quantities]| quantity::sum(all.iter().copied());
        let (total, written) = (sum(&[&first, &second]), sum(&[&first]));
        assert_eq!(total, sum(&[&second, &first]));
        // In thousandths of a unit, whichever suffix the sums have.
        let milli = Quantities::from([("cpu".to_owned(), "1m".to_owned())]);
        let (exact, again) = (sum(&[&first, &milli]), sum(&[&written, &milli]));
        assert!(exact == again || !exact["cpu"].ends_with('m'), "{first:?} is written as {written:?}");
    },
    seeds: || texts(&["3500m\n1.5", "8Gi\n512Mi", "+1e3\n.5k", "1Ei\n12n"]),
};

/// Whatever a site names, the URL that the root makes of it stays at that host and below that path.
pub const IMAGE_NAMES: Parser = Parser {
    check: |input| {
        let [text] = lines(input);
        round_trip::<Prefix>(&text);
        let Some(ImageRef { repository, reference }) = round_trip(&text) else { return };
        let path = format!("/v2/{}/manifests/{reference}", repository.path());
        let url: http::Uri = format!("https://{}{path}", repository.host()).parse().unwrap();
        assert_eq!((url.authority().unwrap().as_str(), url.path()), (repository.host(), &*path));
        assert!(!repository.host().contains('@') && !path.contains('%'));
        assert!(path[1..].split('/').all(|part| !part.is_empty() && !part.starts_with('.')));
    },
    seeds: || texts(&["nginx", "[::1]:5000/a/b-c:1.2", "https://a.b/c", &format!("a.b/c:1@sha256:{}", "0".repeat(64))]),
};

//! The bytes of wire version 1. Every later release must read and write them, so no line here ever changes.

use std::fmt::Debug;

use serde::{Serialize, de::DeserializeOwned};

use super::*;
use crate::{
    identity::{Certificate, Trust, TrustBundle},
    message::{
        Head, KeyId, ProcessId, RouteVerifier, codec,
        payload::{Answer, Candidate, CatchUp, Challenge, Conflict, Impersonation, NoAnswer, Request},
    },
    tunnel::{FlowId, Frame, HelloResponse},
};

#[track_caller]
fn holds<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T, bytes: &[u8]) {
    assert_eq!(codec::encode(&value), Bytes::copy_from_slice(bytes));
    assert_eq!(codec::decode::<T>(&[bytes, b"\x07an extension"].concat()).unwrap(), value);
}

fn reason() -> Reason {
    Reason::new(Code::LOOP, "r")
}

#[test]
fn handshake_and_frames() {
    assert_eq!(crate::api::gateway::forward_link::HEARTBEAT, Duration::from_secs(30));
    let (release, cert_request) = ("1.2".into(), Some("p".into()));
    let hello =
        Hello { oldest_wire: 1, newest_wire: 2, release, heartbeat_millis: Some(15_000), serial: 3, cert_request };
    holds(hello, b"\x01\x02\x031.2\x01\xfb\x98\x3a\x03\x01\x01p");
    holds(HelloResponse::Refused(reason()), b"\0\x07\x01r");
    holds(HelloResponse::Welcome { wire: 1, heartbeat_millis: 100 }, b"\x01\x01\x64");
    holds(HelloResponse::Redirect("h:1".parse().unwrap()), b"\x02\x03h:1");
    let flow = FlowId(4);
    holds(Frame::Ping, b"\0");
    holds(Frame::Pong, b"\x01");
    holds(Frame::Data(flow, 16_384), b"\x02\x04\xfb\0\x40");
    holds(Frame::Message(FlowId(1), 9, Some(flow)), b"\x03\x01\x09\x01\x04");
    holds(Frame::Abandon(FlowId(2)), b"\x04\x02");
    holds(Frame::Credit(flow, 1 << 20), b"\x05\x04\xfc\0\0\x10\0");
    holds(Frame::Blocked(flow), b"\x06\x04");
    holds(Frame::Yield(flow, 9), b"\x07\x04\x09");
    holds(Frame::Fin(flow), b"\x08\x04");
    holds(Frame::End(flow, Some(reason())), b"\x09\x04\x01\x07\x01r");
    holds(Frame::Close(reason()), b"\x0a\x07\x01r");
}

#[test]
fn heads() {
    let head = |kind, route| Head { kind, id: 5, route, hops: 2 };
    holds(head(Kind::ROUTES, Route::Hop), b"\x01\x05\0\x02");
    holds(head(Kind::REQUEST, Route::Request(vec![name("a"), name("b")])), b"\xfb\0\x01\x05\x01\x02\x01a\x01b\x02");
    holds(head(Kind::ANSWER, Route::Answer(vec![name("a")])), b"\xfb\x01\x01\x05\x02\x01\x01a\x02");
    holds(head(Kind::CANCEL, Route::Cancel), b"\xfb\x03\x01\x05\x03\x02");
    holds(head(Kind::CERTIFICATE_RESPONSE, Route::Notice(name("a"))), b"\x07\x05\x04\x01a\x02");
    holds(head(Kind::CERTIFICATE_REQUEST, Route::Report(name("a"))), b"\x06\x05\x05\x01a\x02");
    assert_eq!(ClusterMessage::raw(Kind::PATH, 5, Route::Hop, "abc".into()).encode_head(), b"\x02\x05\0\0\x03");
    let control =
        [Kind::TRUST_BUNDLE, Kind::TIME, Kind::ASK_TIME, Kind::CHALLENGE, Kind::PROOF, Kind::CATCH_UP, Kind::CONFLICT];
    assert_eq!(control.map(|kind| kind.0), [3, 4, 5, 8, 9, 10, 11]);
    let others = [Kind::NO_ANSWER, Kind::PROBE, Kind::TASK, Kind::TASK_RESULT, Kind::STREAM];
    assert_eq!(others.map(|kind| kind.0), [258, 260, 261, 262, 263]);
}

#[test]
fn payloads() {
    holds(vec![Delta::Attached("s".into()), Delta::Gone(name("a"), reason())], b"\x02\0\x01s\x01\x01a\x07\x01r");
    let (address, process): (Address, _) = ("h:1".parse().unwrap(), ProcessId(6));
    let one = |each| vec![Candidate { name: name(each), address: address.clone() }];
    let (relays, siblings, ancestors) = (one("r"), one("s"), one("t"));
    holds(
        Path { names: vec![name("a")], address: Some(address.clone()), relays, siblings, ancestors },
        b"\x01\x01a\x01\x03h:1\x01\x01r\x03h:1\x01\x01s\x03h:1\x01\x01t\x03h:1",
    );
    let claim = Claim {
        name: name("a"),
        parent: name("b"),
        process,
        epoch: 7,
        version: "v".into(),
        address: Some(address),
        seal_key: None,
        program: None,
    };
    use crate::message::{
        content,
        release::{Program, Upgrades},
    };
    let upgrades = Upgrades::Accepted { architecture: "x".into(), installed: 9 };
    let program = Some(Program { binary: content::Digest([b'd'; 32]), upgrades }.into());
    let sealing = Claim { seal_key: Some(SealKey([b'k'; 32])), program, ..claim.clone() };
    holds([Upgrades::NotAccepted, Upgrades::InPod], b"\x00\x01");
    holds(claim, b"\x01a\x01b\x06\x07\x01v\x01\x03h:1");
    let extended =
        [&b"\x01a\x01b\x06\x07\x01v\x01\x03h:1\x01\x46\x01"[..], &[b'k'; 32], b"\x01", &[b'd'; 32], b"\x02\x01x\x09"]
            .concat();
    assert_eq!((sealing.encode(), Claim::decode(&extended)), (extended.into(), Ok(sealing)));
    // The sealed forms are in `seal/tests.rs`.
    assert_eq!(Kind::SEALED.0, 265);
    holds(Challenge { process, refused: true }, b"\x06\x01");
    holds(CatchUp { process, epoch: 7 }, b"\x06\x07");
    holds(Conflict { name: name("a"), parent: name("b") }, b"\x01a\x01b");
    let (headers, user) =
        (vec![("k".into(), "v".into())], Some(Impersonation { user: "u".into(), groups: vec!["g".into()] }));
    holds(
        Request {
            destination: "d".into(),
            method: "M".into(),
            uri: "/".into(),
            headers: headers.clone(),
            body: "b".into(),
            user,
        },
        b"\x01d\x01M\x01/\x01\x01k\x01v\x01b\x01\x01u\x01\x01g",
    );
    holds(Answer { code: 200, headers, body: "b".into() }, b"\xc8\x01\x01k\x01v\x01b");
    holds(NoAnswer::maybe_run(reason()), b"\x01\x07\x01r");
    let (removed, relays) = ([KeyId([b'k'; 16])].into(), [name("a")].into());
    holds(
        TrustBundle { serial: 1, authorities: Vec::new(), retired: 2, removed, relays },
        b"\x01\0\x02\x01kkkkkkkkkkkkkkkk\x01\x01a",
    );
    use crate::identity::bundle_delta::{BundleDelta, Edit};
    let (removed, relays) = (Edit(vec![KeyId([b'k'; 16])], vec![]), Edit(vec![], vec![name("a")]));
    holds(
        BundleDelta { serial: 2, removed, relays, signature: "s".into() },
        b"\x02\x01kkkkkkkkkkkkkkkk\0\0\x01\x01a\x01s",
    );
    assert_eq!([Kind::BUNDLE_DELTA.0, Kind::ASK_TRUST_BUNDLE.0], [12, 13]);
}

#[test]
fn inventory() {
    use crate::message::inventory::*;
    let kinds = [Kind::INVENTORY_PULL, Kind::INVENTORY_UPDATE, Kind::INVENTORY_NEWS];
    assert_eq!(
        (kinds.map(|kind| kind.0), Resource::ALL.map(Resource::name)),
        ([270, 271, 272], ["nodes", "pods", "services", "deployments"])
    );
    holds(Pull(vec![Held { digest: 7, buckets: vec![3, 4] }]), b"\x01\x07\x02\x03\x04");
    holds([ApiState::Unknown, ApiState::Ready("v".into()), ApiState::Down("d".into())], b"\0\x01\x01v\x02\x01d");
    use WatchState::*;
    holds([Current, Capped, Forbidden, Listing, Failing, Off, NoKubernetes], b"\0\x01\x02\x03\x04\x05\x06");
    // The SHA-256 of "abc" begins with these eight bytes, and the first of them is even.
    let (set, hash) = (RowSet::new([&b"abc"[..]]), b"\xba\x78\x16\xbf\x8f\x01\xcf\xea");
    holds(set.since(&[9]), &[b"\xfd", &hash[..], b"\0\x08\x09\0\0\0\0\0\0\0\x05\x03\0abc"].concat());
    holds(set.against(&[0, 0]), &[b"\xfd", &hash[..], b"\x02\x01\0\0\x05\x03\0abc"].concat());
    let parts = [Change::None, Change::Lost, Change::Diff(Diff::default())].map(|change| Part {
        state: Capped,
        note: "n".into(),
        change,
    });
    let (update, bytes) = (
        Update { api: ApiState::Unknown, parts: parts.into() },
        b"\0\x03\x01\x01n\0\x01\x01n\x01\x01\x01n\x02\0\0\0\0",
    );
    assert_eq!(Update::decode(bytes).as_ref(), Ok(&update));
    holds(update, bytes);

    let (list, map) = (|text: &str| vec![text.to_owned()], |key: &str| [(key.to_owned(), "1".to_owned())].into());
    let [kubelet_version, runtime_version, kernel_version, os_image, architecture] =
        ["k", "r", "l", "o", "x"].map(String::from);
    let node = NodeFacts {
        ready: true,
        schedulable: false,
        conditions: map("c"),
        roles: list("w"),
        addresses: list("i"),
        kubelet_version,
        runtime_version,
        kernel_version,
        os_image,
        architecture,
        capacity: map("p"),
        allocatable: map("q"),
    };
    let pod = PodFacts {
        phase: "P".into(),
        ready: true,
        ready_containers: 2,
        containers: 3,
        restarts: 4,
        node: Some("n".into()),
        reason: None,
        ..PodFacts::default()
    };
    let service =
        ServiceFacts { r#type: "T".into(), cluster_ip: Some("i".into()), ports: list("p"), ready_endpoints: Some(2) };
    let deployment = DeploymentFacts {
        replicas: 1,
        ready_replicas: 2,
        updated_replicas: 3,
        available_replicas: 4,
        images: list("i"),
        ..DeploymentFacts::default()
    };
    let extended_pod =
        PodFacts { images: list("i"), deployment: Some("d".into()), digests: vec![Some("e".into())], ..pod.clone() };
    let extended_deployment = DeploymentFacts {
        rollout: Some("r".into()),
        old_replicas: Some(5),
        pod_problems: list("p"),
        ..deployment.clone()
    };
    let rows: [(_, &[u8]); 6] = [
        (
            Facts::Node(Box::new(node)),
            b"\x01\0\x01\x01c\x011\x01\x01w\x01\x01i\x01k\x01r\x01l\x01o\x01x\x01\x01p\x011\x01\x01q\x011",
        ),
        (Facts::Pod(pod), b"\x01P\x01\x02\x03\x04\x01\x01n\0"),
        (Facts::Service(service), b"\x01T\x01\x01i\x01\x01p\x01\x02"),
        (Facts::Deployment(deployment), b"\x01\x02\x03\x04\x01\x01i"),
        (Facts::Pod(extended_pod), b"\x01P\x01\x02\x03\x04\x01\x01n\0\x01\x0a\x01\x01i\x01\x01d\x01\x01\x01e"),
        (Facts::Deployment(extended_deployment), b"\x01\x02\x03\x04\x01\x01i\x01\x08\x01\x01r\x01\x05\x01\x01p"),
    ];
    for (resource, (facts, bytes)) in Resource::ALL.into_iter().chain([Resource::Pods, Resource::Deployments]).zip(rows)
    {
        let item = Item { problem: Some("!".into()), namespace: "a".into(), name: "b".into(), facts };
        let row = [b"\x01\x01!\x01a\x01b", bytes].concat();
        assert_eq!(item.encode(), row);
        assert_eq!(Item::decode(resource, &[&row[..], b"\x07an extension"].concat()), Ok(item));
    }
}

/// Signatures are random, so these were made once, by a fleet whose keys were then thrown away.
#[test]
fn signed_forms() {
    let sample = |what: &str| {
        let line = include_str!("signed-v1.txt").lines().find_map(|line| line.strip_prefix(what)?.strip_prefix(' '));
        Bytes::from(base64::Engine::decode(&base64::engine::general_purpose::STANDARD, line.unwrap()).unwrap())
    };
    let Ok(HelloResponse::Issued(Issued { certificate, authorities })) = codec::decode(&sample("issued")) else {
        panic!()
    };
    assert_eq!(codec::decode::<Result<Issued, Reason>>(&sample("verdict")).unwrap().unwrap().certificate, certificate);
    let trust = Trust::new(authorities);
    assert_eq!(trust.install_bundle(sample("statement")), Ok(true));
    assert!(trust.install_time(sample("time"), Some(9)).is_some() && trust.freshness().confirmed);
    let advertisement = trust.check(sample("pointer")).unwrap();
    assert!(advertisement.claim.epoch == 7 && trust.check_proof(&advertisement, 9, &sample("proof")));
    let token: Token = str::from_utf8(&sample("token")).unwrap().parse().unwrap();
    let cert_request = CertificateRequest::open(&sample("petition")).unwrap();
    let Certificate { name, key, .. } = certificate;
    assert!(cert_request.proves(&token.secret) && cert_request.name.as_str() == name && cert_request.key == key);
    assert_eq!((Some(token.pin), token.name), (trust.current_authority(), Some(cert_request.name)));
}

/// Tasks and the opening of a stream are held beside their types, and OTE-Stack's own forms by its recording.
#[test]
fn plain_trunks_and_actions() {
    use futures::FutureExt;

    use crate::{
        message::action,
        ote::{self, bodies, link::stream, wire},
        pipe::Pipe,
    };
    let kinds = [Kind::PLAIN_HELLO, Kind::PLAIN_LINK, Kind::BREAK_OFF, Kind::EDGE_REPORT];
    assert_eq!(kinds.map(|kind| kind.0), [32, 33, 264, 288]);
    holds(bodies::Hello { name: name("a"), listen: "h:1".parse().ok() }, b"\x01a\x01\x03h:1");
    holds([Ok(()), Err(reason())], b"\0\x01\x07\x01r");
    let message = wire::Message { head: wire::Head::of(wire::Command::EdgeReport), body: "[]".into() };
    let ((relay, root), bytes) = (Pipe::pair(), b"\0\0\0\x04\0\0\0\x02\x0a\x02\x10\x09[]");
    stream::write(&relay, message.clone());
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| root.recv().now_or_never()?.unwrap())).concat(), bytes);
    relay.push(bytes[..].into());
    assert!(stream::read(&root, &ote::Budgets::new().of_peer("a")).now_or_never() == Some(Ok(message)));

    let json = r#"{"exitCode":3,"signal":null,"timedOut":true,"stdout":"o","stderr":"e","truncated":false}"#;
    let (stdout, stderr) = ("o".into(), "e".into());
    let ran = action::Ran { exit_code: Some(3), signal: None, timed_out: true, stdout, stderr, truncated: false };
    assert_eq!(serde_json::to_string(&ran).unwrap(), json);
    assert_eq!(serde_json::from_str::<action::Ran>(&json.replace('}', r#","later":1}"#)).unwrap(), ran);
    assert_eq!([action::DESTINATION, action::TIMEOUT_KEY], ["action", "timeout"]);
}

#[test]
fn content_settings_and_images() {
    use crate::{
        message::{
            content::{ContentRef, Digest, PieceRef, Secret},
            task::{Attempt, Order, Reply},
        },
        oci::ImageDigest,
        services::{images::*, settings::*, tasks::*},
    };
    let tasks = [Kind::TASK_BODY, Kind::RESUMABLE_TASK];
    let streams = [Kind::CONTENT, Kind::CONTENT_FROM_ROOT, Kind::CONTENT_FROM_SITE, Kind::SETTINGS];
    let images = [Kind::REGISTRIES, Kind::MANIFEST, Kind::BLOB, Kind::MIRROR_SYNC, Kind::MIRROR_LIST];
    assert_eq!((tasks.map(|it| it.0), streams.map(|it| it.0)), ([266, 267], [290, 291, 292, 293]));
    assert_eq!(images.map(|kind| kind.0), [294, 295, 296, 297, 298]);
    assert_eq!(crate::message::message_id(&crate::admission::Owner::CONTENT, 0), 0x7f_ffff << 40);
    let answers = [Ok(Bytes::from_static(b"p")), Err(Reason::new(Code::NOT_FOUND, "r"))];
    assert_eq!(answers.map(|it| crate::pipe::framed(&it)), [&b"\0\0\0\x03\0\x01p"[..], b"\0\0\0\x04\x01\x18\x01r"]);

    let content = ContentRef { size: 9, top: PieceRef { digest: Digest([1; 32]), key: [2; 16] } };
    let (located, secret) = (&[&[9][..], &[1; 32], &[2; 16]].concat()[..], Secret([3; 32]));
    let order = Order::Ask(Attempt { task: "t".parse().unwrap(), number: 1 });
    holds(
        ResumableOrder { order, body: Some(content), answer_secret: secret },
        &[b"\0\x01t\x01\x01", located, &[3; 32]].concat(),
    );
    holds(ResumableReply { reply: Reply::AskAgain, body: Some(content) }, &[b"\x01\x01", located].concat());
    assert_eq!([Kind::SETTINGS_NEWS, Kind::NEW_HEARTBEAT].map(|kind| kind.0), [310, 311]);
    let parent = ParentOrder { id: 7, name: "a".parse().ok(), address: "b:1".parse().ok() };
    let order = SettingsOrder { values: SettingValues([("k".into(), "v".into())].into()), parent: Some(parent) };
    holds(order, b"\x01\x01k\x01v\x01\x07\x01\x01a\x01\x03b:1");
    holds(vec![NotTaken::OnTrial, NotTaken::Refused("r".into())], b"\x02\x00\x01\x01r");

    let (digest, named) = (ImageDigest(Digest([0; 32])), format!("\x47sha256:{}", "0".repeat(64)));
    let (image, named) = (|| "a.b/c:1".parse().unwrap(), named.as_bytes());
    holds(ManifestRef { digest, media_type: "m".into(), content }, &[named, b"\x01m", located].concat());
    let request = BlobRequest { repository: "a.b/c".parse().unwrap(), digest, base: Some(digest) };
    holds(request, &[b"\x05a.b/c", named, b"\x01", named].concat());
    let patch = Some(Patch { base: digest, content, secret });
    holds(BlobRef { content, patch }, &[located, b"\x01", named, located, &[3; 32]].concat());
    holds(
        MirrorOrder { registries: vec!["a.b".parse().unwrap()], pulls: vec![(image(), 5)] },
        b"\x01\x03a.b\x01\x07a.b/c:1\x05",
    );
    let held = HeldImage {
        image: image(),
        digest: None,
        held_bytes: 1,
        total_bytes: 2,
        is_pulling: true,
        error: Some(reason()),
    };
    holds(held, b"\x07a.b/c:1\0\x01\x02\x01\x01\x07\x01r");
}

#[test]
fn apps() {
    use crate::{
        manifest::Values,
        message::{
            app::{Drift, DriftMode},
            content::{ContentRef, Digest, PieceRef},
        },
        rollout::{Attempt, Offer, Order, Phase, Removal, Staging, Status, Step, Target, Terms},
        services::apps::*,
    };
    assert_eq!([Kind::APPS_SYNC, Kind::APPS_NEWS, Kind::APP_OBJECTS].map(|kind| kind.0), [301, 302, 303]);
    let (app, attempt) = (|| "a".parse().unwrap(), Attempt { rollout: 1, number: 2 });
    let target = || Target { revision: RevisionId { number: 3, id: 4 }, inputs: 5 };
    let terms =
        Terms { soak: Duration::from_secs(6), deadline: Duration::from_secs(7), rolls_back: true, is_rollback: false };
    let (user, pair) =
        (Some(Impersonation { user: "u".into(), groups: Vec::new() }), || [("k".into(), "v".into())].into());
    let release = Release {
        target: target(),
        objects: Digest([8; 32]),
        namespace: "n".into(),
        user: user.clone(),
        adopt: true,
        drift: DriftMode::Report,
        values: Values { cluster: "c".into(), labels: pair(), vars: pair() },
    };
    let stage = Step::Stage(Offer { attempt, target: release, terms });
    let steps = [Step::Keep, stage, Step::Start(attempt), Step::Remove(9, Uninstall { user, keep_objects: true })];
    let orders = steps.into_iter().map(|step| (app(), Order { step, recovery: None })).collect();
    let request = AppOrders { sequence: (1, 2), since: Some(Cursor { run: 3, serial: 4 }), orders };
    let bytes: [&[u8]; 4] = [
        b"\x01\x02\x01\x03\x04\x04\x01a\0\0\x01a\x01\x01\x02\x03\x04\x05",
        &[8; 32],
        b"\x01n\x01\x01u\0\x01\x01\x01c\x01\x01k\x01v\x01\x01k\x01v\x06\0\x07\0\x01\0\0",
        b"\x01a\x02\x01\x02\0\x01a\x03\x09\x01\x01u\0\x01\0",
    ];
    assert_eq!(codec::encode(&request), bytes.concat());

    let failed = Phase::Failed { error: "e".into(), is_returning: true };
    holds([Phase::Applying, Phase::Soaking, Phase::Passed, failed], b"\0\x01\x02\x03\x01e\x01");
    holds([Staging::Fetching, Staging::Stalled("s".into()), Staging::Failed("f".into())], b"\0\x01\x01s\x03\x01f");
    let status = Status {
        staging: Some((attempt, Staging::Ready)),
        trial: Some((Offer { attempt, target: target(), terms }, Phase::Passed)),
        applied: Some(target()),
        healthy: None,
        removal: Some((9, Removal::Done)),
        trouble: Some("t".into()),
    };
    let drift = vec![Drift { object: "o".into(), field: Some("f".into()), manager: None, repaired: true }];
    holds(
        AppChanges { cursor: Cursor { run: 3, serial: 4 }, is_whole: true, apps: vec![(app(), AppReport { status, drift })] },
        b"\x03\x04\x01\x01\x01a\x01\x01\x02\x02\x01\x01\x02\x03\x04\x05\x06\0\x07\0\x01\0\x02\x01\x03\x04\x05\0\x01\x09\x01\x01\x01t\x01\x01o\x01\x01f\0\x01",
    );
    holds(
        ObjectsRequest { app: app(), objects: Digest([1; 32]), base: None },
        &[&b"\x01a"[..], &[1; 32], &[0]].concat(),
    );
    let content = ContentRef { size: 9, top: PieceRef { digest: Digest([1; 32]), key: [2; 16] } };
    holds(crate::services::Patch { content, has_base: true }, &[&[9][..], &[1; 32], &[2; 16], &[1]].concat());
}

#[test]
fn every_kind_has_its_number_here() {
    let kinds = include_str!("../../message/envelope.rs").split("pub const ").skip(1);
    let kinds = Vec::from_iter(kinds.filter_map(|rest| Some(rest.split_once(": Self = Self(")?.0)));
    let is_held = |kind| regex::Regex::new(&format!(r"Kind::{kind}\b")).unwrap().is_match(include_str!("golden.rs"));
    assert!(kinds.contains(&"ROUTES"));
    assert_eq!(Vec::from_iter(kinds.into_iter().filter(|kind| !is_held(*kind))), [""; 0]);
}

#[test]
fn upgrades() {
    use crate::{
        message::content::Digest,
        rollout::{Attempt, Offer, Order, Status, Step, Terms},
        services::upgrades::*,
    };
    assert_eq!([Kind::UPGRADE_SYNC, Kind::UPGRADE_NEWS, Kind::BUILD].map(|kind| kind.0), [304, 305, 306]);
    let (revision, digest) = (Revision::Release("0123456789ab".parse().unwrap()), Digest([b'd'; 32]));
    let build = Build { digest, bytes: 5, signature: Some("s".into()) };
    let terms = Terms { soak: Duration::ZERO, deadline: Duration::from_secs(7), rolls_back: true, is_rollback: false };
    let offer =
        Offer { attempt: Attempt { rollout: 3, number: 4 }, target: Wanted { revision, build: Some(build) }, terms };
    holds(
        UpgradeOrder {
            sequence: (1, 2),
            heard: Some(9),
            order: Some(Order { step: Step::Stage(offer), recovery: None }),
        },
        &[
            &b"\x01\x02\x01\x09\x01\x01\x03\x04\x01\x0c0123456789ab\x01"[..],
            &digest.0,
            b"\x05\x01\x01s\0\0\x07\0\x01\0\0",
        ]
        .concat(),
    );
    let status = Status { applied: Some(Revision::Installed), ..Status::default() };
    holds(UpgradeReport { run: 9, status, setback: Some("w".into()) }, b"\x09\0\0\x01\0\0\0\0\x01\x01w");
    holds(BuildRequest { build: digest, base: None }, &[&digest.0[..], b"\0"].concat());
}

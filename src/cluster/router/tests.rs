//! What a router lets a child do, with real signatures. The simulator covers honest children under faults.

use std::time::Duration;

use bytes::Bytes;

use super::*;
use crate::{
    identity::{
        Authority, Member, Trust, TrustBundle, peek_advertisement,
        testing::{bundle, member},
    },
    limits::MAX_UP_MESSAGE_BYTES,
    message::{Claim, SealKey, payload::Challenge},
};

const UPLINK: LinkId = LinkId(0);
const A: LinkId = LinkId(1);
const B: LinkId = LinkId(2);

struct Root {
    authority: Authority,
    router: Router<Trust>,
    now: Instant,
}

fn name(name: &str) -> ClusterName {
    name.parse().unwrap()
}

fn advertisement(member: &Member, parent: &str, epoch: u64) -> Delta {
    let (name, parent, process) = (member.name().clone(), name(parent), member.process());
    let seal_key = Some(SealKey([9; 32]));
    Delta::Attached(member.sign_claim(&Claim {
        name,
        parent,
        process,
        epoch,
        version: "1".into(),
        address: None,
        seal_key,
        program: None,
    }))
}

impl Root {
    /// With the relays `a` and `b` attached.
    fn new() -> (Self, Member, Member) {
        let authority = Authority::generate();
        let mut router = Router::new(ClusterName::root(), Trust::new(authority.lineage().to_vec()), Vec::new());
        router.handle_attached(UPLINK);
        let mut root = Self { authority, router, now: Instant::now() };
        let (a, b) = (root.member("a"), root.member("b"));
        root.attach(A, &a);
        root.attach(B, &b);
        (root, a, b)
    }

    fn member(&self, name: &str) -> Member {
        member(&self.authority, name)
    }

    fn attach(&mut self, link: LinkId, child: &Member) {
        let peer = child.trust().identify_certificate(&child.certificate(), &[]).unwrap();
        self.router.handle_link_up(link, child.name().clone(), peer.credential, self.now);
        self.offer(link, [advertisement(child, "root", 1)]);
        self.actions();
    }

    fn offer(&mut self, link: LinkId, deltas: impl Into<Vec<Delta>>) {
        self.router.handle_child(link, ClusterMessage::new(Kind::ROUTES, 0, Route::Hop, &deltas.into()), self.now);
    }

    fn link_to(&self, cluster: &str) -> Option<LinkId> {
        self.router.routes().link_to(&name(cluster))
    }

    fn actions(&mut self) -> Vec<Action> {
        std::iter::from_fn(|| self.router.poll_action()).collect()
    }

    fn closed(&mut self) -> Vec<(LinkId, Code)> {
        let closes = self.actions().into_iter();
        closes
            .filter_map(|action| if let Action::Close(link, why) = action { Some((link, why.code)) } else { None })
            .collect()
    }

    fn ups(&mut self) -> Vec<ClusterMessage> {
        self.actions();
        while self.router.poll_deltas().is_some() {}
        std::iter::from_fn(|| self.router.poll_up()).map(|Up(_, message)| message).collect()
    }

    fn ask(&mut self, id: u64, names: &[&str]) {
        let route = Route::Request(names.iter().map(|each| name(each)).collect());
        self.router.handle_parent(UPLINK, ClusterMessage::raw(Kind::REQUEST, id, route, Bytes::new()));
    }

    fn deltas(&mut self) -> Vec<String> {
        let describe = |delta| match delta {
            Delta::Attached(signed) => format!("+{}", peek_advertisement(&signed).unwrap().0.name),
            Delta::Gone(name, _) => format!("-{name}"),
        };
        self.router.poll_deltas().unwrap().1.read::<Vec<Delta>>().unwrap().into_iter().map(describe).collect()
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.router.handle_deadline(self.now);
    }
}

#[test]
fn a_relay_cannot_claim_a_cluster_that_is_not_below_it() {
    let (mut root, a, b) = Root::new();
    let (shop, till) = (root.member("shop"), root.member("till"));
    let once_below_a = [advertisement(&shop, "a", 1), advertisement(&till, "shop", 1)];
    root.offer(A, once_below_a.clone());
    root.offer(B, [advertisement(&shop, "b", 2), advertisement(&till, "shop", 1)]);

    root.offer(A, once_below_a.clone());
    root.offer(A, [advertisement(&b, "root", 1), advertisement(&shop, "b", 2), advertisement(&till, "shop", 1)]);
    root.offer(A, [Delta::Gone(name("shop"), Reason::new(Code::SHUTDOWN, ""))]);
    assert_eq!([root.link_to("b"), root.link_to("shop"), root.link_to("till")], [Some(B); 3]);

    root.router.handle_link_down(B, &Reason::new(Code::CONNECTION_LOST, ""), &[], root.now);
    root.offer(A, once_below_a);
    assert_eq!([root.link_to("shop"), root.link_to("till")], [None; 2], "an old advertisement gives no route");

    let forged = Claim {
        seal_key: None,
        program: None,
        name: name("shop"),
        parent: name("a"),
        process: a.process(),
        epoch: 9,
        version: "1".into(),
        address: None,
    };
    root.offer(A, [Delta::Attached(a.sign_claim(&forged))]);
    assert_eq!(root.closed(), [(A, Code::PROTOCOL)]);
}

#[test]
fn a_child_answers_and_reports_only_for_its_own_and_commands_nobody() {
    let (mut root, ..) = Root::new();
    root.ask(7, &["a", "b"]);
    let answer = |id, names: &[&str]| {
        ClusterMessage::new(Kind::ANSWER, id, Route::Answer(names.iter().map(|each| name(each)).collect()), &())
    };
    let report = |origin| ClusterMessage::new(Kind::ASK_TIME, 1, Route::Report(name(origin)), &());
    for message in
        [answer(7, &["b"]), answer(8, &["a"]), answer(7, &["b", "a"]), answer(7, &["a"]), report("b"), report("a")]
    {
        root.router.handle_child(A, message, root.now);
    }
    let routes: Vec<_> = root.ups().into_iter().map(|message| message.head.route).collect();
    assert_eq!(routes, [Route::Answer(vec![name("a")]), Route::Report(name("a"))]);

    root.router.handle_child(A, ClusterMessage::new(Kind::REQUEST, 9, Route::Request(vec![name("b")]), &()), root.now);
    assert_eq!(root.closed(), [(A, Code::PROTOCOL)]);
}

#[test]
fn each_link_gets_one_copy_and_each_name_one_truthful_result() {
    let (mut root, ..) = Root::new();
    root.offer(A, [advertisement(&root.member("c1"), "a", 1), advertisement(&root.member("c10"), "a", 1)]);
    root.ask(7, &["a", "c1", "b", "nowhere"]);
    let sent = |action| if let Action::Send(link, message) = action { Some((link, message.head.route)) } else { None };
    let copies: Vec<_> = root.actions().into_iter().filter_map(sent).collect();
    assert_eq!(copies, [(A, Route::Request(vec![name("a"), name("c1")])), (B, Route::Request(vec![name("b")]))]);

    let lost = Reason::new(Code::CONNECTION_LOST, "");
    root.router.handle_link_down(A, &lost, &[], root.now);
    root.router.handle_link_down(B, &lost, &[7], root.now);
    let result = |message: ClusterMessage| (message.read::<NoAnswer>().unwrap().may_have_run, message.head.route);
    let results: Vec<_> = root.ups().into_iter().map(result).collect();
    let of = |names: &[&str]| Route::Answer(names.iter().map(|each| name(each)).collect());
    assert_eq!(results, [(false, of(&["nowhere"])), (true, of(&["a", "c1"])), (false, of(&["b"]))]);
    assert_eq!(root.router.owed_answers(), 0);
}

#[test]
fn failures_and_routes_of_a_large_fleet_are_split_to_fit_the_link() {
    let (mut root, ..) = Root::new();
    let names: Vec<_> = (0..300).map(|number| format!("{number:x>253}")).collect();
    root.ask(7, &names.iter().map(String::as_str).collect::<Vec<_>>());
    let fits = |message: &ClusterMessage| message.encode_head().len() + message.payload.len() <= MAX_UP_MESSAGE_BYTES;
    let failures = root.ups();
    let count = |message: &ClusterMessage| if let Route::Answer(names) = &message.head.route { names.len() } else { 0 };
    assert!(failures.iter().all(fits) && failures.iter().map(count).sum::<usize>() == 300);

    for each in &names[..60] {
        root.offer(A, [advertisement(&root.member(each), "a", 1)]);
    }
    let routes: Vec<_> = std::iter::from_fn(|| root.router.poll_deltas()).map(|Up(_, message)| message).collect();
    let deltas = routes.iter().flat_map(|message| message.read::<Vec<Delta>>().unwrap());
    assert!(routes.iter().all(fits) && deltas.count() == 60);
}

#[test]
fn the_tree_is_at_most_32_deep_and_a_ring_of_advertisements_leads_nowhere() {
    let (mut root, ..) = Root::new();
    let chain: Vec<_> = (2..=33).map(|depth| root.member(&format!("d{depth}"))).collect();
    let parents = std::iter::once("a").chain(chain.iter().map(|member| member.name().as_str()));
    root.offer(
        A,
        chain.iter().zip(parents).map(|(member, parent)| advertisement(member, parent, 1)).collect::<Vec<_>>(),
    );
    assert_eq!((root.link_to("d32"), root.link_to("d33")), (Some(A), None));
    root.offer(A, [advertisement(&chain[0], "d4", 2)]);
    assert_eq!(root.router.routes().routed(), 2);
}

#[test]
fn a_subtree_that_moves_is_never_without_a_route_and_what_stays_behind_is_dropped() {
    let (mut root, ..) = Root::new();
    let (relay, follows, stays) = (root.member("relay"), root.member("follows"), root.member("stays"));
    root.offer(
        A,
        [advertisement(&relay, "a", 1), advertisement(&follows, "relay", 1), advertisement(&stays, "relay", 1)],
    );
    root.ups();
    root.offer(B, [advertisement(&relay, "b", 2)]);
    assert_eq!([root.link_to("relay"), root.link_to("follows")], [Some(B), Some(A)]);
    root.offer(B, [advertisement(&follows, "relay", 1)]);
    root.wait(10);
    assert_eq!([root.link_to("follows"), root.link_to("stays")], [Some(B), None]);
    assert_eq!(root.deltas(), ["+relay", "+follows", "-stays"]);
}

#[test]
fn a_lost_subtree_is_withdrawn_from_its_top_whatever_the_names() {
    let (mut root, ..) = Root::new();
    let chain = [("z", "a"), ("y", "z"), ("x", "y")].map(|(each, parent)| advertisement(&root.member(each), parent, 1));
    let gone = [Delta::Gone(name("z"), Reason::new(Code::SHUTDOWN, ""))];
    root.offer(A, chain.clone());
    root.ups();
    root.offer(A, gone.clone());
    assert_eq!(root.deltas(), ["-z", "-y", "-x"]);

    root.offer(A, [&chain[..], &gone, &chain[..2]].concat());
    assert_eq!(root.deltas(), ["+z", "+y", "-x"]);
}

#[test]
fn only_the_holders_own_signature_keeps_a_name_from_a_second_process() {
    for holder_answers in [true, false] {
        let (mut root, a, _) = Root::new();
        let first = root.member("shop");
        let second = Member::new(name("shop"), first.key().clone(), first.certificate(), first.trust().clone());
        root.offer(A, [advertisement(&first, "a", 1)]);
        root.offer(B, [advertisement(&second, "b", 2)]);
        let mut reply = |link, signer: &Member| {
            let Some(Action::Send(to, challenge)) = root.router.poll_action() else { return None };
            assert_eq!(to, link);
            let (id, route) = (challenge.head.id, Route::Report(name("shop")));
            root.router.handle_child(link, ClusterMessage::raw(Kind::PROOF, id, route, signer.prove(id)), root.now);
            Some(challenge.read::<Challenge>().unwrap().refused)
        };
        assert_eq!(reply(A, if holder_answers { &first } else { &a }), Some(false));
        assert_eq!(reply(B, &second), holder_answers.then_some(true));
        let conflicts = root.ups().iter().filter(|report| report.head.kind == Kind::CONFLICT).count();
        root.wait(10);
        assert_eq!((root.link_to("shop"), conflicts), if holder_answers { (Some(A), 1) } else { (Some(B), 0) });
    }
}

#[test]
fn a_removed_cluster_is_cut_off_even_behind_a_relay_that_keeps_it() {
    let (mut root, _, b) = Root::new();
    let shop = root.member("shop");
    root.offer(A, [advertisement(&shop, "a", 1), advertisement(&root.member("till"), "shop", 1)]);
    let removed = [&shop, &b].map(|member| member.key().public().id()).into();
    let signed = root.authority.sign_bundle(&TrustBundle { removed, ..bundle(&root.authority, 1) });
    root.router.routes().verifier().install_bundle(signed).unwrap();
    root.router.handle_trust(root.now);
    assert_eq!(root.closed(), [(B, Code::REMOVED)]);
    assert_eq!((root.router.routes().routed(), root.link_to("a")), (1, Some(A)));

    let remembered = |root: &Root| ["a", "b", "shop"].map(|each| root.router.routes().remembers(&name(each)));
    assert_eq!(remembered(&root), [true, false, true]);
    root.offer(A, [Delta::Gone(name("shop"), Reason::new(Code::REMOVED, "removed"))]);
    root.router.handle_trust(root.now);
    assert_eq!(remembered(&root), [true, false, false]);
}

#[test]
fn a_fifth_link_from_one_child_closes_its_oldest_spare_one() {
    let (mut root, a, _) = Root::new();
    let credential = a.trust().identify_certificate(&a.certificate(), &[]).unwrap().credential;
    let mut closed_by = |link| {
        root.router.handle_link_up(LinkId(link), name("a"), credential, root.now);
        root.actions()
            .into_iter()
            .find_map(|action| if let Action::Close(link, _) = action { Some(link) } else { None })
    };
    assert_eq!([10, 11, 12, 13].map(&mut closed_by), [None, None, None, Some(LinkId(10))]);
    assert_eq!(root.link_to("a"), Some(A));
}

#[test]
fn a_site_that_cannot_seal_keeps_its_route_only_while_it_answers_fresh_challenges() {
    let (mut root, ..) = Root::new();
    let old = root.member("old");
    let offer = |root: &mut Root, epoch| {
        let (name, parent, process, version) = (name("old"), name("a"), old.process(), "0.1.0".into());
        let claim = Claim { name, parent, process, epoch, version, address: None, seal_key: None, program: None };
        root.offer(A, [Delta::Attached(old.sign_claim(&claim))]);
    };
    // Returns the nonce of the last challenge meanwhile.
    let wait = |root: &mut Root, seconds| {
        let end = root.now + Duration::from_secs(seconds);
        while let Some(due) = root.router.poll_deadline().filter(|due| *due <= end) {
            root.router.handle_deadline(due);
        }
        root.now = end;
        root.actions().into_iter().rev().find_map(|action| match action {
            Action::Send(A, message) if message.head.kind == Kind::CHALLENGE => Some(message.head.id),
            _ => None,
        })
    };
    let prove = |root: &mut Root, nonce| {
        let proof = ClusterMessage::raw(Kind::PROOF, nonce, Route::Report(name("old")), old.prove(nonce));
        root.router.handle_child(A, proof, root.now);
        root.link_to("old")
    };
    offer(&mut root, 1);
    let (saved_up, fresh) = (wait(&mut root, 0).unwrap(), wait(&mut root, 130).unwrap());
    assert_eq!([prove(&mut root, saved_up), prove(&mut root, fresh)], [None, Some(A)]);
    assert_eq!(wait(&mut root, 24 * 60), None);
    let next = wait(&mut root, 60).unwrap();
    assert_eq!(prove(&mut root, next), Some(A));

    // Neither a new advertisement nor an old proof makes up for the next answer.
    wait(&mut root, 29 * 60);
    offer(&mut root, 2);
    assert_eq!(prove(&mut root, next), Some(A));
    wait(&mut root, 70);
    assert_eq!(root.link_to("old"), None);
}

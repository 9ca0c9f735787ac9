//! The order and the times of failover, against parents that do as the test says.

mod assigned;

use super::*;
use crate::edge::{
    FailoverPolicy,
    candidates::{Expect, KnownParents},
};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone)]
enum Parent {
    Hangs,
    /// Its path, and the relays beside it.
    Serves(&'static [&'static str], &'static [&'static str]),
    ClosesAtOnce,
    Follows(&'static str),
}

struct Site {
    failover: Failover,
    start: Instant,
    now: Instant,
    /// Any other host refuses the connection.
    parents: BTreeMap<&'static str, Parent>,
    links: BTreeMap<LinkId, String>,
    dials: Vec<(Duration, String)>,
    drained: usize,
}

fn address(host: &str) -> Address {
    format!("{host}:1").parse().unwrap()
}

fn path(names: &[&str], siblings: &[&str]) -> Path {
    let candidate = |name: &&str| Candidate { name: name.parse().unwrap(), address: address(name) };
    Path {
        names: names.iter().map(|name| name.parse().unwrap()).collect(),
        siblings: siblings.iter().map(candidate).collect(),
        ancestors: names.iter().rev().skip(1).map(candidate).collect(),
        ..Path::default()
    }
}

impl Site {
    fn new(configured: &[&str], policy: FailoverPolicy, parents: impl Into<BTreeMap<&'static str, Parent>>) -> Self {
        let candidates = ParentCandidates::new(
            configured.iter().map(|host| address(host).into()).collect(),
            policy,
            KnownParents::default(),
            1,
        );
        let (failover, now) = (Failover::new("shop".parse().unwrap(), ProcessId(1), 0, candidates), Instant::now());
        Self {
            failover,
            start: now,
            now,
            parents: parents.into(),
            links: BTreeMap::new(),
            dials: Vec::new(),
            drained: 0,
        }
    }

    fn run(&mut self, seconds: u32) {
        let end = self.now + seconds * SECOND;
        loop {
            self.failover.handle_deadline(self.now);
            while let Some(action) = self.failover.poll_action() {
                match action {
                    Action::Dial(id, target) => self.answer(id, target.address.host()),
                    Action::Drain(_) => self.drained += 1,
                    _ => {}
                }
            }
            self.now = self.failover.poll_deadline().unwrap_or(end).min(end);
            if self.now == end {
                return;
            }
        }
    }

    fn answer(&mut self, id: LinkId, host: &str) {
        self.dials.push((self.now - self.start, host.into()));
        match self.parents.get(host) {
            None => self.failover.handle_dial_failed(id, &Reason::new(Code::TCP, "refused"), self.now),
            Some(Parent::Hangs) => {}
            Some(Parent::Follows(leader)) => self.failover.handle_redirect(id, address(leader), self.now),
            Some(Parent::ClosesAtOnce) => {
                self.failover.handle_connected(id, ClusterName::root(), None, self.now);
                self.failover.handle_path(id, path(&["root"], &[]), self.now);
                self.failover.handle_closed(id, &Reason::new(Code::CONNECTION_LOST, "lost"), self.now);
            }
            Some(Parent::Serves(names, siblings)) => {
                self.links.insert(id, host.into());
                self.failover.handle_connected(id, names.last().unwrap().parse().unwrap(), None, self.now);
                self.failover.handle_path(id, path(names, siblings), self.now);
            }
        }
    }

    fn parent(&self) -> Option<&str> {
        self.failover.primary().map(|id| self.links[&id].as_str())
    }

    fn kill_parent(&mut self) {
        let host = self.parent().unwrap().to_owned();
        self.parents.remove(host.as_str());
        self.failover.handle_closed(
            self.failover.primary().unwrap(),
            &Reason::new(Code::CONNECTION_LOST, "lost"),
            self.now,
        );
        self.dials.clear();
    }

    fn longest_gap(&self, host: &str) -> Duration {
        let times: Vec<_> = self.dials.iter().filter(|(_, dialled)| dialled == host).map(|(at, _)| *at).collect();
        times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
    }
}

const A: Parent = Parent::Serves(&["root", "hub", "a"], &["b"]);
const B: Parent = Parent::Serves(&["root", "hub", "b"], &[]);
const ROOT: Parent = Parent::Serves(&["root"], &[]);

#[test]
fn it_tries_its_own_addresses_then_siblings_then_ancestors_and_goes_home_after_30_s() {
    let mut site = Site::new(&["a", "spare"], FailoverPolicy::Any, [("a", A), ("root", ROOT)]);
    site.run(20);
    site.kill_parent();
    site.run(1);
    let order: Vec<_> = site.dials.iter().take(5).map(|(_, host)| host.as_str()).collect();
    assert_eq!((order, site.parent()), (vec!["a", "spare", "b", "hub", "root"], Some("root")));

    site.parents.insert("a", A);
    site.run(29);
    assert_eq!(site.parent(), Some("root"));
    site.run(3);
    assert_eq!((site.parent(), site.drained), (Some("a"), 1));
}

#[test]
fn configured_keeps_a_site_to_its_own_addresses() {
    let mut site = Site::new(&["a"], FailoverPolicy::Configured, [("a", A), ("b", B), ("root", ROOT)]);
    site.run(20);
    site.kill_parent();
    site.run(600);
    assert!(site.parent().is_none() && site.dials.iter().all(|(_, host)| host == "a"));
}

#[test]
fn a_living_parent_is_left_only_after_60_to_120_s_and_only_for_a_path() {
    for (sibling, expected) in [(B, "b"), (Parent::Serves(&["b"], &[]), "a")] {
        let mut site = Site::new(&["a"], FailoverPolicy::Any, [("a", A), ("b", sibling)]);
        site.run(20);
        site.failover.handle_path(site.failover.primary().unwrap(), path(&["a"], &[]), site.now);
        site.run(59);
        assert_eq!(site.dials.len(), 1);
        site.run(62);
        assert_eq!(site.parent(), Some(expected));
    }
}

#[test]
fn a_stale_site_leaves_at_once_a_parent_that_claims_a_path() {
    let mut site = Site::new(&["a"], FailoverPolicy::Any, [("a", A), ("b", B)]);
    site.run(20);
    site.failover.set_stale(true, site.now);
    site.run(1);
    assert_eq!((site.parent(), site.drained), (Some("b"), 0));
}

#[test]
fn an_address_that_hangs_costs_two_seconds() {
    let mut site = Site::new(&["hole", "a"], FailoverPolicy::Any, [("hole", Parent::Hangs), ("a", A)]);
    site.run(3);
    assert_eq!((site.dials[1].0, site.parent()), (2 * SECOND, Some("a")));
}

#[test]
fn backoff_grows_across_short_links_up_to_its_limit() {
    for (parent, has_children, limit) in
        [(Parent::ClosesAtOnce, false, 30), (Parent::ClosesAtOnce, true, 5), (Parent::Follows("dead"), false, 2)]
    {
        let mut site = Site::new(&["first"], FailoverPolicy::Any, [("first", parent)]);
        site.failover.candidates.has_children = has_children;
        site.run(600);
        let longest = site.longest_gap("first");
        assert!(longest <= limit * SECOND && longest > limit * SECOND * 3 / 4, "{longest:?} for {limit}");
    }
}

#[test]
fn a_root_that_sent_or_was_named_is_remembered_and_the_leader_counts_as_home() {
    let mut site = Site::new(&["one"], FailoverPolicy::Configured, [("one", Parent::Follows("two")), ("two", ROOT)]);
    site.run(600);
    assert_eq!((site.parent(), site.dials.len()), (Some("two"), 2));
    site.parents.remove("one");
    site.failover.handle_closed(
        site.failover.primary().unwrap(),
        &Reason::new(Code::CONNECTION_LOST, "lost"),
        site.now,
    );
    site.run(1);
    assert_eq!(site.parent(), Some("two"));
}

#[test]
fn a_loop_or_a_path_past_the_limit_is_refused() {
    let deep: Vec<_> = std::iter::once("root").chain(["x"; 31]).chain(["a"]).collect();
    for (names, code) in [(&["shop", "a"][..], Some(Code::LOOP)), (&deep, Some(Code::TOO_DEEP)), (&deep[1..], None)] {
        let mut site = Site::new(&["a"], FailoverPolicy::Any, [("a", A)]);
        site.run(1);
        site.failover.handle_path(site.failover.primary().unwrap(), path(names, &[]), site.now);
        let closed = std::iter::from_fn(|| site.failover.poll_action())
            .find_map(|action| if let Action::Close(_, reason) = action { Some(reason.code) } else { None });
        assert_eq!(closed, code);
    }
}

#[test]
fn at_an_address_it_accepts_whom_it_first_met_the_root_or_a_relay() {
    let mut site = Site::new(&["a"], FailoverPolicy::Any, [("a", A)]);
    site.run(1);
    let targets = site.failover.candidates.targets();
    let accepts = |at: usize, name: &str, is_relay| targets[at].expect.check(&name.parse().unwrap(), is_relay).is_ok();
    assert!(accepts(0, "a", false) && accepts(0, "root", false) && accepts(0, "other", true));
    assert!(!accepts(0, "other", false));
    assert_eq!(targets[1].expect, Expect::Relays, "being named as a sibling gives no trust");
    assert!(accepts(2, "hub", false) && !accepts(2, "other", false));
}

//! The addresses that a child may dial, whom it accepts at each, and when each may be dialled again.
//!
//! Each address backs off by itself, so a parent that keeps failing never delays the dial of one that works.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{
    FailoverPolicy,
    assignment::{Assignment, KeptParent},
};
use crate::{
    message::{
        ClusterName, Code, Credential, Reason, RouteVerifier,
        payload::{Candidate, Path},
    },
    net::Address,
    services::settings::ParentOrder,
    tunnel::transport::ParentAddress,
};

const MAX_LEARNED: usize = 8;
const MAX_ROOTS: usize = 8;
pub const MAX_ANCESTORS: usize = 4;

const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// A cluster with children retries sooner, because its whole subtree is offline meanwhile.
const MAX_RELAY_DELAY: Duration = Duration::from_secs(5);
const MAX_ELECTION_DELAY: Duration = Duration::from_secs(2);
/// A link that lasted this long was a success, whatever ended it.
const STABLE_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LearnedParent {
    pub name: ClusterName,
    pub address: Address,
    /// An ancestor is above the cluster already, so it needs no relay role.
    pub ancestor: bool,
}

/// What a child keeps across restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KnownParents {
    pub learned: Vec<LearnedParent>,
    /// Roots that redirected it, and those that it was redirected to, the latest first.
    pub roots: Vec<ParentAddress>,
    /// The cluster that first answered at each `-p` address.
    pub met: BTreeMap<ParentAddress, ClusterName>,
    #[serde(default, skip_serializing_if = "Assignment::is_empty")]
    pub assignment: Assignment,
}

/// Whom a child accepts at an address, beside the root.
#[derive(Clone, Debug, PartialEq)]
pub enum Expect {
    Anyone,
    NobodyElse,
    Relays,
    RelaysOr(ClusterName),
}

impl Expect {
    /// Whether the holder of a genuine certificate may be the parent, by the root's latest trust bundle.
    pub fn verify(
        &self,
        trust: &impl RouteVerifier,
        parent: &ClusterName,
        credential: &Credential,
    ) -> Result<(), Reason> {
        self.check(parent, trust.is_relay(parent))?;
        trust.admit(parent, credential).map_err(|reason| Reason::new(Code::WRONG_PARENT, reason.to_string()))
    }

    pub fn check(&self, parent: &ClusterName, holds_relay_role: bool) -> Result<(), Reason> {
        let text = match self {
            _ if parent.is_root() => return Ok(()),
            Self::Anyone => return Ok(()),
            Self::Relays | Self::RelaysOr(_) if holds_relay_role => return Ok(()),
            Self::RelaysOr(name) if name == parent => return Ok(()),
            Self::NobodyElse => format!("{parent} answers at an address that was a root's"),
            Self::Relays => format!("{parent} does not hold the relay role"),
            Self::RelaysOr(name) => format!(
                "{parent} answers where {name} did, and does not hold the relay role; if that is meant, run \
                 `clustercontroller cluster set {parent} --relay true`"
            ),
        };
        Err(Reason::new(Code::WRONG_PARENT, text))
    }
}

#[derive(Clone, Debug)]
pub struct Target {
    pub address: ParentAddress,
    pub expect: Expect,
}

#[derive(Clone, Copy, Default)]
struct Retry {
    failures: u32,
    not_before: Option<Instant>,
    dialled: Option<Instant>,
    /// Dials since the cluster last attached. The address with fewest goes next, so that none is starved.
    dials: u32,
}

pub struct ParentCandidates {
    configured: Vec<ParentAddress>,
    policy: FailoverPolicy,
    known: KnownParents,
    retries: BTreeMap<ParentAddress, Retry>,
    election_until: Option<Instant>,
    /// The address on trial is that of a root which has redirected, so the trial goes on with the leader.
    trial_follows: bool,
    pub has_children: bool,
    pub rng: fastrand::Rng,
}

impl ParentCandidates {
    pub fn new(configured: Vec<ParentAddress>, policy: FailoverPolicy, mut known: KnownParents, seed: u64) -> Self {
        known.met.retain(|address, _| configured.contains(address));
        // `--failover` may have changed since the last start. The root sends its order again to each new process.
        let was_forbidden = known.assignment.refusal.as_ref().is_some_and(|reason| reason.code == Code::FORBIDDEN);
        if policy == FailoverPolicy::Configured || was_forbidden {
            known.assignment = Assignment::default();
        }
        let (retries, rng) = (BTreeMap::new(), fastrand::Rng::with_seed(seed));
        Self {
            configured,
            policy,
            known,
            retries,
            election_until: None,
            trial_follows: false,
            has_children: false,
            rng,
        }
    }

    pub fn known(&self) -> &KnownParents {
        &self.known
    }

    pub fn home(&self) -> Option<&ParentAddress> {
        self.kept().map(|kept| &kept.address).or(self.configured.first())
    }

    pub fn kept(&self) -> Option<&KeptParent> {
        self.known.assignment.kept.as_ref()
    }

    pub fn trial_follows(&self) -> bool {
        self.trial_follows
    }

    /// Takes a new order from the root.
    pub fn assign(&mut self, order: Option<ParentOrder>) {
        let Assignment { kept, former, .. } = &mut self.known.assignment;
        *former = kept.take_if(|_| order.is_none()).or(former.take());
        let forbidden = "the site runs with --failover configured, and so keeps to its -p addresses; change those";
        let is_forbidden = order.is_some() && self.policy == FailoverPolicy::Configured;
        self.known.assignment.refusal = is_forbidden.then(|| Reason::new(Code::FORBIDDEN, forbidden));
        (self.known.assignment.latest, self.trial_follows) = (order, false);
    }

    /// Ends the trial of the latest order.
    pub fn settle(&mut self, outcome: Result<KeptParent, Reason>) {
        let assignment = &mut self.known.assignment;
        match outcome {
            Ok(kept) => (assignment.kept, assignment.former, assignment.refusal) = (Some(kept), None, None),
            Err(reason) => assignment.refusal = Some(reason),
        }
    }

    /// Where the parent on trial may be reached.
    pub fn trial_addresses(&self) -> impl Iterator<Item = &ParentAddress> {
        let order = self.known.assignment.on_trial();
        let leaders = self.known.roots.iter().filter(move |_| order.is_some() && self.trial_follows);
        order.into_iter().flat_map(|order| self.addresses_of(order)).chain(leaders)
    }

    /// Where the parent that was kept may be reached.
    pub fn kept_addresses(&self) -> impl Iterator<Item = &ParentAddress> {
        self.kept().into_iter().flat_map(|kept| std::iter::once(&kept.address).chain(self.addresses_of(&kept.order)))
    }

    /// What a named cluster advertises may be hidden behind NAT, so the addresses where it was met count too.
    fn addresses_of<'a>(&'a self, order: &'a ParentOrder) -> impl Iterator<Item = &'a ParentAddress> {
        let met = self.known.met.iter().filter(|(_, name)| order.name.as_ref() == Some(name));
        let roots = self.known.roots.iter().filter(|_| order.name.as_ref().is_some_and(ClusterName::is_root));
        order.address.iter().chain(met.map(|(address, _)| address)).chain(roots)
    }

    pub fn is_configured(&self, address: &ParentAddress) -> bool {
        self.configured.contains(address)
    }

    pub fn is_root(&self, address: &ParentAddress) -> bool {
        let kept = self.kept().filter(|kept| kept.address == *address).map(|kept| &kept.name);
        self.known.roots.contains(address) || kept.or(self.known.met.get(address)).is_some_and(ClusterName::is_root)
    }

    /// Every address, in the order of preference.
    pub fn targets(&self) -> Vec<Target> {
        // The operator has chosen these, so like those of `-p` they need no relay role.
        let chosen = |address: &ParentAddress, name: Option<&ClusterName>| Target {
            address: address.clone(),
            expect: name.cloned().map_or(Expect::Anyone, Expect::RelaysOr),
        };
        let order = self.known.assignment.on_trial().into_iter();
        let on_trial = order.flat_map(|order| self.addresses_of(order).map(move |it| chosen(it, order.name.as_ref())));
        let kept = self.kept_addresses().map(|address| chosen(address, self.kept().map(|kept| &kept.name)));
        let configured = self.configured.iter().map(|address| chosen(address, self.known.met.get(address)));
        let roots = self.known.roots.iter().map(|root| Target { address: root.clone(), expect: Expect::NobodyElse });
        let learned = self.known.learned.iter().map(|learned| Target {
            address: learned.address.clone().into(),
            expect: if learned.ancestor { Expect::RelaysOr(learned.name.clone()) } else { Expect::Relays },
        });
        // For a child of the root, the other roots rank with its `-p` addresses. For any other cluster they come last.
        let is_roots_child = self.known.met.values().any(ClusterName::is_root);
        let mut all: Vec<_> =
            on_trial.chain(kept).chain(configured).chain(roots.clone().filter(|_| is_roots_child)).collect();
        if self.policy == FailoverPolicy::Any {
            let former = self.known.assignment.former.iter().map(|it| chosen(&it.address, Some(&it.name)));
            all.extend(former.chain(learned).chain(roots));
        }
        let mut seen = std::collections::BTreeSet::new();
        all.retain(|target| seen.insert(target.address.clone()));
        all
    }

    /// The one of `targets` to dial next, and when.
    pub fn next(&self, targets: impl IntoIterator<Item = Target>, now: Instant) -> Option<(Target, Instant)> {
        let with_retry = targets.into_iter().map(|target| {
            let retry = self.retries.get(&target.address).copied().unwrap_or_default();
            (target, retry.not_before.unwrap_or(now).max(now), retry.dials)
        });
        with_retry.min_by_key(|(_, at, dials)| (*at, *dials)).map(|(target, at, _)| (target, at))
    }

    fn retry(&mut self, address: &ParentAddress) -> &mut Retry {
        self.retries.entry(address.clone()).or_default()
    }

    pub fn handle_dial(&mut self, address: &ParentAddress, now: Instant) {
        let retry = self.retry(address);
        (retry.dialled, retry.dials) = (Some(now), retry.dials.saturating_add(1));
    }

    pub fn handle_identified(&mut self, address: &ParentAddress, parent: &ClusterName) {
        if self.is_configured(address) {
            self.known.met.entry(address.clone()).or_insert_with(|| parent.clone());
        }
    }

    /// Every address may be dialled at once.
    pub fn reset_backoff(&mut self) {
        self.retries.clear();
    }

    pub fn handle_attached(&mut self, address: &ParentAddress) {
        self.known.assignment.former.take_if(|_| self.configured.contains(address));
        let targets = self.targets();
        self.retries.retain(|address, _| targets.iter().any(|target| target.address == *address));
        self.retries.values_mut().for_each(|retry| retry.dials = 0);
    }

    pub fn handle_failure(&mut self, address: &ParentAddress, code: Code, now: Instant) {
        if code == Code::NOT_LEADER {
            self.election_until = Some(now + 3 * MAX_ELECTION_DELAY);
        }
        let is_root = self.is_root(address);
        let is_electing = code == Code::NOT_LEADER || (is_root && self.election_until.is_some_and(|until| now < until));
        let longest = match (is_electing, self.has_children) {
            (true, _) => MAX_ELECTION_DELAY,
            (_, true) => MAX_RELAY_DELAY,
            _ => MAX_DELAY,
        };
        let jitter = 0.5 + self.rng.f32() / 2.0;
        let retry = self.retry(address);
        retry.not_before = Some(now + (FIRST_DELAY * (1 << retry.failures)).min(longest).mul_f32(jitter));
        retry.failures = (retry.failures + 1).min(6);
    }

    /// A short-lived link counts as a failure, or a parent that accepts and closes would be dialled in a tight loop.
    pub fn handle_link_end(&mut self, address: &ParentAddress, lasted: Duration, code: Code, now: Instant) {
        let retry = self.retry(address);
        if lasted >= STABLE_AFTER {
            (retry.failures, retry.not_before) = (0, None);
            return;
        }
        if lasted >= Duration::from_secs(1) {
            retry.failures /= 2;
        }
        self.handle_failure(address, code, now);
    }

    pub fn postpone(&mut self, address: &ParentAddress, until: Instant) {
        self.retry(address).not_before = Some(until);
    }

    pub fn handle_redirect(&mut self, follower: &ParentAddress, leader: Address, now: Instant) {
        let leader = ParentAddress::from(leader);
        let order = self.known.assignment.on_trial();
        self.trial_follows |=
            order.is_some_and(|order| order.name.is_none() && order.address.as_ref() == Some(follower));
        self.handle_identified(follower, &ClusterName::root());
        for root in [follower, &leader] {
            if !self.known.roots.contains(root) {
                self.known.roots.insert(0, root.clone());
            }
        }
        self.known.roots.truncate(MAX_ROOTS);
        // Two followers may each name the other for a moment, so the leader is not dialled twice in a second.
        let retry = self.retry(&leader);
        (retry.not_before, retry.dials) = (retry.dialled.map(|dialled| dialled + Duration::from_secs(1)), 0);
        self.handle_failure(follower, Code::NOT_LEADER, now);
    }

    /// Takes the candidates from the path of the parent at `address`.
    pub fn learn(&mut self, own_name: &ClusterName, address: &ParentAddress, path: &Path) {
        let entry = |ancestor| {
            move |found: &Candidate| LearnedParent {
                name: found.name.clone(),
                address: found.address.clone(),
                ancestor,
            }
        };
        let (parent, earlier): (Vec<_>, Vec<_>) = std::mem::take(&mut self.known.learned)
            .into_iter()
            .partition(|learned| ParentAddress::from(learned.address.clone()) == *address);
        let ancestors: Vec<_> = path.ancestors.iter().take(MAX_ANCESTORS).map(entry(true)).collect();
        let mut siblings: Vec<_> = path.siblings.iter().take(MAX_LEARNED).map(entry(false)).collect();
        // Each child starts at a different sibling, chosen by its name, so that a failover spreads the load.
        let turn = own_name.as_str().bytes().map(usize::from).sum::<usize>().checked_rem(siblings.len());
        siblings.rotate_left(turn.unwrap_or(0));
        siblings.truncate(MAX_LEARNED.saturating_sub(parent.len() + ancestors.len()));
        // Earlier candidates are kept, as one may be the only way back. A former ancestor now needs the relay role.
        let earlier = earlier.into_iter().map(|learned| LearnedParent { ancestor: false, ..learned });
        for learned in parent.into_iter().chain(siblings).chain(ancestors).chain(earlier) {
            let list = &mut self.known.learned;
            let is_new = list.iter().all(|listed| listed.address != learned.address);
            if is_new && learned.name != *own_name && list.len() < MAX_LEARNED {
                list.push(learned);
            }
        }
    }
}

//! A parent that the root assigns, and a new link for a new heartbeat.

use super::*;
use crate::services::settings::ParentOrder;

fn order(id: u64, name: Option<&str>, host: &str) -> Option<ParentOrder> {
    Some(ParentOrder { id, name: name.map(|name| name.parse().unwrap()), address: Some(address(host).into()) })
}

impl Site {
    /// Attached to its `-p` address, `a`.
    fn at_a(others: impl Into<BTreeMap<&'static str, Parent>>) -> Self {
        let mut site = Self::new(&["a"], FailoverPolicy::Any, others);
        site.parents.insert("a", A);
        site.run(20);
        site
    }

    fn assign(&mut self, order: Option<ParentOrder>, seconds: u32) {
        self.failover.assign_parent(order, self.now);
        self.run(seconds);
    }

    /// Assigns a parent through which the root then replies.
    fn move_to(&mut self, order: Option<ParentOrder>) {
        self.assign(order, 2);
        assert!(self.failover.awaits_root() && self.outcome().is_none());
        self.failover.handle_root_reply(self.now);
        assert_eq!(self.outcome(), Some(Ok(())));
    }

    fn outcome(&self) -> Option<Result<(), String>> {
        self.failover.parent_outcome().map(|(_, outcome)| outcome)
    }

    #[track_caller]
    fn assert_not_taken(&self, cause: &str) {
        let outcome = self.outcome();
        assert!(matches!(&outcome, Some(Err(why)) if why.contains(cause)), "{outcome:?}");
    }

    fn restart(&mut self, policy: FailoverPolicy) {
        let known = serde_json::from_str(&serde_json::to_string(self.failover.candidates.known()).unwrap()).unwrap();
        let candidates = ParentCandidates::new(vec![address("a").into()], policy, known, 2);
        self.failover = Failover::new("shop".parse().unwrap(), ProcessId(2), 0, candidates);
        self.dials.clear();
        self.run(3);
    }
}

#[test]
fn a_kept_parent_is_home_until_it_is_unset_and_the_own_addresses_are_its_fallback() {
    for name in [Some("b"), None] {
        let mut site = Site::at_a([("b", B)]);
        site.move_to(order(1, name, "b"));
        site.run(600);
        assert_eq!((site.parent(), site.drained), (Some("b"), 1));
        site.restart(FailoverPolicy::Any);
        assert_eq!((site.parent(), site.outcome()), (Some("b"), Some(Ok(()))));

        site.kill_parent();
        site.run(2);
        assert_eq!(site.parent(), Some("a"));
        site.assert_not_taken("failed over to a");
        site.parents.insert("b", B);
        site.run(62);
        assert_eq!((site.parent(), site.outcome()), (Some("b"), Some(Ok(()))));

        site.assign(None, 2);
        assert_eq!((site.parent(), site.outcome()), (Some("a"), None));
    }
}

#[test]
fn a_parent_that_fails_costs_no_link_and_is_tried_again_only_on_a_new_order() {
    for (parent, cause) in [
        (None, "refused"),
        (Some(Parent::Hangs), "did not answer in 20s"),
        (Some(Parent::Serves(&["c"], &[])), "c has no path to the root"),
        (Some(Parent::Serves(&["root", "shop", "c"], &[])), "below it"),
        (Some(B), "b answers in place of c"),
    ] {
        let mut site = Site::at_a([]);
        site.parents.extend(parent.map(|parent| ("c", parent)));
        let link = site.failover.primary();
        site.assign(order(1, Some("c"), "c"), 21);
        site.assert_not_taken(cause);
        assert_eq!(site.failover.primary(), link);

        site.restart(FailoverPolicy::Any);
        site.parents.insert("c", Parent::Serves(&["root", "c"], &[]));
        site.assign(order(1, Some("c"), "c"), 600);
        assert_eq!((site.parent(), site.dials.len()), (Some("a"), 1));
        site.move_to(order(2, Some("c"), "c"));
    }
}

#[test]
fn a_parent_is_left_again_if_the_root_does_not_reply_through_it_or_it_turns_out_to_be_below() {
    let mut site = Site::at_a([("b", B), ("c", Parent::Serves(&["root", "c"], &[]))]);
    site.move_to(order(1, None, "b"));
    site.assign(order(2, None, "c"), 23);
    site.assert_not_taken("the root did not reply");
    assert_eq!(site.parent(), Some("b"));

    site.assign(order(3, None, "c"), 2);
    site.failover.handle_path(site.failover.primary().unwrap(), path(&["root", "shop", "c"], &[]), site.now);
    site.run(1);
    site.assert_not_taken("below it");
    assert_eq!(site.parent(), Some("b"));
}

#[test]
fn a_trial_outlasts_a_restart_and_its_time_runs_only_while_the_root_can_be_reached() {
    let mut site = Site::at_a([]);
    site.assign(order(1, None, "c"), 5);
    site.kill_parent();
    site.restart(FailoverPolicy::Any);
    site.run(600);
    assert_eq!(site.outcome(), None);
    site.parents.insert("a", A);
    site.run(55);
    site.assert_not_taken("refused");
    assert_eq!(site.parent(), Some("a"));
}

#[test]
fn a_named_parent_is_reached_where_it_was_met_and_a_root_is_followed_to_the_leader() {
    let mut site = Site::at_a([("one", Parent::Follows("two")), ("two", ROOT)]);
    site.assign(order(1, Some("a"), "behind-nat"), 1);
    assert_eq!((site.outcome(), site.dials.len()), (Some(Ok(())), 1));

    site.move_to(order(2, None, "one"));
    site.dials.clear();
    site.run(600);
    assert_eq!((site.parent(), site.dials.len()), (Some("two"), 0));

    site.move_to(order(3, Some("a"), "behind-nat"));
    assert_eq!(site.parent(), Some("a"));
}

#[test]
fn a_site_with_configured_failover_forgets_and_refuses_an_assigned_parent() {
    let mut site = Site::at_a([("b", B)]);
    site.move_to(order(1, None, "b"));
    site.restart(FailoverPolicy::Configured);
    site.assign(order(1, None, "b"), 60);
    site.assert_not_taken("--failover configured");
    assert_eq!((site.parent(), site.dials.len()), (Some("a"), 1));
    site.restart(FailoverPolicy::Any);
    site.move_to(order(1, None, "b"));
}

#[test]
fn a_redial_keeps_the_old_link_until_a_new_one_works() {
    let mut site = Site::at_a([]);
    let old = site.failover.primary();
    site.parents.remove("a");
    site.failover.redial(site.now);
    site.run(60);
    assert_eq!(site.failover.primary(), old);
    site.parents.insert("a", A);
    site.run(31);
    site.dials.clear();
    site.run(600);
    assert_ne!(site.failover.primary(), old);
    assert_eq!((site.parent(), site.drained, site.dials.len()), (Some("a"), 1, 0));
}

#[test]
fn a_parent_on_trial_changes_no_candidate_until_it_is_kept() {
    let mut site = Site::at_a([("b", Parent::Serves(&["root", "other", "b"], &[]))]);
    let before = site.failover.candidates.known().learned.clone();
    site.assign(order(1, Some("b"), "b"), 2);
    assert!(site.failover.awaits_root() && site.failover.candidates.known().learned == before);
    site.failover.handle_root_reply(site.now);
    assert!(site.failover.candidates.known().learned.iter().any(|it| it.name.as_str() == "other"));
}

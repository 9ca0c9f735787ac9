use super::{Broken, Rule, Sabotage, Sim};

fn seeds() -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("SIM_SEEDS") else { return 0..300 };
    let parsed = range.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    parsed.expect("SIM_SEEDS reads like 0..100000")
}

#[test]
fn every_rule_holds_under_faults_and_the_fleet_settles() {
    let (mut answers, mut task_runs, mut conflicts, mut failures) = (0, 0, 0, Vec::new());
    let (mut starts, mut returns, mut kept, mut refused) = (0, 0, 0, 0);
    for seed in seeds() {
        let mut sim = Sim::new(seed, None);
        if let Err(Broken(rule, what)) = sim.run() {
            failures.push(format!("seed {seed}, at {:?}: {rule:?}: {what}", sim.world.now - sim.world.start));
        }
        let ledger = &sim.world.ledger;
        (answers, task_runs) = (answers + ledger.counts().0, task_runs + ledger.counts().1);
        conflicts += ledger.conflicts;
        (kept, refused) = (kept + sim.world.trial_counts().0, refused + sim.world.trial_counts().1);
        (starts, returns) = (starts + ledger.rollouts.starts, returns + ledger.rollouts.returns);
    }
    assert!(failures.is_empty(), "{} seeds failed:\n{}", failures.len(), failures[..failures.len().min(20)].join("\n"));
    println!("{answers} answers, {task_runs} tasks run, {conflicts} clones reported");
    println!("{starts} revisions started, {returns} rolled back by their sites");
    println!("{kept} assigned parents kept, {refused} refused");
    let seeds = seeds().count();
    assert!(kept >= seeds / 4 && refused >= seeds / 4, "the moves did too little");
    assert!(starts >= 3 * seeds && returns >= seeds / 20, "the rollouts did too little");
    assert!(answers >= 10 * seeds && task_runs >= 5 * seeds && conflicts >= seeds / 10, "the runs did too little");
}

#[test]
fn a_seed_replays_exactly() {
    let trace = |seed| {
        let mut sim = Sim::new(seed, None);
        sim.run().unwrap();
        (sim.world.unique(), sim.world.now - sim.world.start, sim.world.ledger.counts())
    };
    assert_eq!(trace(7), trace(7));
    assert_ne!(trace(7), trace(8));
}

#[test]
fn each_rule_catches_a_controller_that_breaks_it() {
    for (sabotage, rule) in [
        (Sabotage::IgnoreLoops, Rule::NoLastingLoop),
        (Sabotage::RunInPassing, Rule::OnlySelected),
        (Sabotage::DropFailures, Rule::OneResult),
        (Sabotage::ForgetJournal, Rule::TaskAtMostOnce),
        (Sabotage::OutstayLease, Rule::OneLeader),
        (Sabotage::DropCancels, Rule::BoundedQueues),
        (Sabotage::BelieveRelays, Rule::Settles),
        (Sabotage::SkipCanary, Rule::InItsWave),
        (Sabotage::IgnoreHalts, Rule::NotAfterHalt),
    ] {
        let is_caught = |seed| Sim::new(seed, Some(sabotage)).run().is_err_and(|broken| broken.0 == rule);
        // Some show in only one seed of hundreds. These are not the seeds of the main test, to widen what is run.
        assert!((300..3000).any(is_caught), "{rule:?} did not catch {sabotage:?}");
    }
}

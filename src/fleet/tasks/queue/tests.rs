//! The queue against real journals, with a store and links that the test works by hand.

use std::time::Instant;

use super::{capacity::KEPT_FOR, *};
use crate::{
    fleet::{Span, types::Role},
    limits::MIB,
    message::{
        payload::Request,
        task::{Ending, Kept, Order, Reply},
    },
    services::tasks::journal::{Decision, Journal, MAX_ENTRIES, Pages},
};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
struct Disk {
    specs: BTreeMap<TaskId, Spec>,
    slots: BTreeMap<(TaskId, ClusterName), Slot>,
}

struct World {
    queue: Queue,
    disk: Disk,
    sites: BTreeMap<ClusterName, Journal>,
    processes: u64,
    now: Timestamp,
    answer: Bytes,
    /// Each run, as `task@cluster`.
    runs: Vec<String>,
}

fn name(name: &str) -> ClusterName {
    name.parse().unwrap()
}

fn id(id: &str) -> TaskId {
    id.parse().unwrap()
}

fn lost() -> Result<Reply, NoAnswer> {
    Err(NoAnswer::unknown(Code::CONNECTION_LOST, "the link was lost"))
}

impl World {
    fn new(sites: &[&str]) -> Self {
        let (queue, disk, runs, answer) = Default::default();
        let mut world =
            Self { queue, disk, runs, answer, sites: BTreeMap::new(), processes: 0, now: Timestamp::from_unix(HOUR) };
        for site in sites {
            world.start_site(site, Pages::default());
        }
        world
    }

    fn start_site(&mut self, site: &str, pages: Pages) {
        self.processes += 1;
        self.sites.insert(name(site), Journal::new(pages, self.processes));
        self.queue.handle_online(&name(site));
    }

    fn pages(&self, site: &str) -> Pages {
        self.sites[site].pages().clone()
    }

    fn start_root(&mut self, restored: bool) {
        let mut tasks: BTreeMap<_, _> =
            self.disk.specs.iter().map(|(id, spec)| (id, Task::new(spec.clone()))).collect();
        for ((id, cluster), slot) in &self.disk.slots {
            tasks.get_mut(id).unwrap().set(cluster, slot.clone()).unwrap();
        }
        self.queue = Queue::new(tasks.into_values(), restored, self.now);
        self.sites.keys().for_each(|site| self.queue.handle_online(site));
    }

    fn spec(&self, task: &str, clusters: &[&str]) -> Spec {
        let (user, destination, method, path) = Default::default();
        let (ttl, timeout, clusters) = (Span(HOUR), Span(HOUR), clusters.iter().map(|cluster| name(cluster)).collect());
        let (id, role, created) = (id(task), Role::Admin, self.now);
        Spec {
            needs_role: false,
            id,
            serial: 0,
            user,
            role,
            created,
            ttl,
            timeout,
            destination,
            method,
            path,
            query: None,
            request_bytes: 0,
            clusters,
            targets_digest: None,
        }
    }

    fn submit(&mut self, task: &str, clusters: &[&str]) {
        self.queue.submit(self.spec(task, clusters), Bytes::new()).unwrap();
        self.write();
    }

    /// Applies the next write, and tells the queue `succeeded`.
    fn write_saying(&mut self, succeeded: bool) -> bool {
        let Some(changes) = self.queue.poll_write() else { return false };
        self.disk.specs.retain(|id, _| !changes.forgotten.contains_key(id));
        self.disk.slots.retain(|(id, _), _| !changes.forgotten.contains_key(id));
        self.disk.specs.extend(changes.added.iter().map(|(id, (spec, _))| (id.clone(), spec.clone())));
        for (id, slots) in &changes.slots {
            self.disk
                .slots
                .extend(slots.iter().map(|(cluster, (slot, _))| ((id.clone(), cluster.clone()), slot.clone())));
        }
        self.queue.handle_written(succeeded, self.now);
        true
    }

    fn write(&mut self) -> bool {
        self.write_saying(true)
    }

    fn call(&mut self) -> Option<Call> {
        std::iter::from_fn(|| self.queue.poll_action()).find_map(|action| match action {
            Action::Call(call) => Some(call),
            Action::Abandon(_) => None,
        })
    }

    fn hand_in(&mut self, call: &Call) -> Decision {
        let (destination, method, uri, headers, body) = Default::default();
        let request = Request { destination, method, uri, headers, body, user: None };
        let attempt = call.attempt.clone();
        let order = call.terms.map_or(Order::Ask(attempt.clone()), |terms| Order::Run(attempt, terms, request));
        let decision = self.sites.get_mut(&call.cluster).unwrap().handle_order(&order, Instant::now());
        if decision == Decision::Start {
            self.runs.push(format!("{}@{}", call.attempt.task, call.cluster));
        }
        decision
    }

    fn deliver(&mut self, call: &Call) -> Reply {
        let result = Ok(Kept { code: 200, body: self.answer.clone(), truncated: false });
        match self.hand_in(call) {
            Decision::Reply(reply) => reply,
            Decision::Start => self.sites.get_mut(&call.cluster).unwrap().handle_ended(Ending { result, millis: 1 }),
            Decision::Wait => panic!("nothing is running"),
        }
    }

    fn reply(&mut self, call: &Call, reply: Result<Reply, NoAnswer>) {
        self.queue.handle_reply(&call.cluster, call.turn, reply, self.now);
    }

    fn exchange(&mut self) -> bool {
        let Some(call) = self.call() else { return false };
        let reply = self.deliver(&call);
        self.reply(&call, Ok(reply));
        true
    }

    /// The order to run the first task, not yet delivered.
    fn order_to_run(&mut self) -> Call {
        assert!(self.exchange());
        assert_eq!(self.call(), None, "nothing is sent before that is stored");
        self.write();
        self.call().filter(|call| call.terms.is_some()).unwrap()
    }

    fn pass(&mut self, time: Duration) {
        self.now = self.now.plus(time);
        self.queue.handle_deadline(self.now);
    }

    fn settle(&mut self) {
        self.pass(Duration::from_secs(30));
        while self.exchange() || self.write() {}
    }

    fn state(&self, task: &str) -> TaskState {
        self.queue.task(&id(task)).unwrap().state()
    }
}

#[test]
fn tasks_wait_for_their_cluster_and_run_in_order() {
    let mut world = World::new(&["a"]);
    for task in ["z", "y", "z", "x"] {
        world.submit(task, &["a", "b"]);
    }
    world.settle();
    assert_eq!(world.state("z"), TaskState::Pending);
    world.start_root(false);
    world.start_site("b", Pages::default());
    world.settle();
    assert_eq!(world.runs, ["z@a", "y@a", "x@a", "z@b", "y@b", "x@b"]);
    assert_eq!(["x", "y", "z"].map(|task| world.state(task)), [TaskState::Done; 3]);
}

#[test]
fn a_lost_order_is_sent_again_and_its_late_copy_never_runs() {
    let mut world = World::new(&["a"]);
    world.submit("t", &["a"]);
    let late = world.order_to_run();
    world.start_root(false);
    let order = world.order_to_run();
    assert_eq!(world.deliver(&late), Reply::AskAgain);
    let result = world.deliver(&order);
    assert_eq!([world.deliver(&order), world.deliver(&late)], [result.clone(), result]);
    world.start_site("a", Pages::default());
    assert_eq!([world.deliver(&order), world.deliver(&late)], [Reply::AskAgain, Reply::AskAgain]);
    assert_eq!(world.runs, ["t@a"]);
}

#[test]
fn what_was_sent_is_done_or_unknown_by_what_the_site_can_show() {
    type Fault = fn(&mut World, &Call);
    let faults: [(Fault, _, _); 5] = [
        (|_, _| {}, TaskState::Done, "the order is lost"),
        (|world, order| drop(world.deliver(order)), TaskState::Done, "the result is lost"),
        (
            |world, order| {
                world.deliver(order);
                world.start_site("a", world.pages("a"));
            },
            TaskState::Done,
            "the site restarts after the run",
        ),
        (
            |world, order| {
                world.hand_in(order);
                world.start_site("a", world.pages("a"));
            },
            TaskState::Unknown,
            "the site dies in the run",
        ),
        (
            |world, order| {
                let earlier = world.pages("a");
                world.deliver(order);
                world.start_site("a", earlier);
            },
            TaskState::Unknown,
            "the site's disk is restored",
        ),
    ];
    for (fault, state, story) in faults {
        let mut world = World::new(&["a"]);
        world.submit("t", &["a"]);
        world.submit("next", &["a"]);
        let order = world.order_to_run();
        fault(&mut world, &order);
        world.reply(&order, lost());
        world.settle();
        assert_eq!((world.state("t"), world.runs.join(" ")), (state, "t@a next@a".to_owned()), "{story}");

        let retried = world.queue.retry(&id("t"), &[name("a")], HOUR, world.now).unwrap();
        world.settle();
        assert_eq!(retried.len(), usize::from(state == TaskState::Unknown), "{story}");
        assert_eq!((world.state("t"), world.runs.len()), (TaskState::Done, 2 + retried.len()), "{story}");
    }
}

#[test]
fn a_root_that_goes_back_in_time_runs_nothing_twice() {
    for restored in [true, false] {
        let mut world = World::new(&["a"]);
        let tasks: Vec<_> = (0..MAX_ENTRIES + 2).map(|n| format!("t{n}")).collect();
        tasks.iter().for_each(|task| world.submit(task, &["a"]));
        let copy = world.disk.clone();
        world.settle();
        world.disk = copy;
        world.start_root(restored);
        world.submit("new", &["a"]);
        world.settle();
        assert_eq!((world.runs.len(), world.state("new")), (tasks.len() + 1, TaskState::Done));
        let unknown = tasks.iter().filter(|task| world.state(task) == TaskState::Unknown).count();
        assert_eq!(unknown, if restored { tasks.len() } else { 2 });
    }
}

#[test]
fn expiry_cancel_and_removal_say_whether_it_may_have_run() {
    type End = fn(&mut World);
    let ends: [(End, _); 3] = [
        (|world| world.pass(HOUR), TaskState::Expired),
        (
            |world| ["sent", "behind"].iter().for_each(|task| world.queue.cancel(&id(task), world.now)),
            TaskState::Cancelled,
        ),
        (|world| world.queue.handle_removed(&name("a"), world.now), TaskState::Cancelled),
    ];
    for (end, unsent) in ends {
        let mut world = World::new(&["a"]);
        world.submit("sent", &["a"]);
        world.submit("behind", &["a"]);
        let order = world.order_to_run();
        world.reply(&order, lost());
        end(&mut world);
        world.queue.handle_online(&name("a"));
        world.settle();
        assert_eq!((world.state("sent"), world.state("behind"), world.runs.len()), (TaskState::Unknown, unsent, 0));
    }
}

#[test]
fn the_ttl_bounds_the_start_and_not_the_run() {
    let mut world = World::new(&["a"]);
    world.submit("t", &["a"]);
    world.pass(HOUR - Duration::from_secs(600));
    let order = world.order_to_run();
    assert_eq!(order.terms.unwrap().start_within_millis, 600_000);
    let result = world.deliver(&order);
    world.pass(HOUR);
    world.reply(&order, Ok(result));
    assert_eq!(world.state("t"), TaskState::Done);
}

#[test]
fn a_failed_write_refuses_new_tasks_sends_nothing_and_loses_nothing() {
    let mut world = World::new(&["a"]);
    world.submit("old", &["a"]);
    world.exchange();
    world.queue.submit(world.spec("refused", &["a"]), Bytes::new()).unwrap();
    for _ in 0..3 {
        assert!(world.write_saying(false));
        assert_eq!(world.call(), None);
    }
    world.settle();
    world.start_root(false);
    world.settle();
    assert_eq!((world.runs.join(" "), world.state("old")), ("old@a".to_owned(), TaskState::Done));
    assert!(world.queue.task(&id("refused")).is_none());
}

#[test]
fn a_site_that_declines_is_tried_less_and_less_often_even_if_the_clock_is_set_back() {
    let mut world = World::new(&["a"]);
    world.submit("t", &["a"]);
    let mut rests = Vec::new();
    for _ in 0..9 {
        world.pass(rests.last().map_or(Duration::ZERO, |millis| Duration::from_millis(*millis)));
        let order = world.order_to_run();
        world.reply(&order, Ok(Reply::Declined(Reason::new(Code::STORAGE, "full"))));
        rests.push(world.queue.poll_deadline().unwrap().since(world.now).as_millis() as u64);
    }
    assert_eq!(rests, [250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000]);
    world.now = Timestamp::default();
    world.settle();
    assert_eq!(world.state("t"), TaskState::Done);
}

#[test]
fn the_answers_of_a_wide_task_are_cut() {
    let names: Vec<_> = (0..100).map(|n| format!("c{n}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut world = World::new(&names);
    world.answer = vec![b'x'; MIB + 1].into();
    world.submit("t", &names);
    world.settle();
    let task = world.queue.task(&id("t")).unwrap();
    assert_eq!((task.state(), task.answer_bytes()), (TaskState::Done, 64 * MIB));
    assert!(
        task.slots()
            .values()
            .all(|slot| matches!(slot.phase, Phase::Answered { truncated: true, body_bytes: 0 | MIB, .. }))
    );
}

#[test]
fn ended_tasks_go_after_a_week_or_to_make_room_and_pending_ones_never() {
    let mut world = World::new(&["a"]);
    let large = |world: &World, task, cluster| Spec { request_bytes: 400 * MIB, ..world.spec(task, &[cluster]) };
    for (task, cluster, forgotten) in [("old", "a", 0), ("later", "a", 0), ("waits", "b", 1), ("too", "b", 1)] {
        assert_eq!(world.queue.submit(large(&world, task, cluster), Bytes::new()), Ok(forgotten), "{task}");
        world.settle();
    }
    let refusal = world.queue.submit(large(&world, "over", "a"), Bytes::new()).unwrap_err();
    assert!(refusal.to_string().contains("1 GiB"), "{refusal}");

    world.pass(HOUR);
    world.pass(KEPT_FOR - Duration::from_secs(31));
    world.settle();
    assert_eq!(world.disk.specs.keys().map(TaskId::as_str).collect::<Vec<_>>(), ["too", "waits"]);
    world.settle();
    assert_eq!((world.disk.specs.len(), world.disk.slots.len(), world.queue.poll_deadline()), (0, 0, None));
    assert_eq!((world.queue.unfinished_load.total, world.queue.ended_load), Default::default());
}

#[test]
fn users_who_fill_their_shares_of_the_queue_leave_room_for_another_and_for_admins() {
    let mut world = World::new(&[]);
    let mut accepted = |user: &str, role| {
        let mut submit = |number| {
            let spec = world.spec(&format!("{user}-{number}"), &["offline"]);
            world.queue.submit(Spec { user: user.into(), role, request_bytes: 8 * MIB, ..spec }, Bytes::new())
        };
        (0..).take_while(|number| submit(*number).is_ok()).count()
    };
    assert_eq!(["ann", "bob", "cy", "di", "ed"].map(|user| accepted(user, Role::Operator)), [64, 32, 16, 3, 0]);
    assert_eq!(accepted("admin", Role::Admin), 13);
}

#[test]
fn neither_answers_nor_a_retry_take_a_user_past_their_share() {
    let mut world = World::new(&["a"]);
    let submit = |world: &mut World, task, mib| {
        let spec = Spec { role: Role::Operator, request_bytes: mib * MIB, ..world.spec(task, &["a", "offline"]) };
        world.queue.submit(spec, Bytes::new()).unwrap();
        world.write();
    };
    submit(&mut world, "cancelled", 400);
    world.queue.cancel(&id("cancelled"), world.now);
    submit(&mut world, "full", 512);
    world.answer = vec![b'x'; MIB].into();
    world.settle();
    assert_eq!(world.queue.task(&id("full")).unwrap().answer_bytes(), 0);
    assert!(world.queue.retry(&id("cancelled"), &["a".parse().unwrap()], HOUR, world.now).is_err());
}

#[test]
fn no_result_is_shown_as_ended_before_it_is_stored() {
    let mut world = World::new(&["a"]);
    let shown = |world: &World| {
        let task = crate::fleet::tasks::view::task(
            &crate::fleet::Caller::admin(),
            &world.queue,
            world.queue.task(&id("t")).unwrap(),
            true,
        );
        let states = Vec::from_iter(task.results.iter().map(|result| result.state));
        assert!(task.counts.iter().all(|(state, count)| states.iter().filter(|it| *it == state).count() == *count));
        assert_eq!(Some(&task.state), states.iter().min());
        states
    };
    world.submit("t", &["a", "offline"]);
    for _ in ["ask", "run"] {
        world.write();
        let call = world.call().unwrap();
        let reply = world.deliver(&call);
        world.reply(&call, Ok(reply));
    }
    assert_eq!((world.runs.len(), shown(&world)), (1, vec![TaskState::Pending; 2]));
    world.write_saying(false);
    assert_eq!(shown(&world), [TaskState::Pending; 2]);

    // The answer is being written, and the cancel waits for the next write.
    world.queue.poll_write().unwrap();
    world.queue.cancel(&id("t"), world.now);
    assert_eq!(shown(&world), [TaskState::Pending; 2]);
    world.queue.handle_written(true, world.now);
    assert_eq!(shown(&world), [TaskState::Done, TaskState::Pending]);
    world.write();
    assert_eq!(shown(&world), [TaskState::Done, TaskState::Cancelled]);
}

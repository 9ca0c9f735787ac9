//! Runs [`EdgeCore`] on real dials, links, services and storage.

use std::{collections::HashMap, net::SocketAddr, panic::AssertUnwindSafe, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, Abortable, BoxFuture, CatchUnwind, abortable},
    stream::FuturesUnordered,
};
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use tokio::{sync::watch, task::JoinSet};

use super::{
    Edge,
    candidates::Target,
    control::{Command, Controlled},
    core::{Action, DialOutcome, EdgeCore},
    dial::{Connector, Dialled},
    failover::Failover,
    saved::{Identity, SavedState, keep_saved},
};
use crate::{
    channel::{ClusterMessage, LinkId},
    identity::{Member, now},
    message::{Code, Reason},
    net::Address,
    seal::Rejections,
    services::Services,
    timer::Timer,
    tunnel::{Budgets, HelloOutcome, Links},
};

const SAVE_DEADLINE: Duration = Duration::from_secs(2);

#[derive(PartialEq, Eq, Hash)]
enum JobId {
    Dial(LinkId),
    Request(LinkId, u64),
}

enum Finished {
    Dial(LinkId, Target, Box<Result<Dialled, Reason>>),
    Request(LinkId, ClusterMessage),
}

#[derive(Default)]
pub struct SealMetrics {
    pub rejections: Rejections,
    pub unsealed: Gauge,
}

impl SealMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self { rejections: Rejections::register(registry), unsealed: Gauge::default() };
        registry.register("unsealed", "1 while this site's root is too old to seal", metrics.unsealed.clone());
        metrics
    }
}

pub struct Driver {
    pub core: EdgeCore<Member>,
    member: Member,
    connector: Connector,
    controlled: Controlled,
    services: Services,
    links: Links,
    /// Dials and local requests. They are polled in this task, so an answer reaches its link with no hand-off.
    jobs: FuturesUnordered<Abortable<CatchUnwind<AssertUnwindSafe<BoxFuture<'static, Finished>>>>>,
    job_handles: HashMap<JobId, AbortHandle>,
    timer: Timer,
    trust_changes: watch::Receiver<()>,
    listen: Option<SocketAddr>,
    advertise: Option<Address>,
    identity: watch::Sender<Identity>,
    saved: watch::Sender<SavedState>,
    savers: JoinSet<()>,
    unsealed: Gauge,
}

impl Driver {
    pub fn new(edge: Edge, member: Member, services: Services, budgets: &Budgets, metrics: SealMetrics) -> Self {
        let Edge { connector, controlled, candidates, status, store, identity, saved, listen, advertise, .. } = edge;
        let failover = Failover::new(member.name().clone(), member.process(), saved.epoch, candidates);
        let mut core = EdgeCore::new(member.clone(), failover, status, budgets.clone(), metrics.rejections);
        core.set_heartbeat(connector.heartbeat, now());
        core.handle_deadline(now(), |_| false);
        let (identity, saved, mut savers) = (watch::Sender::new(identity), watch::Sender::new(saved), JoinSet::new());
        savers.spawn(keep_saved(store.clone(), identity.subscribe()));
        savers.spawn(keep_saved(store, saved.subscribe()));
        let (links, trust_changes) = (Links::new(connector.metrics.clone(), budgets), member.trust().changes());
        let (jobs, job_handles, timer) = Default::default();
        let mut driver = Self {
            core,
            member,
            connector,
            controlled,
            services,
            links,
            jobs,
            job_handles,
            timer,
            trust_changes,
            listen,
            advertise,
            identity,
            saved,
            savers,
            unsealed: metrics.unsealed,
        };
        while let Ok(command) = driver.controlled.commands.try_recv() {
            driver.handle_command(command);
        }
        driver
    }

    /// Carries out the core's actions. Call it before each [`Driver::step`].
    pub fn flush(&mut self) {
        while let Some(action) = self.core.poll_action() {
            self.apply(action);
        }
        if self.core.take_changed() {
            self.core.publish_readiness(now());
            self.unsealed.set(self.core.is_unsealed().into());
            self.save();
            let outcome = self.core.parent_outcome();
            self.controlled.parent_outcome.send_if_modified(|last| std::mem::replace(last, outcome) != *last);
        }
    }

    /// Waits for input, and gives it to the core. Safe to cancel.
    pub async fn step(&mut self) {
        let to_root = self.core.link_to_root();
        tokio::select! {
            (link, event) = self.links.next_event() => self.core.handle_event(link, event, now()),
            Some(finished) = self.jobs.next() => finished.into_iter().flatten().for_each(|it| self.handle_finished(it)),
            report = self.services.next_report(), if to_root.is_some() => {
                to_root.into_iter().zip([report]).for_each(|(link, report)| self.core.handle_up(link, report, now()));
            }
            () = self.timer.until(self.core.poll_deadline()) => self.handle_deadline(),
            Ok(()) = self.trust_changes.changed() => self.handle_deadline(),
            Some(command) = self.controlled.commands.recv() => self.handle_command(command),
        }
        // All that is ready is handled before any link is polled again, so that the messages share their writes.
        while let Some((link, event)) = self.links.take_event() {
            self.core.handle_event(link, event, now());
        }
        self.take_finished_jobs();
    }

    /// Tells the parent why the link closes, and saves what is unsaved.
    pub async fn shutdown(self, reason: Reason) {
        let Self { links, identity, saved, mut savers, jobs, .. } = self;
        drop((identity, saved, jobs));
        let saving = tokio::time::timeout(SAVE_DEADLINE, async { while savers.join_next().await.is_some() {} });
        let _ = tokio::join!(links.shutdown(reason), saving);
    }

    fn take_finished_jobs(&mut self) {
        // The next `step` registers this task's waker again.
        while let Some(Some(finished)) = self.jobs.next().now_or_never() {
            finished.into_iter().flatten().for_each(|it| self.handle_finished(it));
        }
    }

    fn handle_deadline(&mut self) {
        self.core.handle_deadline(now(), |link| self.links.is_busy(link));
    }

    fn handle_command(&mut self, command: Command) {
        match command {
            Command::SetHeartbeat(heartbeat) => {
                self.connector.heartbeat = heartbeat;
                self.core.set_heartbeat(heartbeat, now());
            }
            Command::AssignParent(order) => self.core.assign_parent(order, now()),
        }
    }

    fn apply(&mut self, action: Action) {
        match action {
            Action::Dial(link, target) => {
                let (connector, member) = (self.connector.clone(), self.member.clone());
                let dial = async move {
                    let dialled = Box::new(connector.link(&target, &member).await);
                    Finished::Dial(link, target, dialled)
                };
                self.start(JobId::Dial(link), dial.boxed());
            }
            Action::Serve(link, request, responder) => {
                let (id, mut answering) = (request.head.id, self.services.answer(request));
                match answering.as_mut().now_or_never() {
                    Some(answer) => self.core.handle_up(link, responder.seal(answer), now()),
                    None => self.start(
                        JobId::Request(link, id),
                        answering.map(move |it| Finished::Request(link, responder.seal(it))).boxed(),
                    ),
                }
            }
            Action::AbortDial(link) => self.abort(&JobId::Dial(link)),
            Action::Cancel(link, id) => {
                self.abort(&JobId::Request(link, id));
                self.links.withdraw(link, id);
            }
            Action::Send(link, message) => drop(self.links.send(link, message)),
            Action::Close(link, reason) => self.links.close(link, reason),
            Action::Notify(notice) => self.services.notice(notice),
            Action::SetPath(names) => self.services.shim().set_path(names),
        }
    }

    fn start(&mut self, id: JobId, job: BoxFuture<'static, Finished>) {
        // A job that panics must not take the site, and all below it, offline.
        let (job, handle) = abortable(AssertUnwindSafe(job).catch_unwind());
        self.jobs.push(job);
        self.job_handles.insert(id, handle);
    }

    fn abort(&mut self, id: &JobId) {
        self.job_handles.remove(id).inspect(AbortHandle::abort);
    }

    fn handle_finished(&mut self, finished: Finished) {
        match finished {
            Finished::Request(link, answer) => {
                self.job_handles.remove(&JobId::Request(link, answer.head.id));
                self.core.handle_up(link, answer, now());
            }
            Finished::Dial(link, target, dialled) => {
                self.job_handles.remove(&JobId::Dial(link));
                let outcome = dialled.and_then(|it| self.open_link(link, it)).unwrap_or_else(DialOutcome::Failed);
                self.core.handle_dialled(link, target, outcome, now());
            }
        }
    }

    fn open_link(&mut self, link: LinkId, dialled: Dialled) -> Result<DialOutcome, Reason> {
        let Dialled { parent, credential, local_ip, reply, .. } = dialled;
        match reply? {
            HelloOutcome::Linked(connection) => self.links.insert(link, *connection),
            HelloOutcome::Redirect(leader) => return Ok(DialOutcome::Redirected(leader)),
            HelloOutcome::Issued(_) => return Err(Reason::new(Code::PROTOCOL, "an unasked certificate came")),
        }
        // Of all interfaces, the one that reaches the parent is the likeliest to be reached by its other children.
        let reachable = |bound: SocketAddr| {
            SocketAddr::new(if bound.ip().is_unspecified() { local_ip } else { bound.ip() }, bound.port())
        };
        let own_address = self.listen.map(|bound| self.advertise.clone().unwrap_or_else(|| reachable(bound).into()));
        Ok(DialOutcome::Linked { parent, credential, own_address })
    }

    fn save(&self) {
        self.saved.send_if_modified(|saved| {
            let before = saved.clone();
            self.core.update_saved(saved);
            saved.set_bundle(self.member.trust());
            *saved != before
        });
        let assignment = &self.saved.borrow().parents.assignment;
        self.identity.send_if_modified(|saved| {
            let token_id = saved.enrolled.as_ref().map(|enrolled| enrolled.token_id.clone()).unwrap_or_default();
            let current = Identity {
                parent: assignment.kept.clone().or(assignment.former.clone()),
                ..Identity::of(&self.member, token_id)
            };
            std::mem::replace(saved, current.clone()) != current
        });
    }
}

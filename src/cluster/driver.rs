//! Runs the router over real links.

use std::{collections::HashMap, pin::pin, sync::Arc};

use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::{
    TunnelServer,
    broadcaster::{Broadcaster, Reader},
    path_pause::PathPause,
    router::{Action, Router},
    tunnel_server::Arrival,
};
use crate::{
    channel::{ClusterMessage, Down, LinkId, LowerHalf},
    identity::{Issued, Member, Trust, now},
    message::{ClusterName, Code, KeyId, Kind, Reason, Route, RouteVerifier, payload::NoAnswer},
    pipe::Pipe,
    rate_limit::RateLimiter,
    tunnel::{self, Event, Events, Link, Reservation},
};

/// Messages of routes that may wait for the link up. Further changes are merged meanwhile.
const DELTAS_IN_FLIGHT: usize = 4;

#[derive(Clone, Default)]
pub struct Metrics {
    routes: Gauge,
    owed_answers: Gauge,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register("routes", "Clusters that are reached below this one", metrics.routes.clone());
        registry.register("owed_answers", "Answers that clusters below still owe", metrics.owed_answers.clone());
        metrics
    }
}

#[derive(Default)]
pub struct Config {
    /// On the root, the last stored epoch of each name.
    pub epochs: Vec<(ClusterName, KeyId, u64)>,
    pub metrics: Metrics,
    /// This cluster's own reports. They wait there while it has no path to the root.
    pub reports: Option<mpsc::Receiver<ClusterMessage>>,
}

struct Child {
    name: ClusterName,
    link: Link,
    reader: Reader,
}

struct Driver {
    member: Member,
    router: Router<Trust>,
    children: HashMap<LinkId, Child>,
    next_link: u64,
    broadcaster: Broadcaster,
    path_pause: PathPause,
    /// After a restart all the children connect.
    logged_links: RateLimiter<600>,
    /// Callers that wait for the root's response, by the id of their certificate request.
    cert_requests: HashMap<u64, oneshot::Sender<Result<Issued, Reason>>>,
    /// The same for plain children, by the id of their hello.
    hellos: HashMap<u64, oneshot::Sender<Result<Pipe, Reason>>>,
    events: Events,
    link_metrics: tunnel::Metrics,
}

/// Serves the children that come through `tunnel_server` until `stop`, and then tells each of them its reason.
pub async fn run(
    tunnel_server: Option<&TunnelServer>,
    member: Member,
    config: Config,
    half: LowerHalf,
    stop: impl Future<Output = Reason>,
) {
    let LowerHalf { mut edge_to_cluster, cluster_to_edge } = half;
    let (mut arrivals, link_metrics) =
        tunnel_server.map_or_else(|| (mpsc::channel(1).1, tunnel::Metrics::default()), TunnelServer::open);
    let (events, mut link_events) = mpsc::unbounded_channel();
    let mut trust_changes = member.trust().changes();
    let router = Router::new(member.name().clone(), member.trust().clone(), config.epochs);
    let (children, cert_requests, hellos, logged_links, path_pause) = Default::default();
    let broadcaster = Broadcaster::new(member.trust(), now());
    let mut driver = Driver {
        member,
        router,
        children,
        next_link: 1,
        broadcaster,
        path_pause,
        logged_links,
        cert_requests,
        hellos,
        events,
        link_metrics,
    };
    let delta_permits = Arc::new(Semaphore::new(DELTAS_IN_FLIGHT));
    let mut own_reports = config.reports.unwrap_or_else(|| mpsc::channel(1).1);
    let mut stop = pin!(stop);
    let reason = loop {
        driver.act();
        config.metrics.routes.set(driver.router.routes().routed() as i64);
        config.metrics.owed_answers.set(driver.router.owed_answers() as i64);
        let deadlines =
            [driver.router.poll_deadline(), driver.broadcaster.poll_deadline(), driver.path_pause.poll_deadline()];
        let deadline = deadlines.into_iter().flatten().min();
        let room_for_deltas = async { (delta_permits.clone().acquire_owned().await, cluster_to_edge.reserve().await) };
        tokio::select! {
            // Trust comes before messages, which may depend on it, and the way up before what would lengthen its queue.
            biased;
            reason = &mut stop => break reason,
            Ok(()) = trust_changes.changed() => {
                driver.broadcaster.handle_change(driver.member.trust(), now());
                driver.handle_deadline();
            }
            () = tunnel::sleep_until(deadline) => driver.handle_deadline(),
            (Ok(permit), Ok(slot)) = room_for_deltas, if driver.router.has_deltas() => {
                if let Some(mut up) = driver.router.poll_deltas() {
                    up.1.hold = Some(Box::new(permit));
                    slot.send(up);
                }
            }
            Ok(slot) = cluster_to_edge.reserve(), if driver.router.has_up() => {
                if let Some(up) = driver.router.poll_up() {
                    slot.send(up);
                }
            }
            Some(report) = own_reports.recv(), if driver.router.reaches_root() => driver.router.report(report),
            input = next_input(&mut edge_to_cluster, &mut link_events, &mut arrivals) => match input {
                Input::Down(down) => driver.handle_down(down),
                Input::Link(link, event) => driver.handle_event(link, event),
                Input::Arrival(arrival) => driver.handle_arrival(arrival),
            },
        }
    };
    drop(arrivals);
    config.metrics.routes.set(0);
    config.metrics.owed_answers.set(0);
    let Driver { children, events, .. } = driver;
    children.into_values().for_each(|child| child.link.close(reason.clone()));
    // Each link holds a sender until it has said goodbye, which has a deadline of its own.
    drop(events);
    while link_events.recv().await.is_some() {}
}

enum Input {
    Down(Down),
    Link(LinkId, Event),
    Arrival(Arrival),
}

/// Takes from the three at random, so that a busy one starves no other.
async fn next_input(
    downs: &mut mpsc::Receiver<Down>,
    events: &mut mpsc::UnboundedReceiver<(LinkId, Event)>,
    arrivals: &mut mpsc::Receiver<Arrival>,
) -> Input {
    tokio::select! {
        Some(down) = downs.recv() => Input::Down(down),
        Some((link, event)) = events.recv() => Input::Link(link, event),
        Some(arrival) = arrivals.recv() => Input::Arrival(arrival),
        else => std::future::pending().await,
    }
}

impl Driver {
    fn act(&mut self) {
        while let Some(action) = self.router.poll_action() {
            match action {
                Action::Send(link, message) => {
                    // These are judged by the newest trust bundle, so they must not overtake one that is pausing.
                    if matches!(message.head.kind, Kind::TIME | Kind::CERTIFICATE_RESPONSE)
                        && let trust = self.member.trust()
                        && let Some(child) = self.children.get_mut(&link).filter(|child| child.reader.is_behind(trust))
                    {
                        child.update(&self.broadcaster, trust);
                    }
                    let request = matches!(message.head.route, Route::Request(_)).then_some(message.head.id);
                    if let Some(Err(reason)) = self.children.get(&link).map(|child| child.link.send(message))
                        && let Some(id) = request
                    {
                        self.router.handle_unsent(link, id, &reason);
                    }
                }
                Action::Close(link, reason) => {
                    if let Some(Child { name, link, .. }) = self.children.remove(&link) {
                        tracing::warn!(child = %name, code = reason.code.label(), %reason, "dropped a child");
                        link.close(reason);
                    }
                }
            }
        }
    }

    fn may_log_link(&mut self) -> bool {
        self.logged_links.take("children that connect or leave", now())
    }

    fn handle_deadline(&mut self) {
        let (trust, now) = (self.member.trust(), now());
        if self.broadcaster.poll_deadline().is_some_and(|due| due <= now) {
            self.broadcaster.issue(trust, self.router.routes().routed(), self.children.len(), now);
            // A child that was removed is sent the trust bundle too, so that its own children learn of it and leave.
            self.children.values_mut().for_each(|child| child.update(&self.broadcaster, trust));
            self.router.handle_trust(now);
        }
        if let Some(path) = self.path_pause.handle_deadline(now) {
            self.router.handle_down(Down::Path(path));
        }
        self.router.handle_deadline(now);
    }

    fn handle_down(&mut self, mut down: Down) {
        if let Down::Path(path) = down {
            let Some(path) = self.path_pause.handle_path(path, self.router.path(), self.children.len(), now()) else {
                return;
            };
            down = Down::Path(path);
        }
        if let Down::Message(uplink, message) = &mut down {
            let id = message.head.id;
            match &mut message.head.route {
                Route::Notice(name)
                    if name == self.member.name() && message.head.kind == Kind::CERTIFICATE_RESPONSE =>
                {
                    if let Some(caller) = self.cert_requests.remove(&id) {
                        let _ = caller.send(message.read().unwrap_or_else(|malformed| Err(malformed.into())));
                    }
                    return;
                }
                Route::Notice(name) if name == self.member.name() && message.head.kind == Kind::PLAIN_LINK => {
                    let response =
                        message.read::<Result<(), Reason>>().unwrap_or_else(|malformed| Err(malformed.into()));
                    let bare = || Reason::new(Code::PROTOCOL, "the root's consent came without a stream");
                    if let Some(caller) = self.hellos.remove(&id) {
                        let _ = caller.send(response.and_then(|()| message.stream.take().ok_or_else(bare)));
                    }
                    return;
                }
                Route::Request(names) => match Reservation::new(message.payload.len()) {
                    // The parent gets its credit back now, or one slow child would hold up requests for the others.
                    Ok(reservation) => message.hold = Some(Box::new(reservation)),
                    Err(reason) => {
                        let why = NoAnswer { may_have_run: false, reason };
                        return self.router.answer_for(*uplink, id, std::mem::take(names), &why);
                    }
                },
                _ => {}
            }
        }
        self.router.handle_down(down);
        if !self.router.reaches_root() {
            self.cert_requests.clear();
            self.hellos.clear();
        }
    }

    fn handle_event(&mut self, link: LinkId, event: Event) {
        match event {
            Event::Message(message)
                if (message.head.kind, &message.head.route) == (Kind::ASK_TRUST_BUNDLE, &Route::Hop) =>
            {
                if let Some(child) = self.children.get_mut(&link)
                    && child.reader.handle_misfit()
                {
                    child.update(&self.broadcaster, self.member.trust());
                }
            }
            Event::Message(message) => self.router.handle_child(link, message, now()),
            Event::Closed(reason, unsent) => {
                self.router.handle_link_down(link, &reason, &unsent, now());
                let Some(Child { name, .. }) = self.children.remove(&link) else { return };
                let code = reason.code.label();
                if !self.may_log_link() {
                    tracing::debug!(child = %name, code, %reason, "a link down ended");
                } else if matches!(reason.code, Code::SHUTDOWN | Code::MOVED) {
                    tracing::info!(child = %name, code, %reason, "a child left");
                } else {
                    tracing::warn!(child = %name, code, %reason, "lost a child");
                }
            }
        }
    }

    fn handle_arrival(&mut self, arrival: Arrival) {
        match arrival {
            Arrival::Child { name, credential, serial, from, connection } => {
                if self.may_log_link() {
                    tracing::info!(child = %name, %from, "a child connected");
                }
                let id = LinkId(self.next_link);
                self.next_link += 1;
                let link = Link::start(id, *connection, self.events.clone(), self.link_metrics.clone());
                let mut child = Child { name: name.clone(), link, reader: Reader::new(serial) };
                child.update(&self.broadcaster, self.member.trust());
                self.children.insert(id, child);
                self.router.handle_link_up(id, name, credential, now());
            }
            Arrival::CertificateRequest { signed, hold, response } if self.router.reaches_root() => {
                let id = self.member.trust().nonce();
                self.cert_requests.retain(|_, caller| !caller.is_closed());
                self.cert_requests.insert(id, response);
                let report = ClusterMessage::raw(
                    Kind::CERTIFICATE_REQUEST,
                    id,
                    Route::Report(self.member.name().clone()),
                    signed,
                );
                self.router.report(ClusterMessage { hold: Some(hold), ..report });
            }
            Arrival::Plain { hello, hold, response } if self.router.reaches_root() => {
                let id = self.member.trust().nonce();
                self.hellos.retain(|_, caller| !caller.is_closed());
                self.hellos.insert(id, response);
                let report =
                    ClusterMessage::new(Kind::PLAIN_HELLO, id, Route::Report(self.member.name().clone()), &hello);
                self.router.report(ClusterMessage { hold: Some(hold), ..report });
            }
            Arrival::Plain { response, .. } => {
                let text = format!("{} has no path to the root yet; try again", self.member.name());
                let _ = response.send(Err(Reason::new(Code::NO_PATH, text)));
            }
            Arrival::CertificateRequest { response, .. } => {
                let text = format!("{} has no path to the root yet, and only the root can enrol", self.member.name());
                let _ = response.send(Err(Reason::new(Code::NO_PATH, text)));
            }
        }
    }
}

impl Child {
    fn update(&mut self, broadcaster: &Broadcaster, trust: &Trust) {
        // A link that cannot take them closes.
        broadcaster.news(trust, &mut self.reader).for_each(|message| drop(self.link.send(message)));
    }
}

//! A remote shim, which serves this cluster's `api` over OTE-Stack's shim protocol and reports on its resources.
//!
//! A request is sent at most once, and fails at once while there is no link. Reports are changes, so when some must be
//! dropped the link is opened anew, which makes the shim report everything again.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    sync::{Notify, oneshot},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::guard::{self, Audience};
use crate::{
    limits::KIB,
    message::{
        ClusterName, Code, Reason,
        payload::{Answer, NoAnswer, Request},
    },
    net::Address,
    ote::{self, Command, Dialled, Head, Link, MAX_MESSAGE_BYTES, Message, Outbox, Pulse, selector, translate},
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const REDIAL_AFTER: Duration = Duration::from_secs(1);
const MAX_REPORTS_BYTES: usize = MAX_MESSAGE_BYTES + KIB;

#[derive(Clone)]
pub struct Remote {
    shared: Arc<Shared>,
    _dialling: Arc<AbortOnDropHandle<()>>,
}

struct Shared {
    name: ClusterName,
    address: Address,
    state: Mutex<State>,
    reported: Notify,
    drained: Notify,
}

struct State {
    link: Result<Outbox, Reason>,
    next_id: u64,
    waiting: HashMap<String, oneshot::Sender<Result<Answer, NoAnswer>>>,
    reports: VecDeque<Message>,
    reports_bytes: usize,
    has_lost_reports: bool,
}

struct Forget<'a>(&'a Shared, String);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiting.remove(&self.1);
    }
}

impl Remote {
    /// Dials for as long as a clone lives.
    pub fn start(name: ClusterName, address: Address) -> Self {
        let (link, (waiting, reports)) = (Err(Reason::new(Code::TCP, "it is being dialled")), Default::default());
        let state = Mutex::new(State { link, next_id: 0, waiting, reports, reports_bytes: 0, has_lost_reports: false });
        let shared = Arc::new(Shared { name, address, state, reported: Notify::new(), drained: Notify::new() });
        Self { _dialling: Arc::new(AbortOnDropHandle::new(tokio::spawn(shared.clone().keep_linked()))), shared }
    }

    pub async fn call(&self, request: Request) -> Result<Answer, NoAnswer> {
        let Shared { name, address, state, .. } = &*self.shared;
        let audience = if request.destination == "api" { Audience::Kubernetes } else { Audience::Service };
        if let Err(error) = guard::request(audience, &request.method, &request.uri, std::iter::empty()) {
            return Ok(Answer::text(400, error.to_string()));
        }
        let (body, (sender, receiver)) = (translate::task(request)?, oneshot::channel());
        let _forget = {
            let mut state = state.lock();
            state.next_id += 1;
            let id = state.next_id.to_string();
            let selector = selector::anchored([name]);
            let head = Head { id: id.clone(), selector, parent: "root".into(), ..Head::of(Command::ControlReq) };
            state.link.clone().and_then(|outbox| outbox.try_send(Message { head, body })).map_err(|reason| {
                NoAnswer::not_sent(Code::DESTINATION, format!("{name} cannot reach its shim at {address}: {reason}"))
            })?;
            state.waiting.insert(id.clone(), sender);
            Forget(&self.shared, id)
        };
        let lost =
            |_| Err(NoAnswer::unknown(Code::DESTINATION, format!("{name} lost its shim before the answer came")));
        receiver.await.unwrap_or_else(lost)
    }

    /// The shim's next edge report. Safe to cancel.
    pub async fn next_report(&self) -> Message {
        loop {
            {
                let mut state = self.shared.state.lock();
                if let Some(report) = state.reports.pop_front() {
                    state.reports_bytes -= report.body.len() + KIB;
                    return report;
                }
                if std::mem::take(&mut state.has_lost_reports) {
                    self.shared.drained.notify_one();
                }
            }
            self.shared.reported.notified().await;
        }
    }
}

impl Shared {
    async fn keep_linked(self: Arc<Self>) {
        let (address, mut logged) = (&self.address, None);
        loop {
            let reason = match self.dial().await {
                Ok(mut link) => {
                    tracing::info!(%address, "reached the remote shim");
                    (self.state.lock().link, logged) = (Ok(link.outbox().clone()), None);
                    let reason = self.serve(&mut link).await;
                    link.close(reason.clone());
                    reason
                }
                Err(reason) => reason,
            };
            if logged.replace(reason.code) != Some(reason.code) {
                tracing::warn!(%address, code = reason.code.label(), %reason, "waiting for the remote shim");
            }
            self.state.lock().link = Err(reason);
            self.state.lock().waiting.clear();
            sleep(REDIAL_AFTER).await;
        }
    }

    async fn dial(&self) -> Result<Link, Reason> {
        let address = &self.address;
        let failed = |fault: String| Reason::new(Code::TCP, format!("{fault}; check that the shim listens there"));
        let connecting = timeout(CONNECT_DEADLINE, TcpStream::connect((address.host(), address.port())));
        let stream = connecting.await.map_err(|it| failed(it.to_string()))?.map_err(|it| failed(it.to_string()))?;
        let _ = stream.set_nodelay(true);
        let path = format!("/clustercontroller/{}", self.name);
        match ote::dial(Box::new(stream), address, &path, &[], Pulse::PATIENT).await? {
            Dialled::Linked(link) => Ok(link),
            Dialled::Redirect(_) => Err(failed("it redirects, as no shim does".into())),
        }
    }

    async fn serve(&self, link: &mut Link) -> Reason {
        loop {
            let message = tokio::select! {
                message = link.recv() => message,
                () = self.drained.notified() => Err(Reason::new(Code::OVERLOADED, "dialling again, for a whole report")),
            };
            if let Err(reason) = message.and_then(|message| self.handle(message)) {
                return reason;
            }
        }
    }

    fn handle(&self, message: Message) -> Result<(), Reason> {
        match message.head.command() {
            Command::ControlResp => {
                let result = translate::answer(&message)?;
                let _ = self.state.lock().waiting.remove(&message.head.id).map(|asker| asker.send(result));
            }
            Command::EdgeReport => {
                ote::edge_reports(&message)?;
                let (mut state, bytes) = (self.state.lock(), message.body.len() + KIB);
                if state.reports_bytes + bytes <= MAX_REPORTS_BYTES {
                    state.reports_bytes += bytes;
                    let head = Head { cluster: self.name.to_string(), ..Head::of(Command::EdgeReport) };
                    state.reports.push_back(Message { head, body: message.body });
                    self.reported.notify_one();
                } else if !std::mem::replace(&mut state.has_lost_reports, true) {
                    tracing::warn!(
                        "the shim's reports cannot go up fast enough; it will be asked for all of them again"
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }
}

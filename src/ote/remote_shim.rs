//! A remote shim, which serves this cluster's `api` over OTE-Stack's shim protocol and reports on its resources.
//!
//! A request is sent at most once, and fails at once while there is no link. Each report holds only changes, so after
//! one had to be dropped the link is opened anew, which makes the shim report everything again.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    sync::{Notify, mpsc},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    bodies::edge_reports,
    budgets::{Account, Budgets},
    gateway,
    link::{self, Dialled, KeepAlive, Link, stream},
    requester::Requester,
    translate,
    wire::{Command, Head, MAX_MESSAGE_BYTES, Message},
};
use crate::{
    channel::ClusterMessage,
    limits::KIB,
    message::{
        ClusterName, Code, Kind, Reason, Route,
        payload::{Answer, NoAnswer, Request},
        stream::Open,
    },
    net::Address,
    pipe::Pipe,
    shim::{
        Remote,
        guard::{self, Audience},
    },
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const REDIAL_AFTER: Duration = Duration::from_secs(1);
const LONGEST_RESEND_PAUSE: Duration = Duration::from_secs(30);
const MAX_REPORTS_BYTES: usize = MAX_MESSAGE_BYTES + KIB;

pub struct RemoteShim {
    shared: Arc<Shared>,
    _dialling: AbortOnDropHandle<()>,
}

struct Shared {
    name: ClusterName,
    address: Address,
    account: Account,
    state: Mutex<State>,
    reported: Notify,
    /// The queue has emptied after a report was dropped, so it is time to dial anew.
    drained: Notify,
}

struct State {
    link: Result<Requester, Reason>,
    reports: VecDeque<Message>,
    reports_bytes: usize,
    has_lost_reports: bool,
}

impl Remote for RemoteShim {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Answer, NoAnswer>> {
        Box::pin(async move {
            let Shared { name, address, state, .. } = &*self.shared;
            let audience = if request.destination == "api" { Audience::Kubernetes } else { Audience::Service };
            if let Err(error) = guard::request(audience, &request.method, &request.uri, std::iter::empty()) {
                return Ok(Answer::text(400, error.to_string()));
            }
            let (task, link) = (translate::task(request)?, state.lock().link.clone());
            let mut answers = link.and_then(|link| link.send(task, &[name.clone()].into())).map_err(|reason| {
                NoAnswer::not_sent(Code::DESTINATION, format!("{name} cannot reach its shim at {address}: {reason}"))
            })?;
            answers.swap_remove(0).await
        })
    }

    fn serve(self: Arc<Self>, open: Open, pipe: Pipe) -> BoxFuture<'static, ()> {
        Box::pin(async move { gateway::serve(open, pipe, &self.shared.account, |request| self.call(request)).await })
    }
}

impl RemoteShim {
    /// Keeps dialling until it is dropped.
    pub fn start(name: ClusterName, address: Address, budgets: &Arc<Budgets>) -> Arc<Self> {
        let (link, account) = (Err(Reason::new(Code::TCP, "it is being dialled")), budgets.of_peer("the remote shim"));
        let state = Mutex::new(State { link, reports: VecDeque::new(), reports_bytes: 0, has_lost_reports: false });
        let shared =
            Arc::new(Shared { name, address, account, state, reported: Notify::new(), drained: Notify::new() });
        Arc::new(Self { _dialling: AbortOnDropHandle::new(tokio::spawn(shared.clone().keep_linked())), shared })
    }

    /// On an enrolled site: sends the shim's edge reports to the root, in order. Each is repeated until the root
    /// confirms it, by ending its stream cleanly.
    pub fn report_to_root(self: Arc<Self>, up: mpsc::Sender<ClusterMessage>) {
        tokio::spawn(async move {
            loop {
                let (report, mut pause) = (self.next_report().await, Duration::from_millis(250));
                loop {
                    let (near, far) = Pipe::pair();
                    stream::write(&near, report.clone());
                    near.finish();
                    let route = Route::Report(self.shared.name.clone());
                    let message = ClusterMessage::new(Kind::EDGE_REPORT, 0, route, &());
                    if up.send(ClusterMessage { stream: Some(far), ..message }).await.is_err() {
                        return;
                    }
                    if near.recv().await.is_ok() {
                        break;
                    }
                    sleep(pause).await;
                    pause = (pause * 2).min(LONGEST_RESEND_PAUSE);
                }
            }
        });
    }

    /// The shim's next edge report. Safe to cancel.
    pub(super) async fn next_report(&self) -> Message {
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
                    let requester = Requester::new(link.outbox().clone());
                    (self.state.lock().link, logged) = (Ok(requester.clone()), None);
                    let reason = self.serve(&mut link, &requester).await;
                    let lost = format!("{} lost its shim before the answer came", self.name);
                    requester.close(&NoAnswer::unknown(Code::DESTINATION, lost));
                    link.close(reason.clone());
                    reason
                }
                Err(reason) => reason,
            };
            if logged.replace(reason.code) != Some(reason.code) {
                tracing::warn!(%address, code = reason.code.label(), %reason, "waiting for the remote shim");
            }
            self.state.lock().link = Err(reason);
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
        match link::dial(Box::new(stream), address, &path, &[], KeepAlive::PATIENT, self.account.clone()).await? {
            Dialled::Linked(link) => Ok(link),
            Dialled::Redirect(_) => Err(failed("it redirects, as no shim does".into())),
        }
    }

    async fn serve(&self, link: &mut Link, requester: &Requester) -> Reason {
        loop {
            let message = tokio::select! {
                message = link.recv() => message,
                () = self.drained.notified() => Err(Reason::new(Code::OVERLOADED, "dialling again, for a whole report")),
            };
            if let Err(reason) = message.and_then(|message| self.handle(message, requester)) {
                return reason;
            }
        }
    }

    fn handle(&self, message: Message, requester: &Requester) -> Result<(), Reason> {
        match message.head.command() {
            Command::ControlResp => requester.handle_response(message, Some(self.name.clone()))?,
            Command::EdgeReport => {
                edge_reports(&message)?;
                let (mut state, bytes) = (self.state.lock(), message.body.len() + KIB);
                if state.reports_bytes + bytes <= MAX_REPORTS_BYTES {
                    state.reports_bytes += bytes;
                    let head = Head { cluster: self.name.to_string(), ..Head::of(Command::EdgeReport) };
                    state.reports.push_back(Message { head, body: message.body });
                    self.reported.notify_one();
                } else if !std::mem::replace(&mut state.has_lost_reports, true) {
                    drop(state);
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

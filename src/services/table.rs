//! Finds the handler for a kind of message. It erases the handlers' types, so that callers deal only in messages.

use std::sync::Arc;

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, ready},
    stream::{BoxStream, SelectAll},
};

use super::{
    definition::{Handler, Notice, NoticeHandler, Report, Reporter, Service},
    response::write_response,
};
use crate::{
    channel::ClusterMessage,
    message::{
        ClusterName, Code, Kind, Reason, Route, VERSION,
        payload::{Answer, NoAnswer},
    },
};

type Serve = Arc<dyn Fn(ClusterMessage) -> BoxFuture<'static, ClusterMessage> + Send + Sync>;
type Receive = Arc<dyn Fn(ClusterMessage) + Send + Sync>;
type Produce = Arc<dyn Fn() -> BoxStream<'static, ClusterMessage> + Send + Sync>;
pub type Reports = SelectAll<BoxStream<'static, ClusterMessage>>;

#[derive(Clone)]
pub struct Table {
    cluster: ClusterName,
    services: Vec<(Kind, Serve)>,
    notices: Vec<(Kind, Receive)>,
    reporters: Vec<Produce>,
}

fn find<T>(entries: &[(Kind, T)], kind: Kind) -> Option<&T> {
    entries.iter().find(|(known, _)| *known == kind).map(|(_, handler)| handler)
}

impl Table {
    pub fn new(cluster: ClusterName) -> Self {
        Self { cluster, services: Vec::new(), notices: Vec::new(), reporters: Vec::new() }
    }

    pub fn serve<S: Service>(mut self, handler: impl Handler<S>) -> Self {
        assert!(find(&self.services, S::KIND).is_none(), "two services have {:?}", S::KIND);
        let cluster = self.cluster.clone();
        let serve = move |mut message: ClusterMessage| {
            let (id, hold, request) = (message.head.id, message.hold.take(), message.read::<S::Request>());
            let (handler, cluster) = (handler.clone(), cluster.clone());
            async move {
                let outcome = match request {
                    Ok(request) => handler.handle(request).await,
                    Err(malformed) => Err(NoAnswer::not_run(malformed)),
                };
                drop(hold);
                write_response::<S>(id, cluster, outcome)
            }
            .boxed()
        };
        self.services.push((S::KIND, Arc::new(serve)));
        self
    }

    pub fn receive<N: Notice>(mut self, handler: impl NoticeHandler<N>) -> Self {
        assert!(find(&self.notices, N::KIND).is_none(), "two notices have {:?}", N::KIND);
        let receive = move |message: ClusterMessage| match N::decode(&message.payload) {
            Ok(payload) => handler.handle(payload, message.stream),
            Err(malformed) => message.refuse(malformed.into()),
        };
        self.notices.push((N::KIND, Arc::new(receive)));
        self
    }

    pub fn report<R: Report>(mut self, reporter: impl Reporter<R>) -> Self {
        let cluster = self.cluster.clone();
        self.reporters.push(Arc::new(move || {
            let (reporter, route) = (reporter.clone(), Route::Report(cluster.clone()));
            let payloads = futures::stream::repeat(reporter).then(|reporter| reporter.next());
            payloads.map(move |payload| ClusterMessage::new(R::KIND, 0, route.clone(), &payload)).boxed()
        }));
        self
    }

    pub fn answer(&self, request: ClusterMessage) -> BoxFuture<'static, ClusterMessage> {
        if let Some(serve) = find(&self.services, request.head.kind) {
            return serve(request);
        }
        let refusal = Answer::text(501, self.unknown("request", request.head.kind));
        let route = Route::Answer(vec![self.cluster.clone()]);
        ready(ClusterMessage::new(Kind::ANSWER, request.head.id, route, &refusal)).boxed()
    }

    pub fn notice(&self, notice: ClusterMessage) {
        let kind = notice.head.kind;
        match find(&self.notices, kind) {
            Some(receive) => receive(notice),
            None => notice.refuse(Reason::new(Code::VERSION, self.unknown("notice", kind))),
        }
    }

    pub fn reports(&self) -> Reports {
        self.reporters.iter().map(|produce| produce()).collect()
    }

    fn unknown(&self, what: &str, Kind(kind): Kind) -> String {
        format!("{} runs release {VERSION}, which knows no {what} of kind {kind}; upgrade it", self.cluster)
    }
}

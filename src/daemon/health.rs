//! `/metrics`, `/healthz` and `/readyz`, over plain HTTP.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text::encode,
    metrics::{gauge::Gauge, info::Info},
    registry::Registry,
};
use tokio::{net::TcpListener, sync::watch, task::AbortHandle};

use crate::{message::VERSION, net};

/// The oldest connection makes way, so that idle ones can neither use up descriptors nor fail a liveness probe.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(30);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone)]
pub struct Health {
    registry: Arc<Mutex<Registry>>,
    ready: watch::Receiver<Result<(), String>>,
    ready_gauge: Gauge,
}

impl Health {
    pub fn new(registry: Arc<Mutex<Registry>>, ready: watch::Receiver<Result<(), String>>) -> Self {
        let ready_gauge = Gauge::default();
        let build = Info::new([("version", VERSION), ("commit", crate::binary::commit())]);
        registry.lock().register("build", "The release that is running", build);
        registry.lock().register("ready", "1 while /readyz says ok", ready_gauge.clone());
        Self { registry, ready, ready_gauge }
    }

    fn answer<B>(&self, request: &Request<B>) -> Response<String> {
        let plain = |status, text: &str| (status, "text/plain; charset=utf-8", format!("{text}\n"));
        let (status, content_type, body) = match request.uri().path() {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                plain(StatusCode::METHOD_NOT_ALLOWED, "only GET is served here")
            }
            "/healthz" => plain(StatusCode::OK, "ok"),
            "/readyz" => match &*self.ready.borrow() {
                Ok(()) => plain(StatusCode::OK, "ok"),
                Err(awaited) => plain(StatusCode::SERVICE_UNAVAILABLE, awaited),
            },
            "/metrics" => {
                self.ready_gauge.set(self.ready.borrow().is_ok().into());
                let mut text = String::new();
                match encode(&mut text, &self.registry.lock()) {
                    Ok(()) => (StatusCode::OK, OPEN_METRICS, text),
                    Err(_) => plain(StatusCode::INTERNAL_SERVER_ERROR, "a metric could not be written"),
                }
            }
            _ => plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
        };
        let response = Response::builder().status(status).header(CONTENT_TYPE, content_type);
        response.body(body).expect("the status and the header are constants")
    }

    pub async fn serve(self, listener: TcpListener) {
        let mut open = std::collections::VecDeque::<AbortHandle>::new();
        loop {
            let socket = net::accept(&listener).await;
            open.retain(|connection| !connection.is_finished());
            if open.len() == MAX_CONNECTIONS {
                open.pop_front().inspect(AbortHandle::abort);
            }
            let health = self.clone();
            let service = service_fn(move |request| std::future::ready(Ok::<_, Infallible>(health.answer(&request))));
            let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
            open.push_back(tokio::spawn(tokio::time::timeout(CONNECTION_DEADLINE, connection)).abort_handle());
        }
    }
}

//! The loopback listener to which the identity provider sends the browser back, as in RFC 8252.

use std::{collections::HashMap, convert::Infallible, net::Ipv4Addr};

use anyhow::anyhow;
use http::{Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use crate::{net, text};

const PATH: &str = "/callback";

pub struct Callback(TcpListener);

/// The browser's request, which waits for its text.
pub struct Page {
    text: oneshot::Sender<String>,
    /// Closed when the connection that asked has ended.
    sent: mpsc::Receiver<()>,
    _connections: JoinSet<()>,
}

impl Page {
    pub async fn show(mut self, text: String) {
        let _ = self.text.send(text);
        self.sent.recv().await;
    }
}

impl Callback {
    pub async fn listen(port: u16) -> anyhow::Result<Self> {
        let taken = |error| {
            anyhow!("cannot listen on 127.0.0.1:{port}: {error}; end the other login, or give --port or --device")
        };
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map(Self).map_err(taken)
    }

    pub fn uri(&self) -> anyhow::Result<String> {
        Ok(format!("http://{}{PATH}", self.0.local_addr()?))
    }

    /// Waits for the redirect that has `state`. Any other request is turned away, as any web page can make one.
    pub async fn code(self, state: &str) -> (anyhow::Result<String>, Page) {
        let ((redirects, mut redirected), mut connections) = (mpsc::channel(1), JoinSet::new());
        loop {
            let socket = tokio::select! {
                socket = net::accept(&self.0) => socket,
                Some((code, text, sent)) = redirected.recv() => return (code, Page { text, sent, _connections: connections }),
            };
            let (redirects, state, (open, sent)) = (redirects.clone(), state.to_owned(), mpsc::channel(1));
            let sent = std::sync::Mutex::new(Some(sent));
            let service = service_fn(move |request: Request<Incoming>| {
                let (text, shown) = oneshot::channel();
                if let Some((code, sent)) = code_in(&request, &state).zip(sent.lock().ok().and_then(|mut it| it.take()))
                {
                    let _ = redirects.try_send((code, text, sent));
                }
                async { Ok::<_, Infallible>(page(shown.await.ok())) }
            });
            connections.spawn(async move {
                let _ = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service).await;
                drop(open);
            });
        }
    }
}

/// `None` unless this is the redirect.
fn code_in(request: &Request<Incoming>, state: &str) -> Option<anyhow::Result<String>> {
    let query: HashMap<_, _> = form_urlencoded::parse(request.uri().query()?.as_bytes()).collect();
    let said = |name| query.get(name).map_or_else(String::new, |value| text::line(value));
    let refused = || anyhow!("the identity provider refuses: {} {}", said("error"), said("error_description"));
    (request.uri().path() == PATH && query.get("state")? == state)
        .then(|| query.get("code").map(ToString::to_string).ok_or_else(refused))
}

/// Plain text, so that nothing in it can become markup.
fn page(text: Option<String>) -> Response<String> {
    let status = if text.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let response = Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain; charset=utf-8");
    let body = text.unwrap_or_else(|| "This is not the sign-in that clustercontroller waits for.".to_owned());
    response.header(header::X_CONTENT_TYPE_OPTIONS, "nosniff").body(body).expect("the head is made of constants")
}

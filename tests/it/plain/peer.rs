//! One end of a plain link. It shares no code with the product.

use std::{
    fmt::Display,
    io::ErrorKind,
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use prost::Message as _;
use serde_json::Value;
use tokio_tungstenite::tungstenite::{
    self, Error, HandshakeError, WebSocket, client::IntoClientRequest, handshake::server::Request,
};

use crate::support::*;

pub const REGIST: i32 = 1;
pub const UNREGIST: i32 = 2;
pub const NEIGHBOURS: i32 = 3;
pub const TABLE: i32 = 4;
pub const REQUEST: i32 = 7;
pub const RESPONSE: i32 = 8;
pub const REPORT: i32 = 9;
pub const MULTI: i32 = 10;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Head {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(int32, tag = "2")]
    pub command: i32,
    #[prost(string, tag = "3")]
    pub selector: String,
    #[prost(string, tag = "4")]
    pub cluster: String,
    #[prost(string, tag = "5")]
    pub parent: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Message {
    #[prost(message, required, tag = "1")]
    pub head: Head,
    #[prost(bytes = "vec", tag = "2")]
    pub body: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Task {
    #[prost(string, tag = "1")]
    pub destination: String,
    #[prost(string, tag = "2")]
    pub method: String,
    #[prost(string, tag = "3")]
    pub uri: String,
    #[prost(string, repeated, tag = "4")]
    pub bodies: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Response {
    #[prost(int32, tag = "2")]
    pub code: i32,
    #[prost(string, tag = "3")]
    pub body: String,
}

impl Message {
    /// The messages with this command in one list of the recording.
    pub fn recorded(list: &str, command: i32) -> Vec<Self> {
        let recording: Value = serde_json::from_str(include_str!("../../ote-wire.json")).unwrap();
        let hexes = recording[list].as_array().unwrap().iter().filter_map(|entry| entry["hex"].as_str());
        let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
        let all = hexes.map(|hex| Self::decode(&hex.as_bytes().chunks(2).map(byte).collect::<Vec<_>>()[..]).unwrap());
        all.filter(|message| message.head.command == command).collect()
    }

    pub fn new(command: i32, cluster: &str, body: impl ToString) -> Self {
        Self { head: Head { command, cluster: cluster.into(), ..Head::default() }, body: body.to_string().into() }
    }

    pub fn order(command: i32, selector: &str, [destination, method, uri]: [&str; 3], bodies: &[&str]) -> Self {
        let bodies = bodies.iter().map(ToString::to_string).collect();
        let task = Task { destination: destination.into(), method: method.into(), uri: uri.into(), bodies };
        let head = Head { id: uri.into(), command, selector: selector.into(), ..Head::default() };
        Self { head, body: task.encode_to_vec() }
    }

    pub fn answer(&self, cluster: &str, code: i32, body: &str) -> Self {
        let head = Head { command: RESPONSE, cluster: cluster.into(), ..self.head.clone() };
        Self { head, body: Response { code, body: body.into() }.encode_to_vec() }
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn task(&self) -> Task {
        Task::decode(&self.body[..]).unwrap()
    }

    pub fn response(&self) -> Response {
        Response::decode(&self.body[..]).unwrap()
    }

    pub fn selects(&self, name: &str) -> bool {
        regex::RegexSet::new(self.head.selector.split(',')).unwrap().is_match(name)
    }
}

type Handler = Box<dyn Fn(&Message) + Send>;

#[derive(Default)]
struct Shared {
    unsent: Mutex<Vec<Vec<u8>>>,
    received: Mutex<Vec<Message>>,
    handler: Mutex<Option<Handler>>,
    is_closed: Mutex<bool>,
}

/// Dropping it cuts the link.
pub struct Peer(Arc<Shared>);

/// Sends for a [`Peer`] from a handler, and does not keep its link open.
#[derive(Clone)]
pub struct Sender(Weak<Shared>);

impl Sender {
    pub fn send(&self, message: &Message) {
        self.0.upgrade().iter().for_each(|shared| shared.unsent.lock().unwrap().push(message.encode_to_vec()));
    }
}

impl Peer {
    /// A refusal is its status, and its `Location` or else its text.
    pub fn dial(port: &impl Display, path: &str, headers: &[(&'static str, &str)]) -> Result<Self, (u16, String)> {
        let mut request = format!("ws://{port}{path}").into_client_request().unwrap();
        headers.iter().for_each(|(name, value)| drop(request.headers_mut().insert(*name, value.parse().unwrap())));
        let stream = TcpStream::connect(port.to_string()).map_err(|error| (0, error.to_string()))?;
        match tungstenite::client(request, stream) {
            Ok((socket, _)) => Ok(Self::start(socket)),
            Err(HandshakeError::Failure(Error::Http(response))) => {
                let location = response.headers().get("location").map(|value| value.as_bytes().to_vec());
                let text = String::from_utf8(location.or(response.body().clone()).unwrap_or_default()).unwrap();
                Err((response.status().as_u16(), text))
            }
            Err(error) => Err((0, error.to_string())),
        }
    }

    pub fn child(port: &Port, name: &str) -> Result<Self, (u16, String)> {
        Self::dial(port, &format!("/access/{name}"), &[("name", name), ("listen-addr", ":18287")])
    }

    pub fn accept(listener: &TcpListener) -> (Self, Request) {
        listener.set_nonblocking(true).unwrap();
        let (stream, mut asked) = (eventually("a plain dial", || listener.accept()).0, None);
        let note = |request: &Request, response| {
            asked = Some(request.clone());
            Ok(response)
        };
        let socket = tungstenite::accept_hdr(stream, note).ok().unwrap();
        (Self::start(socket), asked.unwrap())
    }

    pub fn start(mut socket: WebSocket<TcpStream>) -> Self {
        socket.get_ref().set_read_timeout(Some(Duration::from_millis(5))).unwrap();
        let shared = Arc::<Shared>::default();
        let weak = Arc::downgrade(&shared);
        std::thread::spawn(move || {
            while let Some(shared) = weak.upgrade() {
                let unsent = std::mem::take(&mut *shared.unsent.lock().unwrap());
                let written = unsent.into_iter().try_for_each(|bytes| socket.write(bytes.into()));
                match written.and_then(|()| socket.flush()).and_then(|()| socket.read()) {
                    Ok(tungstenite::Message::Binary(bytes)) => {
                        let message = Message::decode(bytes).unwrap();
                        let handler = shared.handler.lock().unwrap();
                        handler.iter().for_each(|handler| handler(&message));
                        shared.received.lock().unwrap().push(message);
                    }
                    Ok(_) => {}
                    Err(Error::Io(error)) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    }
                    Err(_) => return *shared.is_closed.lock().unwrap() = true,
                }
            }
        });
        Self(shared)
    }

    pub fn sender(&self) -> Sender {
        Sender(Arc::downgrade(&self.0))
    }

    pub fn send(&self, message: &Message) {
        self.sender().send(message);
    }

    pub fn send_bytes(&self, messages: Vec<Vec<u8>>) {
        self.0.unsent.lock().unwrap().extend(messages);
    }

    /// Runs `handler` on each message from now on.
    pub fn on(&self, handler: impl Fn(&Message) + Send + 'static) {
        *self.0.handler.lock().unwrap() = Some(Box::new(handler));
    }

    pub fn received(&self, command: i32) -> Vec<Message> {
        self.0.received.lock().unwrap().iter().filter(|it| it.head.command == command).cloned().collect()
    }

    #[track_caller]
    pub fn wait(&self, command: i32, condition: impl Fn(&Message) -> bool) -> Message {
        eventually(&format!("a message with the command {command}"), || {
            self.received(command).into_iter().find(&condition)
        })
    }

    /// All that has come since the last call.
    pub fn take(&self) -> Vec<Message> {
        std::mem::take(&mut self.0.received.lock().unwrap())
    }

    pub fn is_closed(&self) -> bool {
        *self.0.is_closed.lock().unwrap()
    }

    #[track_caller]
    pub fn wait_closed(&self) {
        eventually("the plain link to be closed", || self.is_closed());
    }
}

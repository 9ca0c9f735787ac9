//! Small servers and a client for plain TCP and HTTP/1.1, with a thread for each connection.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{PATIENCE, Port};

/// Accepts TCP connections until it is dropped. Shows as its address.
pub struct Server {
    listener: Arc<TcpListener>,
    pub port: Port,
}

impl Server {
    /// `serve` may fail, since peers in these tests vanish on purpose.
    pub fn start(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let port = Port::claim();
        let listener = Arc::new(TcpListener::bind(port.address()).unwrap());
        let (accepting, serve) = (listener.clone(), Arc::new(serve));
        std::thread::spawn(move || {
            while let Ok((stream, _)) = accepting.accept() {
                let serve = serve.clone();
                std::thread::spawn(move || stream.set_nodelay(true).and_then(|()| serve(stream)));
            }
        });
        Self { listener, port }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This fails the blocked `accept`.
        let _ = socket2::SockRef::from(&*self.listener).shutdown(Shutdown::Both);
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.port.fmt(f)
    }
}

#[derive(Clone, Debug)]
pub struct Received {
    pub method: String,
    pub uri: String,
    /// With names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }
}

fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    match reader.read_line(&mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(line.trim_end().to_owned()),
    }
}

/// Reads one request, with its body whether chunked or not.
pub fn read_request(reader: &mut impl BufRead) -> io::Result<Received> {
    let first = read_line(reader)?;
    let mut words = first.split(' ').map(str::to_owned);
    let (method, uri) = words.next().zip(words.next()).ok_or(io::ErrorKind::InvalidData)?;
    let mut request = Received { method, uri, headers: Vec::new(), body: Vec::new() };
    while let Some((name, value)) = read_line(reader)?.split_once(':') {
        request.headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
    }
    if request.header("transfer-encoding").is_none() {
        request.body = vec![0; request.header("content-length").unwrap_or("0").parse().map_err(io::Error::other)?];
        reader.read_exact(&mut request.body)?;
        return Ok(request);
    }
    loop {
        let length = u64::from_str_radix(&read_line(reader)?, 16).map_err(io::Error::other)?;
        reader.by_ref().take(length).read_to_end(&mut request.body)?;
        read_line(reader)?;
        if length == 0 {
            return Ok(request);
        }
    }
}

/// Writes a whole response, which says that the connection then closes.
pub fn respond(stream: &mut TcpStream, code: u16, body: &[u8]) -> io::Result<()> {
    let head = format!("HTTP/1.1 {code} \r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat())
}

/// An HTTP service that records its requests, one to a connection. Shows as its address.
pub struct Service {
    server: Server,
    requests: Arc<Mutex<Vec<Received>>>,
}

impl Service {
    /// `answer` writes the response, with [`respond`] or byte by byte. The request is recorded before it runs.
    pub fn start(answer: impl Fn(&Received, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let record = requests.clone();
        let server = Server::start(move |mut stream| {
            let request = read_request(&mut BufReader::new(&stream))?;
            record.lock().push(request.clone());
            answer(&request, &mut stream)
        });
        Self { server, requests }
    }

    /// Answers 200 with the request's body.
    pub fn echo() -> Self {
        Self::start(|request, stream| respond(stream, 200, &request.body))
    }

    /// Answers 200 with "ran", but only while the mutex is free.
    pub fn gated() -> (Self, Arc<Mutex<()>>) {
        let gate = Arc::new(Mutex::new(()));
        let awaited = gate.clone();
        let service = Self::start(move |_, stream| {
            drop(awaited.lock());
            respond(stream, 200, b"ran")
        });
        (service, gate)
    }

    pub fn requests(&self) -> Vec<Received> {
        self.requests.lock().clone()
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.server.fmt(f)
    }
}

/// The status code and the body. HTTP/1.0, so that the body is never chunked.
pub fn http_get(address: SocketAddr, path: &str) -> io::Result<(u16, String)> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let response = io::read_to_string(stream)?;
    let code = response.split(' ').nth(1).and_then(|code| code.parse().ok());
    let body = response.split_once("\r\n\r\n").map(|(_, body)| body.to_owned());
    code.zip(body).ok_or_else(|| io::Error::other(format!("not an HTTP response: {response:?}")))
}

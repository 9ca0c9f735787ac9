//! Calls on a connection to the operator API.

use std::io::{self, BufReader, Read};

use crate::support::{Received, Wire, read_request};

impl Wire {
    pub fn post(&mut self, route: &str, body: &str) {
        self.send(format!("POST {route} HTTP/1.1\r\nHost: root\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
    }

    /// The status and the body.
    pub fn reply(&mut self) -> (u16, String) {
        // A status line has its code where a request has its URI.
        let Received { uri, body, .. } = read_request(&mut BufReader::new(self)).unwrap();
        (uri.parse().unwrap(), String::from_utf8(body).unwrap())
    }

    pub fn skip(&mut self, bytes: usize) {
        assert_eq!(io::copy(&mut self.take(bytes as u64), &mut io::sink()).unwrap(), bytes as u64);
    }
}

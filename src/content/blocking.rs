//! Content as `Read` and `Write`, for code that runs on a blocking thread.

use std::io::{self, Read, Write};

use futures::TryStreamExt;
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{Content, Writer};
use crate::message::content::ContentRef;

impl Content {
    pub fn blocking_reader(&self, content: ContentRef) -> impl Read + Send + use<> {
        SyncIoBridge::new(StreamReader::new(self.read(content, 0).map_err(io::Error::other)))
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Handle::current().block_on(Writer::write(self, bytes)).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

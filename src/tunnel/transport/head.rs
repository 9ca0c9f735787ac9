//! Reads the head of an HTTP/1 request or response from a peer that is not trusted.

use tokio::io::{AsyncRead, AsyncReadExt};

const MAX_HEAD_BYTES: usize = 16 * 1024;
pub const MAX_HEADERS: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum HeadError {
    #[error("closed the connection")]
    Closed,
    #[error("broke the connection ({0})")]
    Broken(std::io::Error),
    #[error("sent something that is not HTTP")]
    NotHttp,
    #[error("sent over 16 KiB of HTTP headers")]
    TooLong,
}

/// Reads until `parse` finds a whole head and gives its length. Returns what it made, and the bytes after the head.
pub async fn read<T>(
    io: &mut (impl AsyncRead + Unpin),
    parse: impl Fn(&[u8]) -> Result<Option<(T, usize)>, HeadError>,
) -> Result<(T, Vec<u8>), HeadError> {
    let mut bytes = Vec::with_capacity(1024);
    while bytes.len() < MAX_HEAD_BYTES {
        let before = bytes.len();
        let mut limited = (&mut *io).take((MAX_HEAD_BYTES - before) as u64);
        if limited.read_buf(&mut bytes).await.map_err(HeadError::Broken)? == 0 {
            return Err(HeadError::Closed);
        }
        // Parsing only at the start and at the ends of lines keeps a head that comes byte by byte cheap.
        if (before == 0 || bytes[before..].contains(&b'\n'))
            && let Some((head, length)) = parse(&bytes)?
        {
            return Ok((head, bytes.split_off(length)));
        }
    }
    Err(HeadError::TooLong)
}

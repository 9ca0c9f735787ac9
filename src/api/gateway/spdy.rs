//! `exec` and `attach` over SPDY, where client-go takes a broken connection for a command that succeeded.
//!
//! Only whole frames are passed to the client, so that a failure can still be put on the command's error stream, as
//! the kubelet would. Nothing but a frame's length and stream is read.

use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use http::{HeaderMap, header::UPGRADE};
use tokio::io::AsyncWriteExt;

use crate::{
    limits::KIB,
    message::{Code, Reason},
    pipe::{
        Pipe,
        splice::{self, Reader, Writer},
    },
};

const HEAD_BYTES: usize = 8;
/// A container runtime writes frames of 32 KiB.
const MAX_FRAME_BYTES: usize = 256 * KIB;
/// Client-go opens the error stream first.
const ERROR_STREAM: u32 = 1;
const FIN: u32 = 1 << 24;
/// How long a slow client has to take the failure.
const GRACE: Duration = Duration::from_secs(10);

/// Whether these are the headers of a 101 after which a command's end comes as a `Status`.
pub fn is_command(headers: &HeaderMap) -> bool {
    let version = headers.get("x-stream-protocol-version");
    headers.get(UPGRADE).is_some_and(|protocol| protocol == "SPDY/3.1")
        && version.is_some_and(|version| version == "v4.channel.k8s.io" || version == "v5.channel.k8s.io")
}

/// [`splice::splice`], with `word` to put a break into words for the client.
pub async fn splice(
    pipe: &Pipe,
    reader: Reader<'_>,
    writer: Writer<'_>,
    word: &(dyn Fn(Reason) -> String + Sync),
) -> Result<(), Reason> {
    let given_up = async {
        let reason = splice::was_reset(pipe).await;
        tokio::time::sleep(GRACE).await;
        reason
    };
    tokio::select! {
        both = futures::future::try_join(splice::into_pipe(reader, pipe), whole_frames(pipe, writer, word)) => both.map(drop),
        reason = given_up => Err(reason),
    }
}

async fn whole_frames(pipe: &Pipe, writer: Writer<'_>, word: &(dyn Fn(Reason) -> String + Sync)) -> Result<(), Reason> {
    let (mut held, mut has_ended) = (BytesMut::new(), false);
    let reason = loop {
        match pipe.recv().await {
            Ok(Some(chunk)) => held.extend_from_slice(&chunk),
            Ok(None) => return writer.shutdown().await.map_err(splice::broken),
            Err(reason) => break reason,
        }
        let (mut rest, mut is_too_long) = (&held[..], false);
        while let Some(mut head) = rest.get(..HEAD_BYTES) {
            let (stream, length) = (head.get_u32(), head.get_u32() as usize & 0xff_ffff);
            is_too_long = length > MAX_FRAME_BYTES;
            let Some(after) = rest.get(HEAD_BYTES + length..).filter(|_| !is_too_long) else { break };
            has_ended |= stream == ERROR_STREAM;
            rest = after;
        }
        let whole = held.split_to(held.len() - rest.len());
        write(writer, &whole).await?;
        if is_too_long {
            let text = format!("the site sent a SPDY frame of over {} KiB", MAX_FRAME_BYTES / KIB);
            break Reason::new(Code::PROTOCOL, text);
        }
    };
    if !has_ended {
        let status = super::status_object(503, &word(reason.clone())).to_string();
        let mut frame = Vec::new();
        frame.put_u32(ERROR_STREAM);
        frame.put_u32(FIN | status.len() as u32);
        frame.put_slice(status.as_bytes());
        write(writer, &frame).await?;
    }
    Err(reason)
}

async fn write(writer: Writer<'_>, bytes: &[u8]) -> Result<(), Reason> {
    writer.write_all(bytes).await.map_err(splice::broken)?;
    writer.flush().await.map_err(splice::broken)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const OUTPUT: &[u8] = b"\0\0\0\x05\0\0\0\x02hi";
    const PING: &[u8] = b"\x80\x03\0\x06\0\0\0\x04\0\0\0\x01";
    const ENDING: &[u8] = b"\0\0\0\x01\0\0\0\x02{}";

    /// What the client gets when the link is cut after these bytes, which come one at a time.
    fn cut_after(sent: &[u8]) -> Vec<u8> {
        let ((near, far), mut written) = (Pipe::pair(), Vec::new());
        let mut carrying = Box::pin(whole_frames(&near, &mut written, &|reason| reason.to_string()));
        for &byte in sent {
            far.push(vec![byte].into());
            assert!((&mut carrying).now_or_never().is_none());
        }
        far.reset(Reason::new(Code::OFFLINE, "gone"));
        assert!(carrying.now_or_never().unwrap().is_err());
        written
    }

    #[test]
    fn a_cut_anywhere_is_told_between_frames_unless_the_command_had_ended() {
        let failure = cut_after(b"");
        assert_eq!(failure[..HEAD_BYTES], [0, 0, 0, 1, 1, 0, 0, (failure.len() - HEAD_BYTES) as u8]);
        for length in 0..OUTPUT.len() {
            assert_eq!(cut_after(&[PING, OUTPUT, &OUTPUT[..length]].concat()), [PING, OUTPUT, &failure].concat());
        }
        assert_eq!(cut_after(&[OUTPUT, ENDING].concat()), [OUTPUT, ENDING].concat());
    }
}

//! A response's body, read from its pipe. A pipe that breaks makes the connection break, so it never seems complete.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::Frame;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::{message::Reason, pipe::Pipe};

/// Records why the stream broke, and words it for the caller.
type Broke = Box<dyn Fn(Reason) -> String + Send>;

pub struct ResponseBody {
    pipe: Arc<Pipe>,
    /// The request's body may still be on its way, and is of no use once this is dropped.
    _upload: Option<AbortOnDropHandle<()>>,
    broke: Broke,
    is_watch: bool,
    state: State,
}

enum State {
    Open {
        at_line_start: bool,
    },
    /// Hyper discards what it has not yet written when a body fails, so it gets one turn to write first.
    Flushing,
    Broken,
}

impl ResponseBody {
    pub fn new(pipe: Arc<Pipe>, upload: Option<AbortOnDropHandle<()>>, is_watch: bool, broke: Broke) -> Self {
        Self { pipe, _upload: upload, broke, is_watch, state: State::Open { at_line_start: true } }
    }
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let at_line_start = match self.state {
            State::Open { at_line_start } => at_line_start,
            State::Flushing => {
                self.state = State::Broken;
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            State::Broken => return Poll::Ready(Some(Err(io::ErrorKind::ConnectionReset.into()))),
        };
        let reason = match ready!(self.pipe.poll_take(cx, usize::MAX)) {
            Ok(Some(chunk)) => {
                self.state = State::Open { at_line_start: chunk.ends_with(b"\n") };
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
            Ok(None) => return Poll::Ready(None),
            Err(reason) => reason,
        };
        self.state = State::Flushing;
        let text = (self.broke)(reason);
        if !(self.is_watch && at_line_start) {
            return self.poll_frame(cx);
        }
        // Client-go takes a broken connection under a watch for its ordinary end, but it does report this event.
        let event = json!({"type": "ERROR", "object": super::status_object(503, &text)});
        Poll::Ready(Some(Ok(Frame::data(format!("{event}\n").into()))))
    }
}

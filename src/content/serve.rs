//! Answers a fetcher's asks in their order, and fetches what this process lacks in turn.

use std::{pin::pin, sync::Arc};

use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};

use super::{Content, format::PIECE_BYTES, schedule::MAX_OPEN_ASKS, transfer::Transfer};
use crate::{
    admission::Owner,
    message::{Reason, content::Digest},
    pipe::{Pipe, framed, read_exactly},
};

/// Each digest that is asked for, once its piece is in the cache or cannot be had.
fn arrivals(transfer: Transfer, pipe: Arc<Pipe>) -> BoxStream<'static, (Digest, Result<(), Reason>)> {
    let asks = stream::unfold(pipe, |pipe| async {
        Some((Digest(read_exactly(&pipe, size_of::<Digest>()).await.ok()?.try_into().ok()?), pipe))
    });
    let prefetch = move |digest| transfer.clone().prefetch(digest).map(move |arrived| (digest, arrived));
    asks.map(prefetch).buffered(MAX_OPEN_ASKS).boxed()
}

impl Content {
    /// Serves any piece whose digest is asked for, as it is of no use without its key. Ends with the stream.
    pub async fn serve(self, pipe: Pipe, peer: Owner) {
        let (transfer, pipe) = (Transfer::new(&self), Arc::new(pipe));
        let mut arrivals = arrivals(transfer.clone(), pipe.clone());
        let answering = async {
            while let Some((digest, arrived)) = arrivals.next().await
                && std::future::poll_fn(|cx| pipe.poll_room(cx)).await.is_ok()
            {
                let permit = self.unsent.acquire(&peer, PIECE_BYTES).await;
                let answer = match arrived {
                    Ok(()) => transfer.ciphertext(digest).await,
                    Err(reason) => Err(reason),
                };
                pipe.push(permit.attach_to(framed(&answer)));
            }
        };
        futures::future::select(pin!(answering), pin!(pipe.abandoned())).await;
    }
}

//! Streams a JSON array in batches, so that a long list is never in memory whole and never blocks the thread for long.

use std::convert::Infallible;

use axum::{body::Body, response::Response};
use futures::{FutureExt, StreamExt, stream};
use serde::Serialize;

use super::response::{JSON, append_json, typed};

/// `show` is given `per_batch` keys at a time, and leaves out any item that was removed since the keys were listed.
pub fn json_array<K: Send + 'static, T: Serialize>(
    keys: Vec<K>,
    per_batch: usize,
    show: impl Fn(&[K]) -> Vec<T> + Send + 'static,
) -> Response {
    let mut is_first = true;
    let items = stream::iter(keys).chunks(per_batch).map(move |keys| {
        let mut batch = Vec::new();
        for item in show(&keys) {
            batch.extend((!std::mem::take(&mut is_first)).then_some(b','));
            append_json(&item, &mut batch);
        }
        batch
    });
    let items = items.then(|batch| tokio::task::yield_now().map(|()| batch));
    let batches = stream::iter([b"[".to_vec()]).chain(items).chain(stream::iter([b"]\n".to_vec()]));
    typed(JSON, Body::from_stream(batches.map(Ok::<_, Infallible>)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_batches_make_one_array_whichever_items_have_gone_meanwhile() {
        for kept in [0..0, 0..1, 0..1700, 500..1000, 1200..1700] {
            let expected = Vec::from_iter(kept.clone());
            let show = move |keys: &[u32]| Vec::from_iter(keys.iter().copied().filter(|key| kept.contains(key)));
            let body = json_array((0..1700).collect(), 500, show).into_body();
            let text = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            assert_eq!(serde_json::from_slice::<Vec<u32>>(&text).unwrap(), expected);
        }
    }
}

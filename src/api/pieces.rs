//! One JSON array, made as it is read, so that a long list is never held twice and never holds up the root for long.

use std::convert::Infallible;

use axum::{body::Body, response::Response};
use futures::{FutureExt, StreamExt, stream};
use serde::Serialize;

use super::endpoint::{JSON, typed};

/// `show` is given `per_piece` keys at a time, and leaves out whatever has gone meanwhile.
pub fn json_in_pieces<K: Send + 'static, T: Serialize>(
    keys: Vec<K>,
    per_piece: usize,
    show: impl Fn(&[K]) -> Vec<T> + Send + 'static,
) -> Response {
    let mut is_first = true;
    let items = stream::iter(keys).chunks(per_piece).map(move |keys| {
        let mut piece = Vec::new();
        for item in show(&keys) {
            piece.extend((!std::mem::take(&mut is_first)).then_some(b','));
            serde_json::to_writer(&mut piece, &item).expect("the API's types have only text keys");
        }
        piece
    });
    let items = items.then(|piece| tokio::task::yield_now().map(|()| piece));
    let pieces = stream::iter([b"[".to_vec()]).chain(items).chain(stream::iter([b"]\n".to_vec()]));
    typed(JSON, Body::from_stream(pieces.map(Ok::<_, Infallible>)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_pieces_make_one_array_whichever_items_have_gone_meanwhile() {
        for kept in [0..0, 0..1, 0..1700, 500..1000, 1200..1700] {
            let expected = Vec::from_iter(kept.clone());
            let show = move |keys: &[u32]| Vec::from_iter(keys.iter().copied().filter(|key| kept.contains(key)));
            let body = json_in_pieces((0..1700).collect(), 500, show).into_body();
            let text = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            assert_eq!(serde_json::from_slice::<Vec<u32>>(&text).unwrap(), expected);
        }
    }
}

//! Serves a gateway stream with whole requests and answers, which are all that a plain link carries.

use super::{kubectl, translate::unsupported};
use crate::{
    limits::{MAX_REQUEST_BODY_BYTES, MIB},
    message::{
        Code, Reason,
        payload::{Answer, NoAnswer, Request},
        stream::{Http, Open, Opened, Sends},
    },
    pipe,
    pipe::Pipe,
};

pub async fn serve<F: Future<Output = Result<Answer, NoAnswer>>>(open: Open, pipe: Pipe, ask: impl Fn(Request) -> F) {
    let asking = async {
        match open {
            Open::Http(http) if !matches!(http.sends, Sends::Upgrade(_)) => {
                let accept = http.headers.iter().find(|(name, _)| name == "accept").map(|(_, value)| value.clone());
                let request = request(http, &pipe).await?;
                kubectl::call(request, &String::from_utf8_lossy(&accept.unwrap_or_default()), &ask).await
            }
            _ => Err(unsupported("streams, such as exec, attach, cp and forwarded ports").into()),
        }
    };
    let result = tokio::select! {
        result = asking => result,
        _ = pipe.abandoned() => return,
    };
    match result {
        Ok(Answer { code, headers, body }) => {
            let headers = headers.into_iter().map(|(name, value)| (name, value.into())).collect();
            pipe::write_reply(&pipe, &Ok(Opened { code, headers }));
            pipe.push(body);
        }
        Err(declined) => pipe::write_reply(&pipe, &Err(declined)),
    }
    pipe.finish();
}

async fn request(Http { method, uri, headers, user, .. }: Http, pipe: &Pipe) -> Result<Request, NoAnswer> {
    let body = read(pipe, MAX_REQUEST_BODY_BYTES).await.map_err(|reason| NoAnswer { may_have_run: false, reason })?;
    // The rest of a client's headers only say what it would prefer.
    let headers = headers.into_iter().filter(|(name, _)| name == "content-type");
    let headers = headers.map(|(name, value)| (name, String::from_utf8_lossy(&value).into_owned())).collect();
    Ok(Request { destination: "api".into(), method, uri, headers, body: body.into(), user })
}

/// All that is left in a pipe, for a link that takes only whole bodies.
pub async fn read(pipe: &Pipe, limit: usize) -> Result<Vec<u8>, Reason> {
    let mut body = Vec::new();
    while let Some(chunk) = pipe.recv().await? {
        if body.len() + chunk.len() > limit {
            let text = format!("a body on a plain link has at most {} MiB; ask for less, or send less", limit / MIB);
            return Err(Reason::new(Code::TOO_LARGE, text));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

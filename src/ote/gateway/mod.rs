//! Serves a gateway stream with whole requests and answers, which are all that a plain link carries.

pub mod kubectl;
mod openapi;
mod strategic;

use super::{budgets::Account, translate::unsupported};
use crate::{
    admission::Permit,
    limits::{MAX_REQUEST_BODY_BYTES, MIB},
    message::{
        Code, Reason,
        payload::{Answer, NoAnswer, Request},
        stream::{Http, Open, Opened, Sends},
    },
    pipe::{self, Pipe},
};

/// `send` makes one request to the cluster.
pub async fn serve<F>(open: Open, pipe: Pipe, account: &Account, send: impl Fn(Request) -> F)
where
    F: Future<Output = Result<Answer, NoAnswer>>,
{
    let calling = async {
        match open {
            Open::Http(http) if !matches!(http.sends, Sends::Upgrade(_)) => {
                let accept = http.headers.iter().find(|(name, _)| name == "accept").map(|(_, value)| value.clone());
                let mut memory = account.budgets.bodies.empty_permit(&account.owner);
                let request = request(http, &pipe, &mut memory).await?;
                kubectl::call(request, &String::from_utf8_lossy(&accept.unwrap_or_default()), &mut memory, &send).await
            }
            _ => Err(unsupported("streams, such as exec, attach, cp and forwarded ports").into()),
        }
    };
    let result = tokio::select! {
        result = calling => result,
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

async fn request(http: Http, pipe: &Pipe, memory: &mut Permit) -> Result<Request, NoAnswer> {
    let (Http { method, uri, headers, user, .. }, body) = (http, read_body(pipe, MAX_REQUEST_BODY_BYTES, memory).await);
    let body = body.map_err(NoAnswer::not_run)?;
    // A plain link carries no headers. The others only state preferences, so they can be dropped.
    let headers = headers.into_iter().filter(|(name, _)| name == "content-type");
    let headers = headers.map(|(name, value)| (name, String::from_utf8_lossy(&value).into_owned())).collect();
    Ok(Request { destination: "api".into(), method, uri, headers, body: body.into(), user })
}

/// Reads a pipe to its end, and grows `memory` to cover the bytes.
pub async fn read_body(pipe: &Pipe, limit: usize, memory: &mut Permit) -> Result<Vec<u8>, Reason> {
    let mut body = Vec::new();
    while let Some(chunk) = pipe.recv().await? {
        if body.len() + chunk.len() > limit {
            let text = format!("a body on a plain link has at most {} MiB; ask for less, or send less", limit / MIB);
            return Err(Reason::new(Code::TOO_LARGE, text));
        }
        memory.try_grow((body.len() + chunk.len()).saturating_sub(memory.amount()))?;
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

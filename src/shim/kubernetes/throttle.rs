//! Obeys `Retry-After` in the controller's own calls to the API server. An operator's calls pass it on to their client.
//!
//! As in client-go, a call that gets 429 waits and is sent again. The wait is also remembered, because a caller whose
//! deadline ends first would otherwise come back too early with its next call.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use http::{Request, Response, StatusCode, header::RETRY_AFTER};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::message::{Code, Reason};

/// How long one call waits in all. Most callers have a longer deadline, so their error names the true cause.
const MAX_WAIT: Duration = Duration::from_secs(10);
const MAX_ATTEMPTS: usize = 10;
/// So that one absurd header from a proxy cannot stop the store for days.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

/// When each resource may be called again, and how long the server asked to wait.
///
/// The API server throttles by resource too, and a refused list of pods must not hold up the leader's lock.
#[derive(Default)]
pub struct Throttle(Mutex<HashMap<String, (Instant, Duration)>>);

impl Throttle {
    pub async fn send<B, F: Future<Output = Result<Response<B>, Reason>>>(
        &self,
        request: Request<Bytes>,
        send: impl Fn(Request<Bytes>) -> F,
    ) -> Result<Response<B>, Reason> {
        let (resource, deadline) = (resource_of(request.uri().path()), Instant::now() + MAX_WAIT);
        let mut attempts = 0;
        loop {
            while let Some((until, asked)) = self.pause_of(resource) {
                if until > deadline {
                    let text = format!("the Kubernetes API is busy, and asks for a pause of {} s", asked.as_secs());
                    return Err(Reason::new(Code::DESTINATION, text));
                }
                sleep_until(until).await;
            }
            let response = send(request.clone()).await?;
            attempts += 1;
            let Some(asked) = retry_after(&response) else { return Ok(response) };
            let pause = (Instant::now() + asked, asked);
            self.0.lock().entry(resource.to_owned()).and_modify(|held| *held = pause.max(*held)).or_insert(pause);
            // After a 5xx a write may have been applied, so only its caller can tell whether to repeat it.
            if response.status() != StatusCode::TOO_MANY_REQUESTS || attempts == MAX_ATTEMPTS {
                return Ok(response);
            }
        }
    }

    fn pause_of(&self, resource: &str) -> Option<(Instant, Duration)> {
        self.0.lock().get(resource).copied().filter(|(until, _)| *until > Instant::now())
    }
}

/// Like client-go, it reads only whole seconds, and only beside 429 or 5xx.
fn retry_after<B>(response: &Response<B>) -> Option<Duration> {
    let is_busy = response.status() == StatusCode::TOO_MANY_REQUESTS || response.status().is_server_error();
    let seconds = response.headers().get(RETRY_AFTER).filter(|_| is_busy)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}

/// Such as `secrets`, in any namespace and of any name. A path that names no resource stands for itself.
fn resource_of(path: &str) -> &str {
    match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        ["api", _, "namespaces", _, resource, ..]
        | ["apis", _, _, "namespaces", _, resource, ..]
        | ["api", _, resource, ..]
        | ["apis", _, _, resource, ..] => resource,
        _ => path,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "/api/v1/namespaces/kube-system/secrets/a";

    /// Calls a server that gives these answers and then 200. Returns the outcome, and the second of each attempt.
    async fn call(throttle: &Throttle, path: &str, answers: &[(u16, &str)]) -> (Result<u16, String>, Vec<u64>) {
        let (start, attempts) = (Instant::now(), Mutex::new(Vec::new()));
        let send = |request: Request<Bytes>| {
            assert_eq!(request.body(), "body");
            let mut attempts = attempts.lock();
            let (code, after) = answers.get(attempts.len()).copied().unwrap_or((200, ""));
            attempts.push(start.elapsed().as_secs());
            std::future::ready(Ok(Response::builder().status(code).header(RETRY_AFTER, after).body(()).unwrap()))
        };
        let outcome = throttle.send(Request::put(path).body("body".into()).unwrap(), send).await;
        (outcome.map(|it| it.status().as_u16()).map_err(|reason| reason.to_string()), attempts.into_inner())
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_429_with_whole_seconds_is_sent_again_and_not_for_ever() {
        for (answers, code, attempts) in [
            (&[(429, "2"), (429, "3")][..], 200, &[0, 2, 5][..]),
            (&[(429, "0"); 99], 429, &[0; MAX_ATTEMPTS]),
            (&[(429, "")], 429, &[0]),
            (&[(429, "-1")], 429, &[0]),
            (&[(503, "1")], 503, &[0]),
        ] {
            assert_eq!(call(&Throttle::default(), SECRET, answers).await, (Ok(code), attempts.to_vec()), "{answers:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_outlasts_its_call_and_holds_only_its_resource() {
        let throttle = &Throttle::default();
        let busy = || Err("the Kubernetes API is busy, and asks for a pause of 30 s".to_owned());
        assert_eq!(call(throttle, SECRET, &[(429, "30")]).await, (busy(), vec![0]));
        assert_eq!(call(throttle, "/api/v1/secrets", &[]).await, (busy(), vec![]));
        let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/a";
        assert_eq!(call(throttle, lease, &[(503, "4")]).await, (Ok(503), vec![0]));
        assert_eq!(call(throttle, lease, &[(404, "9")]).await, (Ok(404), vec![4]));
        assert_eq!(call(throttle, lease, &[]).await, (Ok(200), vec![0]));
        tokio::time::sleep(Duration::from_secs(20)).await;
        assert_eq!(call(throttle, SECRET, &[]).await, (Ok(200), vec![6]));

        assert!(call(throttle, SECRET, &[(429, &u64::MAX.to_string())]).await.0.is_err());
        tokio::time::sleep(MAX_RETRY_AFTER).await;
        assert_eq!(call(throttle, SECRET, &[]).await, (Ok(200), vec![0]));
    }
}

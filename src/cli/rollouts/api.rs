//! The calls to the root below one route, such as that of an app.

use std::io::{IsTerminal, stderr, stdin};

use http::{Method, Response, StatusCode};
use hyper::body::Incoming;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    api::types::{AppQuery, ClusterState},
    cli::{
        client::{self, Client, Refused},
        output,
    },
};

pub struct Api {
    pub client: Client,
    route: String,
}

impl Api {
    pub fn new(client: Client, route: String) -> Self {
        Self { client, route }
    }

    pub async fn fetch(
        &self,
        method: Method,
        below: &str,
        json: Option<Vec<u8>>,
    ) -> anyhow::Result<Response<Incoming>> {
        self.client.fetch(method, &format!("{}{below}", self.route), json).await
    }

    pub async fn get<T: DeserializeOwned>(&self, below: &str) -> anyhow::Result<T> {
        client::json(self.fetch(Method::GET, below, None).await?).await
    }

    pub async fn post<T: DeserializeOwned>(&self, below: &str, body: &impl Serialize) -> anyhow::Result<T> {
        client::json(self.fetch(Method::POST, below, Some(serde_json::to_vec(body)?)).await?).await
    }

    /// A POST with no body.
    pub async fn order<T: DeserializeOwned>(&self, below: &str) -> anyhow::Result<T> {
        client::json(self.fetch(Method::POST, below, None).await?).await
    }

    pub async fn status<T: DeserializeOwned>(&self, query: &AppQuery) -> anyhow::Result<T> {
        let (limit, state) = (query.limit.map(|limit| limit.to_string()), query.state.map(ClusterState::label));
        self.get(&client::with_query("", &[("limit", limit.as_deref()), ("state", state)])).await
    }

    /// `None` if there is no such rollout.
    pub async fn find<T: DeserializeOwned>(&self, query: &AppQuery) -> anyhow::Result<Option<T>> {
        match self.status(query).await {
            Err(error) if is_not_found(&error) => Ok(None),
            found => found.map(Some),
        }
    }
}

fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refused>().is_some_and(|refused| refused.status == StatusCode::NOT_FOUND)
}

/// Makes a call that the root may want confirmed. On a terminal it then asks, and calls again.
pub async fn confirmed<T>(yes: bool, call: impl AsyncFn(bool) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let refusal = match call(yes).await {
        Err(error) if error.downcast_ref::<Refused>().is_some_and(|refused| refused.code == "unconfirmed") => error,
        reply => return reply,
    };
    if !stdin().is_terminal() || !stderr().is_terminal() {
        return Err(refusal);
    }
    output::note(format_args!("{refusal}\nGo on? [y/N]"));
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    anyhow::ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was changed");
    call(true).await
}

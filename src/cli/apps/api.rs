//! The calls to the root about one app.

use std::io::{IsTerminal, stderr, stdin};

use http::{Method, StatusCode};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    api::types::{APPS, AppName, AppQuery, AppStatus, Applied, ClusterState},
    cli::{
        client::{self, Client, Refused},
        output,
    },
};

pub struct App {
    pub name: AppName,
    pub client: Client,
}

impl App {
    pub fn route(&self) -> String {
        client::below(APPS, self.name.as_str())
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
        json: Option<Vec<u8>>,
    ) -> anyhow::Result<T> {
        client::json(explained(&self.client, self.client.fetch(method, route, json).await).await?).await
    }

    pub async fn get<T: DeserializeOwned>(&self, below: &str) -> anyhow::Result<T> {
        self.call(Method::GET, &(self.route() + below), None).await
    }

    pub async fn post(&self, below: &str, body: &impl Serialize) -> anyhow::Result<Applied> {
        self.call(Method::POST, &(self.route() + below), Some(serde_json::to_vec(body)?)).await
    }

    /// A POST with no body.
    pub async fn order(&self, below: &str) -> anyhow::Result<Applied> {
        self.call(Method::POST, &(self.route() + below), None).await
    }

    pub async fn status(&self, query: &AppQuery) -> anyhow::Result<AppStatus> {
        let limit = query.limit.map(|limit| limit.to_string());
        self.get(&client::with_query(
            "",
            &[("limit", limit.as_deref()), ("state", query.state.map(ClusterState::label))],
        ))
        .await
    }

    /// `None` if there is no such app.
    pub async fn find(&self, query: &AppQuery) -> anyhow::Result<Option<AppStatus>> {
        match self.status(query).await {
            Err(error) if is_not_found(&error) => Ok(None),
            found => found.map(Some),
        }
    }
}

fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refused>().is_some_and(|refused| refused.status == StatusCode::NOT_FOUND)
}

/// A root that has no apps at all gives the same status as for one that is missing.
pub async fn explained<T>(client: &Client, reply: anyhow::Result<T>) -> anyhow::Result<T> {
    if reply.as_ref().is_err_and(is_not_found) {
        client.refuse_first_release("has no apps; upgrade every root").await?;
    }
    reply
}

/// Makes a call that the root may want confirmed. On a terminal it then asks, and calls again.
pub async fn confirmed(yes: bool, call: impl AsyncFn(bool) -> anyhow::Result<Applied>) -> anyhow::Result<Applied> {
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

//! A backup of the running root's store, for an admin who is not on its machine.

use axum::{body::Body, response::Response};
use http::Method;

use super::{
    endpoint::{Call, Endpoint, typed},
    types::BACKUP,
};
use crate::{
    fleet::{Refusal, types::Role},
    store::backup,
};

const BINARY: &str = "application/octet-stream";

pub fn endpoints() -> Vec<Endpoint> {
    let summary = "The fleet's whole state, with its CA's key, as the binary file that `restore` takes";
    vec![
        Endpoint::new(Method::GET, BACKUP, Role::Admin, "backup", summary, |call| Box::pin(get(call)))
            .gives_as(BINARY, None),
    ]
}

async fn get(call: Call) -> Result<Response, Refusal> {
    // A root whose disk is full is the one that most needs a backup, so what is stored must do if this fails.
    let _ = call.fleet.commit().await;
    call.fleet.leads()?;
    let bytes = backup::encode(&**call.fleet.store()).await?;
    Ok(typed(BINARY, Body::from(bytes)))
}

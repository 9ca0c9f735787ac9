//! A backup of the running root's store, for an admin who is not on its machine.

use axum::{body::Body, response::Response};

use super::{
    extract::ApiCall,
    response::{BINARY, typed},
};
use crate::{fleet::Refusal, store::backup};

pub async fn get(call: ApiCall) -> Result<Response, Refusal> {
    // A root whose disk is full is the one that most needs a backup, so if the commit fails, back up what is stored.
    let _ = call.fleet.writer.commit().await;
    call.fleet.term.leads()?;
    let bytes = backup::encode(&**call.fleet.writer.store()).await?;
    Ok(typed(BINARY, Body::from(bytes)))
}

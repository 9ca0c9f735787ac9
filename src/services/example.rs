//! The service that `docs/development.md` shows. It exists only in tests.

use super::definition::{Handler, Outcome, Service};
use crate::message::{ClusterName, Kind};

pub struct Greet;

impl Service for Greet {
    const KIND: Kind = Kind(300);
    type Request = String;
    type Response = String;
}

#[derive(Clone)]
pub struct Greeter {
    pub cluster: ClusterName,
}

impl Handler<Greet> for Greeter {
    async fn handle(self, name: String) -> Outcome<Greet> {
        Ok(format!("{} greets {name}", self.cluster).into())
    }
}

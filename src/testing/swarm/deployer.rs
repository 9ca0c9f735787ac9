//! Stands for the Kubernetes of a simulated site.

use futures::future::{BoxFuture, FutureExt, ready};

use crate::{
    message::app::DriftMode,
    reconciler::{Deployer, Fault, Inspection, Journal, Occasion, Rendered},
};

/// Takes everything at once, and is always healthy.
pub struct Compliant;

impl Deployer for Compliant {
    fn probe(&self) -> BoxFuture<'_, Result<(), Fault>> {
        ready(Ok(())).boxed()
    }

    fn dry_run<'a>(&'a self, _: &'a Rendered, _: &'a dyn Journal) -> BoxFuture<'a, Result<(), Fault>> {
        self.probe()
    }

    fn apply<'a>(&'a self, _: &'a Rendered, _: Occasion, _: &'a dyn Journal) -> BoxFuture<'a, Result<(), Fault>> {
        self.probe()
    }

    fn prune<'a>(&'a self, _: &'a Rendered, _: bool, _: &'a dyn Journal) -> BoxFuture<'a, Result<(), Fault>> {
        self.probe()
    }

    fn inspect<'a>(
        &'a self,
        _: &'a Rendered,
        _: DriftMode,
        _: &'a dyn Journal,
    ) -> BoxFuture<'a, Result<Inspection, Fault>> {
        ready(Ok(Inspection::default())).boxed()
    }

    /// Each inspection renders the app, which is more than one thread can do for thousands of sites.
    fn needs_watching(&self) -> bool {
        false
    }
}

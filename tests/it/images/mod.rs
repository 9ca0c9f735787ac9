//! The image mirror, with a real registry, real containerd and skopeo.

mod bad_input;
mod containerd;
mod pulls;
mod token_service;

use serde_json::Value;

use crate::support::*;

const MIB: usize = 1 << 20;

/// A root that has added a registry, a relay, and a site with a mirror, with a tap on each link.
struct Scene {
    registry: Registry,
    root: Controller,
    upper: Tap,
    relay: Controller,
    lower: Tap,
    shop: MirrorSite,
}

impl Scene {
    /// Sites may pull what is below `team`.
    fn start() -> Self {
        let (registry, root) = (Registry::start(), Controller::root(&[]));
        registry.add_to(&root, "/team", &[]);
        let upper = Tap::start(&root.tunnel);
        let relay = root.admit(Controller::site("relay", &upper, &root.token(&["--relay"])));
        let lower = Tap::start(&relay.tunnel);
        Self { shop: MirrorSite::join(&root, "shop", &lower, &[]), registry, root, upper, relay, lower }
    }

    fn get(&self, path: &str) -> Pulled {
        self.shop.get(&self.registry, path, &[])
    }

    fn cut_off(&self) {
        self.lower.refuse();
        eventually("the site to be cut off", || self.shop.site.readiness().is_err());
    }

    /// `image pull --wait` for an image of the registry.
    fn pull(&self, image: &str, targets: &str) -> Run {
        self.root.cli(&["image", "pull", &format!("{}/{image}", self.registry), "-c", targets, "--wait", "-o", "json"])
    }
}

/// The cluster and the state of each row of `image list` or `image pull`.
fn states(rows: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    rows.as_array().unwrap().iter().map(|row| text(&row["cluster"]) + " " + &text(&row["state"])).collect()
}

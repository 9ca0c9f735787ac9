//! The start and the end of a session, when calls fail.

use super::scene::Scene;
use crate::support::eventually;

fn link(scene: &Scene) -> String {
    scene.root.cli(&["ui"]).ok()
}

#[track_caller]
fn outlasts(scene: &Scene, path: &str, url: &str) {
    scene.block(&[path]);
    scene.load(url);
    scene.sees("#outage", "The root does not answer. The page keeps trying");
    scene.review("connecting");
    scene.block(&[]);
    scene.sees("#account", "Live admin");
    scene.lacks("#outage, .gate");
}

pub fn a_reload_outlasts_a_failed_call(scene: &Scene) {
    scene.sign_in(&link(scene));
    outlasts(scene, "/v1/fleet", &format!("https://{}/#/clusters/depot", scene.root.api));
    scene.sees(".title", "depot Healthy");
}

pub fn a_link_outlasts_a_failed_call(scene: &Scene) {
    scene.eval("localStorage.clear()");
    outlasts(scene, "/ui/session", &link(scene));
}

pub fn a_link_outlasts_a_script_that_does_not_arrive(scene: &Scene) {
    scene.block(&["/ui/tree.js"]);
    scene.load(&link(scene));
    let failed = "performance.getEntriesByType('resource').some(it => it.name.endsWith('/tree.js'))";
    eventually("the script to fail", || scene.eval(failed) == true);
    scene.block(&[]);
    scene.sees("#account", "Live admin");
}

pub fn a_used_link_says_so_beside_a_session(scene: &Scene) {
    let link = link(scene);
    scene.sign_in(&link);
    scene.sign_in(&link);
    scene.sees(".notice", "This link has been used, or has run out. You are still signed in as admin");
    scene.review("used-link");
    scene.eval("localStorage.setItem(localStorage.key(0), 'of a session that has ended')");
    scene.load(&link);
    scene.sees(".gate", "Cannot sign in This link has been used");
}

pub fn signing_out_needs_no_root(scene: &Scene) {
    scene.sign_in(&link(scene));
    scene.root.pause();
    scene.click("[data-key=sign-out]");
    scene.sees(".gate", "You have signed out");
    assert_eq!(scene.eval("localStorage.length"), 0);
    scene.root.resume();
    eventually("the root to hear of it", || scene.root.cli(&["audit"]).ok().contains("dashboard.sign_out"));
}

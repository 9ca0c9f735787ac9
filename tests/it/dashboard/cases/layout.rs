//! What matters can be read on a phone, a tablet and half a screen.

use serde_json::json;

use super::scene::{LONG_NAME, Scene};
use crate::{dashboard::views::WIDTHS, support::eventually};

/// Whether each character of `text` is drawn inside every box that could clip it.
const IS_READABLE: &str = "((selector, text) => {
    const walker = document.createTreeWalker(document.querySelector(selector) ?? new Text(), NodeFilter.SHOW_TEXT);
    const places = [];
    while (walker.nextNode()) places.push(...walker.currentNode.data.split('').map((_, at) => [walker.currentNode, at]));
    const start = places.map(([node, at]) => node.data[at]).join('').indexOf(text);
    return start >= 0 && places.slice(start, start + text.length).every(([node, at]) => {
        const range = new Range();
        range.setStart(node, at);
        range.setEnd(node, at + 1);
        const { left, right, top, height } = range.getBoundingClientRect();
        for (let box = node.parentElement; box; box = box.parentElement) {
            const edge = box.getBoundingClientRect();
            const inside = left >= edge.left - 1 && right <= edge.right + 1 && top + height / 2 <= edge.bottom;
            if (getComputedStyle(box).overflowX !== 'visible' && !inside) return false;
        }
        return height > 0;
    });
})";

#[track_caller]
fn reads(scene: &Scene, selector: &str, text: &str) {
    let what = format!("{text:?} to be readable in {selector} at {} px", scene.eval("innerWidth"));
    eventually(&what, || scene.eval(&format!("{IS_READABLE}({}, {})", json!(selector), json!(text))) == true);
}

pub fn the_tree_keeps_names_and_causes_at_any_width(scene: &Scene) {
    let reason = scene.root.wait_offline("relay-east")["reason"].as_str().unwrap()[1..30].to_owned();
    scene.go("");
    for width in WIDTHS {
        scene.resize(width);
        scene.sees("#row-relay-east", "Offline");
        scene.review(&format!("tree-{width}"));
        for text in ["relay-east", "Offline", &reason] {
            reads(scene, "#row-relay-east", text);
        }
        reads(scene, &format!("#row-{LONG_NAME}"), "super");
        reads(scene, &format!("#row-{LONG_NAME}"), "store-0042");
    }
}

pub fn no_page_has_anything_beyond_its_edge(scene: &Scene) {
    let uri = "/api/v1/namespaces/checkout/pods?labelSelector=app%3Dtill,release%3Dcanary&gracePeriodSeconds=30";
    let targets = format!("shop-1,{LONG_NAME}");
    let id = scene.root.cli(&["request", "--queue", "-c", &targets, "-d", "till", uri]).ok();
    for (name, view, tab, text) in [
        ("tasks", "tasks".to_owned(), None, "1 pending"),
        ("task", format!("tasks/{id}"), None, "Show answer"),
        ("offline", format!("clusters/{LONG_NAME}"), None, "Attached below"),
        ("deployments", "clusters/depot".to_owned(), Some("[data-key=deployments]"), "sha256"),
        ("join", "join".to_owned(), None, "Make the line"),
    ] {
        scene.go(&view);
        tab.into_iter().for_each(|tab| scene.click(tab));
        scene.sees("main", text);
        scene.review_widths(name);
    }
    scene.root.cli(&["task", "cancel", &id]).ok();
}

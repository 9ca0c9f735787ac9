//! What the process tests do with a page, beyond what the library's test of a large fleet needs.

use serde_json::json;

use super::{browser::Browser, eventually};

pub const WIDTHS: [u32; 4] = [390, 600, 900, 1280];

impl Browser {
    /// Shows a view afresh, even if it is the current one.
    pub fn go(&self, view: &str) {
        self.eval(&format!("history.replaceState(null, '', '#/{view}'), dispatchEvent(new Event('hashchange'))"));
    }

    pub fn resize(&self, width: u32) {
        let metrics = json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", metrics);
        eventually("the new width", || self.eval("innerWidth") == width);
    }

    #[track_caller]
    pub fn lacks(&self, selector: &str) {
        eventually(&format!("{selector} to be gone"), || {
            let all = format!("[...document.querySelectorAll({})]", json!(selector));
            let shown = self.eval(&format!("{all}.filter(it => it.checkVisibility()).map(it => it.innerText)"));
            if shown == json!([]) { Ok(()) } else { Err(shown) }
        });
    }

    /// Presses a button, finds `text` in its dialog, and agrees.
    #[track_caller]
    pub fn confirm(&self, button: &str, text: &str) {
        self.eval(&format!("document.querySelector({})?.scrollIntoView({{ block: 'center' }})", json!(button)));
        self.click(button);
        self.sees("dialog[open]", text);
        self.click("[data-key=confirm]");
    }

    #[track_caller]
    pub fn lists(&self, selector: &str, texts: &[&str]) {
        eventually(&format!("{selector} to be {texts:?}"), || {
            let shown = self.texts(selector);
            if shown == texts { Ok(()) } else { Err((shown, self.texts("main"))) }
        });
    }

    /// Reviews the page at each width, ending with the widest, and checks that nothing lies beyond its edge.
    #[track_caller]
    pub fn review_widths(&self, name: &str) {
        let scrolled = "[...document.querySelectorAll('html, main, .scrolls')]
            .filter(it => it.scrollWidth > it.clientWidth).map(it => it.innerText)";
        for width in WIDTHS {
            self.resize(width);
            self.review(&format!("{name}-{width}"));
            assert_eq!(self.eval(scrolled), json!([]), "{name} at {width} px");
        }
    }
}

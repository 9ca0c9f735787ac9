//! kill -9 at each step of an upgrade.

use super::*;

/// Kills a controller and its supervisor at the step that the file `KILL_AT` names: at the start of a process whose
/// handover holds that text, or before a rename to a path that holds it. With a `+` first, it kills after the rename.
const KILLER: &str = r#"#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static void step(const char *what, int is_after) {
    char wanted[200] = "";
    FILE *file = fopen(getenv("KILL_AT"), "re");
    if (!file) return;
    fgets(wanted, sizeof wanted, file);
    fclose(file);
    if (!what || !*wanted || (*wanted == '+') != is_after || !strstr(what, wanted + is_after)) return;
    unlink(getenv("KILL_AT"));
    kill(atoi(getenv("KILL_PID")), SIGKILL);
    /* A child is left to find out that its parent has died. */
    for (;;) pause();
}
__attribute__((constructor)) static void started(void) {
    char pid[20];
    sprintf(pid, "%d", getpid());
    setenv("KILL_PID", pid, 0);
    step(getenv("CLUSTERCONTROLLER_HANDOVER"), 0);
}
int rename(const char *from, const char *to) {
    step(to, 0);
    int result = ((int (*)(const char *, const char *))dlsym(RTLD_NEXT, "rename"))(from, to);
    step(to, 1);
    return result;
}"#;

#[test]
fn a_site_that_is_killed_at_any_step_comes_back_on_one_of_the_two_and_leaves_no_orphan() {
    let root = Controller::root(&[]);
    let (killer, step_file) = (root.scratch().join("killer.so"), root.scratch().join("kill-at"));
    compile(&killer, KILLER, &["-shared", "-fPIC"]);
    let site = Controller::site("shop", &root.tunnel, &root.token(&[])).with(&[ACCEPT]);
    let mut site = root.admit(site.env("LD_PRELOAD", &killer).env("KILL_AT", &step_file));
    let (file, old) = (good_release(root.scratch(), "good"), sha256(BINARY));
    let (release, new) = (add(&root, &file), sha256(&file));

    site.kill();
    // After each kill the root goes on by itself. To reach the next step, the site must have come back and be online.
    start(&root, &release, "--all").ok();
    let stored = format!("/upgrade/{new}");
    for step in [
        "+/cache/",
        &stored,
        r#""role":"Check""#,
        "/upgrade/state.json",
        "Supervise",
        r#""role":"OnTrial""#,
        "kept.json",
        "+kept.json",
    ] {
        fs::write(&step_file, step).unwrap();
        site.spawn();
        if step == "+kept.json" {
            let error = at(&wait_state(&root, "rolled-back"), "shop")["error"].to_string();
            assert!(error.contains("3 times the trial was cut short"), "{error}");
            wait_runs(&root, "shop", &old);
            root.cli(&["upgrade", "resume"]).ok();
        }
        eventually(&format!("a kill at {step}"), || !site.is_running());
        eventually("its children to end", || processes_of(&site).is_empty());
    }
    site.start();
    assert_eq!(at(&wait_state(&root, "complete"), "shop")["revision"], release);
    wait_runs(&root, "shop", &new);
    assert_eq!(processes_of(&site), [site.pid()]);

    // Nor is a site lost to a kept release that no longer starts.
    site.kill();
    for _ in 0..3 {
        fs::write(&step_file, r#""role":{"Run""#).unwrap();
        site.spawn().finish();
    }
    site.start();
    site.wait_for_log("has ended at its start 3 times in a row");
    site.wait_for_log("has passed its trial");

    // A kept release that is damaged is not run, and the root sends it again.
    site.terminate().ok();
    fs::write(site.data_dir().join("upgrade").join(&new), "damaged").unwrap();
    site.start();
    site.wait_for_log("its file is missing or damaged");
    site.wait_for_log("has passed its trial");
    assert_eq!(site.terminate().code, 0);
    assert!(processes_of(&site).is_empty());
}

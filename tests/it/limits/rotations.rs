//! How many rotations of the CA users, sites and tokens follow.

use super::tools::*;
use crate::{faults::machine::set_clock, fleet::curl::Credentials, support::*};

#[test]
fn a_user_follows_6_rotations_and_a_site_or_a_token_30() {
    let (lab, mut root) = (Lab::shared(0), Controller::new("root"));
    set_clock(&mut root, 0);
    root.start();
    root.wait_ready();
    root.cli(&["cluster", "import", "cloud", "-k", lab.kubeconfig()]).ok();
    let [mut returning, mut too_late] = ["returning", "too-late"].map(|name| root.join(name, &root, &[]));
    for site in [&returning, &too_late] {
        site.kill();
        root.wait_offline(&site.name);
    }
    let (token, user) = (root.token(&[]), Credentials::user(&root, &["ann", "--role", "admin"]));
    let config = write(&root, "ann.kubeconfig", user.cli(&["kubeconfig", "-c", "cloud"]).ok());
    let mut done = 0;
    let mut rotate_to = |root: &mut Controller, count: i64| {
        while done < count {
            root.cli(&["ca", "rotate"]).ok();
            done += 1;
            // The old CA retires a few seconds after a rotation.
            set_clock(root, 4 * done);
            root.wait_for_log(&format!("generation={} retired={done}", done + 1));
        }
    };
    let all_work = |user: &Credentials, config: &str| {
        user.cli(&["tree"]).ok();
        assert_eq!(user.call("GET", "/v1/fleet", "").code, 200);
        run(lab.program("kubectl").args(["--kubeconfig", config, "get", "namespaces"])).ok();
    };

    rotate_to(&mut root, 6);
    all_work(&user, &config);
    rotate_to(&mut root, 7);
    user.cli(&["tree"]).fails(1, "6 rotations");

    rotate_to(&mut root, 30);
    returning.start();
    root.wait_answers("returning");
    let enrolled = root.admit(Controller::site("enrolled", &returning.tunnel, &token));
    let user = Credentials::user(&root, &["ann", "--role", "admin", "--replace"]);
    all_work(&user, &write(&root, "ann.kubeconfig", user.cli(&["kubeconfig", "-c", "cloud"]).ok()));

    drop((enrolled, returning));
    rotate_to(&mut root, 32);
    too_late.start();
    too_late.wait_unready("30 rotations");
    Controller::site("refused", &root.tunnel, &token).started().wait_unready("30 rotations");
}

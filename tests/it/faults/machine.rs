//! Gives a controller a machine of its own: its own names, and its own clock.

use std::{
    path::PathBuf,
    time::{Duration, SystemTime},
};

use crate::support::Controller;

/// The only names that the controller can resolve, so that no test asks a real name server. May be called again while
/// it runs. Needs root.
pub fn set_hosts(controller: &mut Controller, hosts: &str) {
    let dir = controller.scratch().to_str().unwrap().to_owned();
    std::fs::write(format!("{dir}/hosts"), format!("{hosts}\n")).unwrap();
    std::fs::write(format!("{dir}/nsswitch.conf"), "hosts: files\n").unwrap();
    let mount = r#"for file in hosts nsswitch.conf; do mount -n --bind "$0/$file" "/etc/$file"; done; exec "$@""#;
    controller.wrapper = ["unshare", "--mount", "sh", "-euc", mount, &dir].map(str::to_owned).into();
}

/// Seconds from now back to the first days of 1970.
pub fn back_to_1970() -> i64 {
    -((SystemTime::UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(86_400)).as_secs() as i64)
}

/// Sets the controller's date this many seconds ahead of the true one. May be called again while it runs. As on a real
/// machine, the monotonic clock does not move.
pub fn set_clock(controller: &mut Controller, ahead: i64) {
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(PathBuf::from(&library).exists(), "{library} is missing; tests/run installs it");
    let (file, next) = (controller.scratch().join("clock"), controller.scratch().join("clock.new"));
    std::fs::write(&next, format!("{ahead:+}\n")).and_then(|()| std::fs::rename(&next, &file)).unwrap();
    for (name, value) in [
        ("LD_PRELOAD", library.as_str()),
        ("FAKETIME_TIMESTAMP_FILE", file.to_str().unwrap()),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ] {
        controller.variables.insert(name.into(), value.into());
    }
}

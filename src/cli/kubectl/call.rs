//! What kubectl's arguments mean for running it on many clusters.

use std::ffi::OsString;

use crate::daemon::Usage;

/// With one of these every run would go to the same place, or with other credentials.
const OWN_FLAGS: [&str; 5] = ["--kubeconfig", "--context", "--cluster", "--server", "-s"];
const VERBS_WITH_TABLES: [&str; 4] = ["get", "top", "events", "api-resources"];

pub struct Call {
    pub reads_input: bool,
    /// It goes on until it is interrupted.
    pub is_endless: bool,
    pub prints_tables: bool,
}

impl Call {
    pub fn of(args: &[OsString]) -> Result<Self, Usage> {
        // What follows `--` is a command for a container.
        let args = Vec::from_iter(args.iter().map(|arg| arg.to_string_lossy()).take_while(|arg| arg != "--"));
        let has = |names: &[&str]| args.iter().any(|arg| names.contains(&arg.strip_suffix("=true").unwrap_or(arg)));
        let value = |names: [&str; 2]| {
            let after = args.windows(2).find(|pair| names.contains(&&*pair[0])).map(|pair| &*pair[1]);
            after
                .or_else(|| args.iter().find_map(|arg| arg.strip_prefix(names[0]).or(arg.strip_prefix(names[1]))))
                .map(|value| value.trim_start_matches('='))
        };
        if let Some(flag) = args.iter().filter_map(|arg| arg.split('=').next()).find(|flag| OWN_FLAGS.contains(flag)) {
            return Err(Usage(format!("the targets choose the clusters; leave out kubectl's {flag}")));
        }
        if has(&["-it", "-ti", "--tty"])
            || (has(&["-t"]) && has(&["exec", "attach", "run", "debug"]))
            || args.first().is_some_and(|verb| verb == "edit")
        {
            return Err(Usage("that needs a terminal of its own; run kubectl itself, with the file from `clustercontroller kubeconfig`".into()));
        }
        let is_endless = has(&["-w", "--watch", "--watch-only", "--follow"]) || (has(&["logs"]) && has(&["-f"]));
        let is_table =
            value(["-o", "--output"]).is_none_or(|format| format == "wide" || format.starts_with("custom-columns"));
        Ok(Self {
            reads_input: has(&["-", "-f-", "-f=-", "--filename=-", "/dev/stdin", "-i", "--stdin"]),
            prints_tables: has(&VERBS_WITH_TABLES) && is_table && !is_endless && !has(&["--no-headers", "--raw"]),
            is_endless,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listing_that_ends_is_a_table() {
        let call = |line: &str| {
            let call = Call::of(&Vec::from_iter(line.split(' ').map(OsString::from))).ok()?;
            Some([call.prints_tables, call.is_endless, call.reads_input])
        };
        for line in ["-n a get pods", "get pods -owide", "top nodes", "get po --output=custom-columns=A:.a"] {
            assert_eq!(call(line), Some([true, false, false]), "{line}");
        }
        for line in ["get pods -o name", "apply -f a.yaml", "exec a -- get -w --context", "get po --no-headers"] {
            assert_eq!(call(line), Some([false; 3]), "{line}");
        }
        assert_eq!(["get pods -w", "logs -f a"].map(call), [Some([false, true, false]); 2]);
        assert_eq!(["apply -f -", "exec -i a -- sh"].map(call), [Some([false, false, true]); 2]);
        assert_eq!(
            ["get pods --context=a", "--kubeconfig b get pods", "exec -it a -- sh", "edit cm a"].map(call),
            [None; 4]
        );
    }
}

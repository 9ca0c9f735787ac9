//! The steps to one parent.

use super::report::Check;
use crate::{
    edge::Edge,
    message::{ClusterName, Code, Reason},
    tunnel::transport::{Dialer, ParentAddress, Phase},
};

const HANDSHAKE: [(&str, &str); 2] = [("tls", "it belongs to this fleet"), ("upgrade", "it serves the tunnel")];
/// A 0.1.0 root answers every dry run with the last of these codes.
const FROM_THE_ROOT: [Code; 3] = [Code::WOULD_ENROL, Code::WOULD_REFUSE, Code::TOKEN_UNKNOWN];

fn step(phase: Phase) -> &'static str {
    match phase {
        Phase::Dns => "dns",
        Phase::Tcp => "tcp",
        Phase::Proxy => "proxy",
        Phase::IngressTls => "ingress-tls",
        Phase::Ingress => "ingress",
    }
}

/// For a site that is not enrolled, also what the root said of its token.
pub async fn check(address: &ParentAddress, dialer: &Dialer, edge: Option<&Edge>) -> (Check, Option<Reason>) {
    let check = reach(address, dialer, edge).await;
    let Some(edge) = edge.filter(|_| check.is_ok()) else { return (check, None) };
    match edge.dry_run(address).await {
        Some(reason) if !FROM_THE_ROOT.contains(&reason.code) => (check.fail("path", reason), None),
        reply => (check, reply),
    }
}

async fn reach(address: &ParentAddress, dialer: &Dialer, edge: Option<&Edge>) -> Check {
    let mut check = Check::new(format!("parent {address}"));
    if let Err(reason) = dialer.trace(address, &mut |phase, found| check.pass(step(phase), found)).await {
        return check.fail(step(Phase::of(reason.code)), reason);
    }
    let Some(edge) = edge else { return check };

    // The handshake is the controller's own, on a connection of its own, and its code says how far it came.
    let outcome = edge.check(address).await;
    let passed = match outcome.as_ref().map_err(|reason| reason.code) {
        Err(Code::TLS | Code::OTHER_FLEET | Code::WRONG_PARENT) => 0,
        Err(Code::UPGRADE) => 1,
        _ => HANDSHAKE.len(),
    };
    HANDSHAKE[..passed].iter().for_each(|(step, proved)| check.pass(step, proved));
    let (parent, path) = match outcome {
        Ok(answered) => answered,
        Err(reason) => return check.fail(HANDSHAKE.get(passed).map_or("hello", |(step, _)| step), reason),
    };
    check.pass("hello", format_args!("{parent} answers"));
    let Some(path) = path else { return check };

    let names = path.names.iter().map(ClusterName::as_str).collect::<Vec<_>>().join(" > ");
    if path.names.contains(edge.name()) {
        return check
            .fail("path", format_args!("{parent} is below this site, in a loop ({names}); choose another parent"));
    }
    if !path.reaches_root() {
        let top = path.names.first().unwrap_or(&parent);
        return check.fail("path", format_args!("{top} has no link towards the root; run doctor there"));
    }
    check.pass("path", names);
    check
}

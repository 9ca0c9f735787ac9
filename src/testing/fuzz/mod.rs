//! What must hold for any input to each parser of ours, with inputs to start from. `fuzz/run` searches for one that
//! breaks it, and a test tries the same on a few thousand near the seeds.
//!
//! An input that the fuzzer has found joins the seeds of its parser.

mod apps;
mod compressed;
mod credentials;
mod gateway;
mod kubectl;
mod layer_diff;
mod link;
mod plain;
mod sealed;
mod text;
mod wire;

use std::fmt::{Debug, Display};

use crate::text::is_unsafe;

pub struct Parser {
    /// Panics if the parser is wrong about this input.
    pub check: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// `fuzz/run` reads the names from these lines.
pub const PARSERS: &[(&str, Parser)] = &[
    ("websocket", link::WEBSOCKET),
    ("multiplexer", link::MULTIPLEXER),
    ("message", wire::MESSAGE),
    ("payloads", wire::PAYLOADS),
    ("sealed-message", sealed::MESSAGE),
    ("sealed-stream", sealed::STREAM),
    ("compressed-message", compressed::MESSAGE),
    ("compressed-stream", compressed::STREAM),
    ("rows", wire::ROWS),
    ("backup", wire::BACKUP),
    ("ote-message", plain::MESSAGE),
    ("ote-subtree", plain::SUBTREE),
    ("ote-selector", plain::SELECTOR),
    ("ote-patch", kubectl::PATCH),
    ("ote-openapi", kubectl::OPENAPI),
    ("certificate", credentials::CERTIFICATE),
    ("kubeconfig", credentials::KUBECONFIG),
    ("id-token", credentials::ID_TOKEN),
    ("token", text::TOKEN),
    ("names", text::NAMES),
    ("image-names", text::IMAGE_NAMES),
    ("labels", text::LABELS),
    ("addresses", text::ADDRESSES),
    ("proxy", text::PROXY),
    ("hosts", text::HOSTS),
    ("manifests", apps::MANIFESTS),
    ("placeholders", apps::PLACEHOLDERS),
    ("vars", apps::VARS),
    ("quantities", text::QUANTITIES),
    ("gateway-path", gateway::PATH),
    ("gateway-location", gateway::LOCATION),
    ("gateway-spdy", gateway::SPDY),
    ("layer", layer_diff::LAYER),
    ("layer-patch", layer_diff::PATCH),
];

fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect()
}

/// The value, after checking that a refusal would be harmless in a terminal.
#[track_caller]
fn accepted<T>(parsed: Result<T, impl Display>) -> Option<T> {
    let harmless = |error: String| assert!(!error.contains(is_unsafe), "{error:?}");
    parsed.map_err(|error| harmless(error.to_string())).ok()
}

/// The value, after checking that what it prints parses back to it.
#[track_caller]
fn round_trip<T: std::str::FromStr<Err: Display> + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value = accepted(text.parse::<T>())?;
    assert_eq!(accepted(value.to_string().parse::<T>()).as_ref(), Some(&value), "{text:?}");
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_parser_holds_on_its_seeds_and_near_them() {
        let mut random = fastrand::Rng::with_seed(1);
        let seeds =
            PARSERS.iter().flat_map(|(name, it)| (it.seeds)().into_iter().map(move |seed| (name, it.check, seed)));
        for (name, check, seed) in seeds {
            for round in 0..40 {
                let mut input = seed.clone();
                for _ in 0..usize::min(round, 3) {
                    let (at, byte) = (random.usize(..=input.len()), seed[random.usize(..seed.len())]);
                    let end = input.len().min(at + random.usize(..3));
                    input.splice(at..end, [byte, random.u8(..)].into_iter().take(random.usize(..3)));
                }
                assert!(std::panic::catch_unwind(|| check(&input)).is_ok(), "{name}: {}", input.escape_ascii());
            }
        }
    }
}

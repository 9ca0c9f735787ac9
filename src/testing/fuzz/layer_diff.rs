//! Patches between the layers of images, and the layers that they are made from.

use std::io::Write;

use super::{Parser, accepted};
use crate::layer_diff::{Scratch, diff, rebuild};

fn base() -> Vec<u8> {
    (0..100).flat_map(|line| format!("line {}\n", line * line).into_bytes()).collect()
}

fn scratch() -> Scratch {
    Scratch { dir: std::env::temp_dir(), max_bytes: 4096 }
}

fn layer() -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(&base()).unwrap();
    encoder.finish().unwrap()
}

fn patch_to(layer: &[u8]) -> Option<Vec<u8>> {
    let mut patch = Vec::new();
    accepted(diff(&base()[..], layer, &mut patch, u64::MAX, u64::MAX, &scratch())).map(|()| patch)
}

fn rebuilt(patch: &[u8], bytes: usize) -> Option<Vec<u8>> {
    let mut layer = Vec::new();
    let result = rebuild(&base()[..], patch, &mut layer, bytes as u64, &scratch());
    assert!(layer.len() <= bytes);
    accepted(result).map(|()| layer)
}

/// A layer that is accepted must come back bit for bit.
pub const LAYER: Parser = Parser {
    check: |input| {
        if let Some(patch) = patch_to(input) {
            assert_eq!(rebuilt(&patch, input.len()).as_deref(), Some(input));
        }
    },
    seeds: || vec![layer()],
};

pub const PATCH: Parser =
    Parser { check: |input| _ = rebuilt(input, layer().len()), seeds: || vec![patch_to(&layer()).unwrap()] };

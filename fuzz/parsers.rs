//! Fuzzes the parser that the variable `PARSER` names. `src/testing/fuzz` has the checks.
//!
//! One target serves them all, as each further one would cost a link of the whole crate.

#![no_main]

use std::{env, fs, path::Path, sync::LazyLock};

use clustercontroller::fuzz::{PARSERS, Parser};

static CHOSEN: LazyLock<&(&str, Parser)> = LazyLock::new(|| {
    let wanted = env::var("PARSER").unwrap_or_default();
    PARSERS.iter().find(|(name, _)| *name == wanted).expect("PARSER holds a name from src/testing/fuzz/mod.rs")
});

fn plant_seeds() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(CHOSEN.0);
    fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in (CHOSEN.1.seeds)().into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |input: &[u8]| (CHOSEN.1.check)(input));

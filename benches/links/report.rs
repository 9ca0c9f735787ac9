//! One line of the benchmark's table.

use std::fmt;

pub struct Row {
    pub case: String,
    pub measured: String,
    pub target: &'static str,
    pub is_met: bool,
}

impl Row {
    pub fn new(case: impl Into<String>, measured: String, target: &'static str, is_met: bool) -> Self {
        Self { case: case.into(), measured, target, is_met }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, measured, target, is_met } = self;
        let verdict = match (target.is_empty(), is_met) {
            (true, _) => "",
            (false, true) => "yes",
            (false, false) => "NO",
        };
        write!(f, "| {case} | {measured} | {target} | {verdict} |")
    }
}

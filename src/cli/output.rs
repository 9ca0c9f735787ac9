//! Standard output and standard error. Unlike `println!`, nothing here panics when the reader has left.

use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use serde::Serialize;

pub use super::table::Table;
use crate::{selector::Labels, text};

/// How much of a binary's digest a table shows.
pub const SHORT_DIGEST_DIGITS: usize = 8;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Output {
    /// Text for people, or JSON for scripts
    #[arg(short, long, value_name = "FORMAT", default_value = "text", help_heading = None)]
    output: Format,
}

impl Output {
    pub fn text() -> Self {
        Self { output: Format::Text }
    }

    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }

    /// Prints `value` as JSON, or else its `text`.
    pub fn show<T: Display>(&self, value: &impl Serialize, text: impl FnOnce() -> T) -> anyhow::Result<()> {
        if self.is_json() { print_json(value) } else { print(text()) }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the reader of standard output has left")]
pub struct ReaderLeft;

pub fn print_bytes(bytes: &[u8]) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ReaderLeft.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    })
}

/// Prints `text` and a line end.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    print_bytes(format!("{text}\n").as_bytes())
}

/// One value over several lines.
pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(harmless_json(serde_json::to_string_pretty(value)?))
}

/// One value of many, on one line.
pub fn print_json_line(value: &impl Serialize) -> anyhow::Result<()> {
    print(json_line(value)?)
}

pub fn json_line(value: &impl Serialize) -> anyhow::Result<String> {
    Ok(harmless_json(serde_json::to_string(value)?))
}

/// A line on standard error. If that is closed, there is nowhere left to say so.
pub fn note(text: impl Display) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn warn(warning: impl AsRef<str>) {
    note(format_args!("warning: {}", text::line(warning.as_ref())));
}

fn escaping(text: &str, escape: fn(char) -> String) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if text::is_unsafe(c) && c != '\n' && c != '\t' { shown.push_str(&escape(c)) } else { shown.push(c) }
    }
    shown
}

/// Text of any length that a terminal shows and does not act on. Lines and tabs stay.
pub fn harmless(text: &str) -> String {
    escaping(&text.replace("\r\n", "\n"), |c| c.escape_default().collect())
}

/// Escapes the control characters that JSON allows but a terminal acts on. The value stays the same.
fn harmless_json(json: String) -> String {
    if json.bytes().all(|b| b < 0x7f) { json } else { escaping(&json, |c| format!("\\u{:04x}", u32::from(c))) }
}

/// A length of time at a glance, in its two largest units: `45s`, `3m20s`, `2d4h`.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (large, small) = match seconds {
        0..60 => return format!("{seconds}s"),
        60..3600 => ((seconds / 60, 'm'), (seconds % 60, 's')),
        3600..86_400 => ((seconds / 3600, 'h'), (seconds % 3600 / 60, 'm')),
        _ => ((seconds / 86_400, 'd'), (seconds % 86_400 / 3600, 'h')),
    };
    if small.0 == 0 || large.0 >= 10 {
        format!("{}{}", large.0, large.1)
    } else {
        format!("{}{}{}{}", large.0, large.1, small.0, small.1)
    }
}

/// `1 cluster`, `2 clusters`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a=b,c=d`.
pub fn labels(labels: &Labels) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// The first few of any number of names.
pub fn some_of(names: &[impl Display]) -> String {
    text::first_of(names, 5)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_keeps_its_lines_and_loses_its_power() {
        assert_eq!(harmless("a\r\n\tb\x1b[2J\rc\u{202e}é"), "a\n\tb\\u{1b}[2J\\rc\\u{202e}é");
    }

    #[test]
    fn harmless_json_is_the_same_value() {
        let value = "\x1b\x7f\u{9b}2J\u{202e}é\n";
        let json = harmless_json(serde_json::to_string(value).unwrap());
        assert!(!json.contains(text::is_unsafe), "{json}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), value);
    }

    #[test]
    fn spans_are_short() {
        let spans = [0, 59, 60, 200, 1201, 3600, 5400, 86_399, 187_200].map(|s| span(Duration::from_secs(s)));
        assert_eq!(spans, ["0s", "59s", "1m", "3m20s", "20m", "1h", "1h30m", "23h", "2d4h"]);
    }
}

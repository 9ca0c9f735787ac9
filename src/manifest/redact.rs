//! Takes the values of Secrets and of variables out of a text, such as an API server's error.

use std::{collections::BTreeSet, fmt::Write};

use base64::{Engine, engine::general_purpose::STANDARD};

use super::HIDDEN;

/// A shorter value is hidden only as a whole word. Otherwise a value of `1` or `eu` would shred every message.
const MIN_BYTES_INSIDE_WORDS: usize = 6;
/// A program may print one line of a file that it was given. Shorter lines are mostly the file's syntax.
const MIN_LINE_BYTES: usize = 12;

#[derive(Clone, Default)]
pub struct Redactor {
    values: BTreeSet<Vec<u8>>,
}

impl FromIterator<Vec<u8>> for Redactor {
    fn from_iter<T: IntoIterator<Item = Vec<u8>>>(values: T) -> Self {
        Self { values: values.into_iter().collect() }
    }
}

impl Redactor {
    pub fn redact(&self, text: &str) -> String {
        // All are marked before any is replaced, so that of two that overlap, no part stays.
        let mut is_hidden = vec![false; text.len()];
        let mut mark = |form: &str| {
            for (start, _) in text.match_indices(form) {
                let end = start + form.len();
                let is_word =
                    !text[..start].ends_with(char::is_alphanumeric) && !text[end..].starts_with(char::is_alphanumeric);
                if is_word || form.len() >= MIN_BYTES_INSIDE_WORDS {
                    is_hidden[start..end].fill(true);
                }
            }
        };
        for value in &self.values {
            let lines =
                value.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|it| it.len() >= MIN_LINE_BYTES);
            let parts = [value, value.trim_ascii()].into_iter().chain(lines);
            let parts =
                BTreeSet::from_iter(parts.filter(|part| part.len() <= text.len() && !part.trim_ascii().is_empty()));
            parts.into_iter().flat_map(forms).for_each(|form| mark(&form));
        }
        let mut shown = String::with_capacity(text.len());
        for (at, c) in text.char_indices() {
            if !is_hidden[at] {
                shown.push(c);
            } else if at == 0 || !is_hidden[at - 1] {
                shown.push_str(HIDDEN);
            }
        }
        shown
    }
}

/// The ways in which Kubernetes writes a value into a message.
fn forms(value: &[u8]) -> BTreeSet<String> {
    let plain = String::from_utf8_lossy(value).into_owned();
    let json = serde_json::Value::from(plain.as_str()).to_string();
    let json = json[1..json.len() - 1].to_owned();
    let go_json = json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    let quoted = go_quoted(value);
    // An error that quotes a patch quotes its JSON once more.
    BTreeSet::from([go_quoted(go_json.as_bytes()), STANDARD.encode(value), plain, json, go_json, quoted])
}

/// As Go's `%q`, without the quotes around it.
fn go_quoted(value: &[u8]) -> String {
    let mut quoted = String::with_capacity(value.len());
    for chunk in value.utf8_chunks() {
        for c in chunk.valid().chars() {
            let is_invisible = c.is_control()
                || c.is_whitespace()
                || matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
                || matches!(c, '\u{2060}'..='\u{206f}' | '\u{feff}');
            let _ = match c {
                '"' | '\\' => write!(quoted, "\\{c}"),
                '\x07'..='\r' => write!(quoted, "\\{}", char::from(b"abtnvfr"[c as usize - 7])),
                '\0'..='\x1f' | '\x7f' => write!(quoted, "\\x{:02x}", u32::from(c)),
                _ if is_invisible && c != ' ' => write!(quoted, "\\u{:04x}", u32::from(c)),
                _ => quoted.write_char(c),
            };
        }
        quoted.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    quoted
}

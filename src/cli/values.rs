//! Parsers for the kinds of value that several flags take.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::{
    api::types::Role,
    selector::{LabelSelector, check_label},
    text,
};

/// The longest duration that a flag takes. Adding it to any clock cannot overflow.
const LONGEST: Duration = Duration::from_secs(36_500 * 86_400);

/// Longer than zero.
pub fn duration(value: &str) -> Result<Duration, String> {
    let shown = text::line(value);
    // humantime reads a capital M as months, and whoever types 5M means minutes.
    match humantime::parse_duration(value.trim()).ok().filter(|_| !value.contains('M')) {
        Some(duration) if duration < Duration::from_millis(1) => {
            Err(format!("\"{shown}\" is too short; give 1ms or more"))
        }
        Some(duration) if duration > LONGEST => Err(format!("\"{shown}\" is too long; give at most 36500d")),
        Some(duration) => Ok(duration),
        None => Err(format!("\"{shown}\" is not a duration; write it with its unit, as in 500ms, 15s, 1h30m or 7d")),
    }
}

/// In bytes, more than zero.
pub fn size(value: &str) -> Result<u64, String> {
    let bytes = value.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()).filter(|bytes| *bytes > 0);
    bytes.ok_or_else(|| format!("\"{}\" is not a size; write it as 512KiB, 64MiB or 1GB", text::line(value)))
}

/// `KEY=VALUE`.
pub fn label(label: &str) -> Result<(String, String), String> {
    let malformed = || format!("\"{}\" is not a label; write KEY=VALUE", text::line(label));
    let (key, value) = label.split_once('=').ok_or_else(malformed)?;
    check_label(key, value).map_err(|error| error.to_string())?;
    Ok((key.to_owned(), value.to_owned()))
}

/// The values of a repeatable flag, with commas between.
pub fn joined(values: &[String]) -> Option<String> {
    (!values.is_empty()).then(|| values.join(","))
}

pub fn selector(labels: &str) -> Result<String, String> {
    labels.parse::<LabelSelector>().map(|_| labels.trim().to_owned()).map_err(|error| error.to_string())
}

/// One of these words, which are the JSON of a `T`.
pub fn one_of<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: serde::de::DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| serde_json::from_value(word.into()))
}

pub fn role() -> impl TypedValueParser<Value = Role> {
    one_of(&["viewer", "operator", "admin"])
}

/// The name of a Kubernetes namespace.
pub fn namespace(name: &str) -> Result<String, String> {
    let is_made_well =
        name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-')) && name.trim_matches('-') == name;
    match name.len() {
        1..=63 if is_made_well => Ok(name.to_owned()),
        _ => {
            Err(format!("\"{}\" is not a namespace; write up to 63 small letters, digits and dashes", text::line(name)))
        }
    }
}

/// The spellings that Go's flags take, and the usual ones of variables.
pub fn boolean(value: &str) -> Result<bool, String> {
    match value.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "on" => Ok(true),
        "false" | "f" | "0" | "no" | "off" => Ok(false),
        _ => Err(format!("\"{}\" is neither true nor false", text::line(value))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_and_a_sane_length() {
        for (text, millis) in [("500ms", 500), (" 15s", 15_000), ("1h30m", 5_400_000), ("7d", 604_800_000)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "15", "0", "0s", "-1s", "5M", "soon", "101y", "99999999999999999999s"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_read_as_in_kubernetes() {
        assert_eq!(["64Mi", "64MiB", "1k", "12"].map(|text| size(text).unwrap()), [64 << 20, 64 << 20, 1000, 12]);
        assert!(["0", "", "-1", "big"].iter().all(|text| size(text).is_err()));
    }
}

//! What a YAML scalar means to kubectl, which follows YAML 1.1 as go-yaml v2 does, and then makes JSON of it.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

pub enum Scalar {
    Null,
    Bool(bool),
    Integer(serde_json::Number),
    Float(f64),
    Text(String),
}

impl Scalar {
    /// One with neither quotes nor a tag. Dates and times stay text.
    pub fn plain(text: &str) -> Self {
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Self::Bool(true),
            "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Self::Bool(false),
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Float(f64::NEG_INFINITY),
            _ => number(text).unwrap_or_else(|| Self::Text(text.to_owned())),
        }
    }

    /// One with a tag such as `!!int`, given without its `!!`. Any unknown tag means text.
    pub fn tagged(tag: &str, text: &str) -> Result<Self, String> {
        let unfit = || format!("the value is not what its tag !!{tag} says; correct it, or remove the tag");
        match (tag, Self::plain(text)) {
            ("binary", _) => {
                let bytes = STANDARD.decode(text.replace(['\n', '\r'], "")).map_err(|_| unfit())?;
                Ok(Self::Text(String::from_utf8_lossy(&bytes).into_owned()))
            }
            ("null", it @ Self::Null)
            | ("bool", it @ Self::Bool(_))
            | ("int" | "float", it @ Self::Integer(_))
            | ("float", it @ Self::Float(_)) => Ok(it),
            ("null" | "bool" | "int" | "float", _) => Err(unfit()),
            _ => Ok(Self::Text(text.to_owned())),
        }
    }

    pub fn into_value(self) -> Result<Value, String> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(value) => value.into(),
            Self::Integer(number) => number.into(),
            Self::Float(number) if number.is_finite() => float(number),
            Self::Float(_) => return Err("Kubernetes has no such number; put it in quotes if it is text".into()),
            Self::Text(text) => text.into(),
        })
    }

    pub fn into_key(self) -> Result<String, String> {
        Ok(match self {
            Self::Null => return Err("a key is empty or null; name it, or put it in quotes".into()),
            Self::Bool(value) => value.to_string(),
            Self::Integer(number) => number.to_string(),
            Self::Float(number) => float_key(number as f32),
            Self::Text(text) => text,
        })
    }
}

/// A whole number loses its `.0`, so that `replicas: 1e1` is an integer.
pub fn float(number: f64) -> Value {
    number.to_string().parse::<i64>().map_or_else(|_| number.into(), Value::from)
}

fn number(text: &str) -> Option<Scalar> {
    let is_number = match text.as_bytes().first()? {
        b'0'..=b'9' | b'+' | b'-' => true,
        // After a leading point, an underscore counts only between digits.
        b'.' => {
            let is_digit = |at| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
            text.match_indices('_').all(|(at, _)| is_digit(at - 1) && is_digit(at + 1))
        }
        _ => false,
    };
    let text = is_number.then(|| text.replace('_', ""))?;
    let float = || text.parse().ok().filter(|number: &f64| number.is_finite()).map(Scalar::Float);
    integer(&text).map(Scalar::Integer).or_else(float)
}

/// As Go writes one: `0x1f`, `0b11`, and both `0o755` and `0755` in octal.
fn integer(text: &str) -> Option<serde_json::Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') { 0i64.checked_sub_unsigned(size).map(Into::into) } else { Some(size.into()) }
}

/// Go's format `%g`.
fn float_key(number: f32) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((_, -4..6)) => number.to_string(),
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => scientific.to_lowercase().replace("inf", ".inf").replace("nan", ".nan"),
    }
}

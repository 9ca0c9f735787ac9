//! The syntax of `${cluster.name}`, `${cluster.labels.KEY}` and `${vars.KEY}`, and the value of each at a cluster.

use std::fmt;

use serde_json::Value;

use super::Values;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Name,
    Label(String),
    Var(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Type {
    Text,
    Int,
    Bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Placeholder {
    pub source: Source,
    pub kind: Type,
    default: Option<String>,
}

pub enum Piece<'a> {
    Text(&'a str),
    /// With the text that it was written as.
    Placeholder(Placeholder, &'a str),
}

pub struct Malformed<'a> {
    pub written: &'a str,
    pub remedy: &'static str,
}

/// Whether a variable can have this name.
pub fn is_var_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

/// Splits one string. `$${` is the text `${`, and any other `${...}` than ours is text too, as scripts hold them.
pub fn pieces(text: &str) -> Result<Vec<Piece<'_>>, Malformed<'_>> {
    let (mut pieces, mut done) = (Vec::new(), 0);
    for (at, _) in text.match_indices("${") {
        let rest = &text[at..];
        if text[done..at].ends_with('$') {
            pieces.push(Piece::Text(&text[done..at - 1]));
            done = at;
        } else if rest.starts_with("${vars.") || rest.starts_with("${cluster.") {
            let unclosed = || Malformed { written: rest.lines().next().unwrap_or(rest), remedy: "close it with }" };
            let written = &rest[..=rest.find('}').ok_or_else(unclosed)?];
            let malformed = |remedy| Malformed { written, remedy };
            let placeholder = Placeholder::parse(&written[2..written.len() - 1]).map_err(malformed)?;
            if placeholder.kind != Type::Text && written != text {
                return Err(malformed("one with :int or :bool must be the whole string"));
            }
            pieces.extend([Piece::Text(&text[done..at]), Piece::Placeholder(placeholder, written)]);
            done = at + written.len();
        }
    }
    pieces.push(Piece::Text(&text[done..]));
    Ok(pieces)
}

impl Type {
    fn convert(self, text: &str) -> Option<Value> {
        match self {
            Self::Text => Some(text.into()),
            Self::Int => text.trim().parse::<i64>().ok().map(Value::from),
            // A spreadsheet writes TRUE.
            Self::Bool => match &*text.trim().to_ascii_lowercase() {
                "true" | "yes" | "on" | "1" => Some(true.into()),
                "false" | "no" | "off" | "0" => Some(false.into()),
                _ => None,
            },
        }
    }
}

impl Placeholder {
    /// What stands between the braces.
    fn parse(inner: &str) -> Result<Self, &'static str> {
        if inner.contains("${") {
            return Err("close it with } before the next one, as they do not nest");
        }
        let (name, default) = inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
        let (name, kind) = match name.split_once(':') {
            None => (name, Type::Text),
            Some((name, "int")) => (name, Type::Int),
            Some((name, "bool")) => (name, Type::Bool),
            Some(_) => return Err("after its name may come :int or :bool, and then :-DEFAULT"),
        };
        if default.is_some_and(|default| default.ends_with(":int") || default.ends_with(":bool")) {
            return Err("put the type before the default, as in ${vars.KEY:int:-1}");
        }
        if default.is_some_and(|default| kind.convert(default).is_none()) {
            return Err("give it a default of its type");
        }
        let is_label =
            |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c));
        let source = match (name.strip_prefix("vars."), name.strip_prefix("cluster.labels.")) {
            (Some(key), _) if is_var_name(key) => Source::Var(key.to_owned()),
            (Some(_), _) => return Err("name a variable with letters, digits, '_', '-' and '.'"),
            (_, Some(key)) if is_label(key) => Source::Label(key.to_owned()),
            _ if name == "cluster.name" => Source::Name,
            _ => return Err("a cluster has ${cluster.name} and ${cluster.labels.KEY}"),
        };
        Ok(Self { source, kind, default: default.map(str::to_owned) })
    }

    /// As in a shell, a default also stands in for a value that is empty.
    pub fn text<'a>(&'a self, values: &'a Values) -> Result<&'a str, String> {
        let (given, remedy) = match &self.source {
            Source::Name => (Some(&values.cluster), ""),
            Source::Label(key) => (values.labels.get(key), "set it with `cluster label`"),
            Source::Var(key) => (values.vars.get(key), "give it with --vars"),
        };
        let value = given.filter(|value| !value.is_empty()).or(self.default.as_ref()).or(given);
        value.map(String::as_str).ok_or_else(|| {
            let Self { source, .. } = self;
            format!("{} has no value for ${{{source}}}; {remedy}, or add :-DEFAULT to the placeholder", values.cluster)
        })
    }

    pub fn value(&self, values: &Values) -> Result<Value, String> {
        self.kind.convert(self.text(values)?).ok_or_else(|| {
            let wanted = if self.kind == Type::Int { "a whole number" } else { "true or false" };
            format!("the value of ${{{}}} for {} is not {wanted}; correct it", self.source, values.cluster)
        })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name => f.write_str("cluster.name"),
            Self::Label(key) => write!(f, "cluster.labels.{key}"),
            Self::Var(key) => write!(f, "vars.{key}"),
        }
    }
}

/// Whether every placeholder in `value` is well formed. The error begins with the path of its field.
pub fn check(value: &Value, may_quote: bool) -> Result<(), String> {
    match value {
        Value::String(text) => pieces(text).map(drop).map_err(|Malformed { written, remedy }| {
            let quoted = if may_quote { format!(" {written:.60}") } else { String::new() };
            format!(" has a malformed placeholder{quoted}; {remedy}, or write $${{ for the text ${{")
        }),
        Value::Array(items) => (items.iter().enumerate())
            .try_for_each(|(index, item)| check(item, may_quote).map_err(|fault| format!("[{index}]{fault}"))),
        Value::Object(fields) => fields.iter().try_for_each(|(key, value)| {
            if !pieces(key).is_ok_and(|pieces| pieces.iter().all(|piece| matches!(piece, Piece::Text(_)))) {
                return Err(format!(".{key} is a key, and only values can hold placeholders; write it out"));
            }
            check(value, may_quote).map_err(|fault| format!(".{key}{fault}"))
        }),
        _ => Ok(()),
    }
}

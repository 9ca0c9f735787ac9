//! Turns YAML into the JSON that kubectl would send.
//!
//! It builds on the parser's events. The deserializer above them reads numbers, keys and merges otherwise than kubectl,
//! and its errors quote the source, which may be a Secret.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{self, ErrorKind, Event, Parser, ScalarStyle, StrInput, Tag};

use super::{
    budget::{Budget, Size},
    scalar::Scalar,
};

/// Less than the 128 levels that the parser of JSON takes, so that what is accepted here can be read back.
const MAX_DEPTH: usize = 100;

/// A line, counted from 1, and what is wrong there.
pub type Fault = (usize, String);

pub struct Document {
    pub line: usize,
    pub value: Value,
    /// The line of each member of `items`, where that is known.
    pub item_lines: Vec<usize>,
    /// The first key that replaced an equal one, and its line.
    pub repeated_key: Option<(usize, String)>,
}

#[derive(Clone)]
struct Node {
    value: Value,
    size: Size,
    depth: usize,
}

impl Node {
    fn new(value: Value) -> Self {
        Self { size: Size { values: 1, bytes: value.as_str().map_or(0, str::len) }, depth: 0, value }
    }

    fn count(&mut self, child: &Self) {
        self.size.values += child.size.values;
        self.size.bytes += child.size.bytes;
        self.depth = self.depth.max(child.depth + 1);
    }
}

pub struct Yaml<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// Of the latest event.
    line: usize,
    anchors: HashMap<usize, Node>,
    is_in_items: bool,
    item_lines: Vec<usize>,
    repeated_key: Option<(usize, String)>,
}

impl<'a> Yaml<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut options = granit_parser::Options::default();
        options.set_emit_comments(false);
        let parser = Parser::new_from_str_with_options(text, options);
        Self {
            parser,
            line: 1,
            anchors: HashMap::new(),
            is_in_items: false,
            item_lines: Vec::new(),
            repeated_key: None,
        }
    }

    pub fn next_document(&mut self, budget: &mut Budget) -> Result<Option<Document>, Fault> {
        self.document(budget).map_err(|cause| (self.line, cause))
    }

    fn document(&mut self, budget: &mut Budget) -> Result<Option<Document>, String> {
        loop {
            match self.event()? {
                Event::StreamEnd => return Ok(None),
                Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd => self.anchors.clear(),
                event => {
                    let (line, value) = (self.line, self.node(event, 0, budget)?.value);
                    let (item_lines, repeated_key) = (std::mem::take(&mut self.item_lines), self.repeated_key.take());
                    return Ok(Some(Document { line, value, item_lines, repeated_key }));
                }
            }
        }
    }

    fn event(&mut self) -> Result<Event<'a>, String> {
        match self.parser.next_event() {
            None => Ok(Event::StreamEnd),
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                self.line = error.marker().line();
                let cause = match error.kind() {
                    ErrorKind::UnexpectedCharacter { .. } => "a character cannot stand here without quotes".to_owned(),
                    kind => kind.to_string(),
                };
                Err(format!("this is not valid YAML: {cause} (column {})", error.marker().col() + 1))
            }
        }
    }

    /// The node that begins with `event`, inside `depth` others.
    fn node(&mut self, event: Event<'a>, depth: usize, budget: &mut Budget) -> Result<Node, String> {
        let too_deep = || Err(format!("it is nested more than {MAX_DEPTH} levels deep; flatten it"));
        budget.spend(Size { values: 1, bytes: 0 })?;
        let (node, anchor) = match event {
            _ if depth > MAX_DEPTH => return too_deep(),
            Event::Scalar(text, style, anchor, tag) => {
                (Node::new(scalar(&text, style, tag.as_deref())?.into_value()?), anchor)
            }
            Event::SequenceStart(_, anchor, _) => (self.sequence(depth, budget)?, anchor),
            Event::MappingStart(_, anchor, _) => (self.mapping(depth, budget)?, anchor),
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).ok_or("an alias is inside its own anchor; move it out")?;
                budget.spend(node.size)?;
                return if depth + node.depth > MAX_DEPTH { too_deep() } else { Ok(node.clone()) };
            }
            _ => return Err("this is not valid YAML: a value is missing".into()),
        };
        if anchor != 0 {
            budget.spend(node.size)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn sequence(&mut self, depth: usize, budget: &mut Budget) -> Result<Node, String> {
        let (mut whole, mut items) = (Node::new(Value::Null), Vec::new());
        loop {
            let event = self.event()?;
            if event == Event::SequenceEnd {
                return Ok(Node { value: items.into(), ..whole });
            }
            if depth == 1 && self.is_in_items {
                self.item_lines.push(self.line);
            }
            let item = self.node(event, depth + 1, budget)?;
            whole.count(&item);
            items.push(item.value);
        }
    }

    /// Whatever comes later wins, also a merge over a key above it.
    fn mapping(&mut self, depth: usize, budget: &mut Budget) -> Result<Node, String> {
        let (mut whole, mut fields, mut merged) = (Node::new(Value::Null), Map::new(), HashSet::new());
        loop {
            let key = match self.event()? {
                Event::MappingEnd => return Ok(Node { value: fields.into(), ..whole }),
                Event::Scalar(text, ScalarStyle::Plain, _, None) if text == "<<" => None,
                Event::Scalar(text, style, 0, tag) => Some(scalar(&text, style, tag.as_deref())?.into_key()?),
                event => Some(key_of(self.node(event, depth + 1, budget)?.value)?),
            };
            if depth == 0 {
                self.is_in_items = key.as_deref() == Some("items");
            }
            let (line, event) = (self.line, self.event()?);
            let child = self.node(event, depth + 1, budget)?;
            whole.count(&child);
            let Some(key) = key else {
                let more = merge(child.value)?;
                merged.extend(more.keys().cloned());
                fields.extend(more);
                continue;
            };
            whole.size.bytes += key.len();
            if fields.contains_key(&key) && !merged.remove(&key) {
                self.repeated_key.get_or_insert_with(|| (line, key.clone()));
            }
            fields.insert(key, child.value);
        }
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Scalar, String> {
    match tag {
        Some(tag) => Scalar::tagged(&tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default(), text),
        None if style == ScalarStyle::Plain => Ok(Scalar::plain(text)),
        None => Ok(Scalar::Text(text.to_owned())),
    }
}

fn key_of(value: Value) -> Result<String, String> {
    match value {
        Value::String(key) => Ok(key),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => Err("a key is not text; put it in quotes, or if this is a template with {{ }}, render it first".into()),
    }
}

/// The fields that `<<` brings. Of several mappings, the first wins.
fn merge(value: Value) -> Result<Map<String, Value>, String> {
    let sources = if let Value::Array(sources) = value { sources } else { vec![value] };
    let mut fields = Map::new();
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else { return Err("<< takes a mapping, or a list of them".into()) };
        fields.extend(source);
    }
    Ok(fields)
}

/// One document, which ends with a line end.
pub fn to_yaml(value: &Value) -> String {
    // Folding a long line would make a small change to it look like a large one.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX / 2 };
    serde_saphyr::to_string_with_options(value, options).unwrap_or_else(|_| format!("{value}\n"))
}

//! Splits a text into documents as kubectl does: as a stream of JSON if it begins like one, and otherwise as YAML.

use serde_json::{Value, value::RawValue};

use super::{
    budget::{Budget, Size},
    scalar,
    yaml::{Document, Fault, Yaml},
};

/// Hands over one document at a time, so that only one is ever held in its parsed form.
pub fn for_each(
    text: &str,
    budget: &mut Budget,
    mut take: impl FnMut(Document) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let (mut rest, mut lines_before) = (text.trim_start_matches('\u{feff}'), 0);
    let line_ends = |text: &str| text.matches('\n').count();
    for count in 0.. {
        let start = rest.trim_start();
        if count == 0 && !start.starts_with('{') {
            break;
        }
        let line = lines_before + line_ends(&rest[..rest.len() - start.len()]) + 1;
        let invalid = |error: serde_json::Error| {
            let cause = error.to_string();
            let cause = cause.split(" at line ").next().unwrap_or_default();
            (
                line + error.line().saturating_sub(1),
                format!("this is not valid JSON: {cause} (column {})", error.column()),
            )
        };
        let json = match serde_json::Deserializer::from_str(start).into_iter::<&RawValue>().next() {
            None => return Ok(()),
            Some(Ok(json)) => json.get(),
            // YAML may begin with a brace too, and its first document may be JSON.
            Some(Err(_)) if count <= 1 => break,
            Some(Err(error)) => return Err(invalid(error)),
        };
        budget.spend(Size { values: count_values(json), bytes: 0 }).map_err(|cause| (line, cause))?;
        let mut value = serde_json::from_str(json).map_err(invalid)?;
        make_whole_numbers(&mut value);
        take(Document { line, value, item_lines: Vec::new(), repeated_key: None })?;
        (rest, lines_before) = (&start[json.len()..], line - 1 + line_ends(json));
    }

    let mut yaml = Yaml::new(rest);
    let placed = |(line, cause)| (lines_before + line, cause);
    while let Some(mut document) = yaml.next_document(budget).map_err(placed)? {
        let repeated = document.repeated_key.iter_mut().map(|(line, _)| line);
        repeated.chain(&mut document.item_lines).chain([&mut document.line]).for_each(|line| *line += lines_before);
        take(document)?;
    }
    Ok(())
}

/// How many values some valid JSON holds, without the memory that parsing them takes.
fn count_values(json: &str) -> usize {
    let (mut count, mut is_in_string, mut bytes) = (1, false, json.bytes().peekable());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => drop(bytes.next()),
            b'{' | b'[' | b',' if !is_in_string && !matches!(bytes.peek(), Some(b'}' | b']')) => count += 1,
            _ => {}
        }
    }
    count
}

fn make_whole_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => *value = scalar::float(number.as_f64().unwrap_or_default()),
        Value::Array(items) => items.iter_mut().for_each(make_whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(make_whole_numbers),
        _ => {}
    }
}

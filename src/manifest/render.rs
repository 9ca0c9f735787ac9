//! Fills one cluster's values into the objects.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::{
    MAX_BYTES, ManifestError, Manifests, Placeholders, Values,
    object::Identity,
    parse_line,
    placeholder::{self, Piece, Placeholder, Source, Type},
    redact::Redactor,
    secret,
};
use crate::limits::MIB;

/// Each distinct placeholder, with how often it is used, and by which object first.
#[derive(Default)]
struct Uses(BTreeMap<Placeholder, (usize, Identity)>);

impl Uses {
    fn of(manifests: &Manifests) -> Self {
        let mut uses = Self::default();
        // A damaged line is reported by `render`.
        for object in manifests.0.iter().filter(|line| line.contains("${")).flat_map(|line| parse_line(line)) {
            uses.add(&object, &Identity::of(&object));
        }
        uses
    }

    fn add(&mut self, value: &Value, user: &Identity) {
        match value {
            Value::String(text) => {
                for piece in placeholder::pieces(text).unwrap_or_default() {
                    if let Piece::Placeholder(placeholder, _) = piece {
                        self.0.entry(placeholder).or_insert_with(|| (0, user.clone())).0 += 1;
                    }
                }
            }
            Value::Array(items) => items.iter().for_each(|item| self.add(item, user)),
            Value::Object(fields) => fields.values().for_each(|field| self.add(field, user)),
            _ => {}
        }
    }

    fn check(&self, values: &Values) -> Result<(), ManifestError> {
        let mut added = 0usize;
        for (placeholder, (count, user)) in &self.0 {
            let named = |cause| ManifestError::new(format!("{user}: {cause}"));
            added = added.saturating_add(count.saturating_mul(placeholder.text(values).map_err(named)?.len()));
            if placeholder.kind != Type::Text {
                placeholder.value(values).map_err(named)?;
            }
        }
        if added > MAX_BYTES {
            let (cluster, limit) = (&values.cluster, MAX_BYTES / MIB);
            return Err(ManifestError::new(format!("the values of {cluster} add over {limit} MiB; use shorter ones")));
        }
        Ok(())
    }
}

impl Manifests {
    pub fn placeholders(&self) -> Placeholders {
        let mut used = Placeholders::default();
        for placeholder in Uses::of(self).0.into_keys() {
            match placeholder.source {
                Source::Name => false,
                Source::Label(key) => used.labels.insert(key),
                Source::Var(key) => used.vars.insert(key),
            };
        }
        used
    }

    /// Whether `render` would work, without the cost of it.
    pub fn checker(&self) -> impl Fn(&Values) -> Result<(), ManifestError> + use<> {
        let uses = Uses::of(self);
        move |values| uses.check(values)
    }

    /// Fills in the values, and turns each Secret's `stringData` into `data`.
    pub fn render(self, values: &Values) -> Result<(Vec<Value>, Redactor), ManifestError> {
        let uses = Uses::of(&self);
        uses.check(values)?;
        let objects = self.fill(values, |_| true)?;
        // `007` becomes `7`, and `YES` becomes `true`.
        let typed = uses.0.keys().filter(|it| it.kind != Type::Text && is_var(it)).flat_map(|it| it.value(values));
        let vars = values.vars.values().cloned().chain(typed.map(|value| value.to_string())).map(String::into_bytes);
        let redactor = vars.chain(objects.iter().filter(|it| secret::is_secret(it)).flat_map(secret::values)).collect();
        Ok((objects, redactor))
    }

    /// For people: with the cluster's name and labels, but with variables' placeholders, and no value of a Secret.
    pub fn render_hidden(self, values: &Values) -> Result<Vec<Value>, ManifestError> {
        let mut uses = Uses::of(&self);
        uses.0.retain(|placeholder, _| !is_var(placeholder));
        uses.check(values)?;
        let hide = |object| if secret::is_secret(&object) { secret::hidden(&object, None) } else { object };
        Ok(self.fill(values, |placeholder| !is_var(placeholder))?.into_iter().map(hide).collect())
    }

    fn fill(self, values: &Values, is_filled: fn(&Placeholder) -> bool) -> Result<Vec<Value>, ManifestError> {
        let (mut objects, mut seen) = (Vec::with_capacity(self.len()), HashMap::new());
        for line in self.0 {
            let mut object = parse_line(&line)?;
            // Errors name it as it was written, as its name may hold a variable.
            let written = Identity::of(&object);
            let named = |cause| ManifestError::new(format!("{written}: {cause}"));
            if line.contains("${") {
                fill(&mut object, values, is_filled).map_err(named)?;
            }
            if secret::is_secret(&object) {
                secret::encode_string_data(&mut object);
            }
            if let Some(first) = seen.insert(Identity::of(&object), written.clone()) {
                return Err(named(format!("at {} it is the same object as {first}; rename one", values.cluster)));
            }
            objects.push(object);
        }
        Ok(objects)
    }
}

fn is_var(placeholder: &Placeholder) -> bool {
    matches!(placeholder.source, Source::Var(_))
}

fn fill(value: &mut Value, values: &Values, is_filled: fn(&Placeholder) -> bool) -> Result<(), String> {
    match value {
        Value::String(text) if text.contains("${") => *value = filled(text, values, is_filled)?,
        Value::Array(items) => items.iter_mut().try_for_each(|item| fill(item, values, is_filled))?,
        Value::Object(fields) => {
            if fields.keys().any(|key| key.contains("$${")) {
                *fields = std::mem::take(fields).into_iter().map(|(key, it)| (key.replace("$${", "${"), it)).collect();
            }
            fields.values_mut().try_for_each(|field| fill(field, values, is_filled))?;
        }
        _ => {}
    }
    Ok(())
}

fn filled(text: &str, values: &Values, is_filled: fn(&Placeholder) -> bool) -> Result<Value, String> {
    let mut whole = String::with_capacity(text.len());
    for piece in placeholder::pieces(text).map_err(|it| format!("a placeholder is malformed; {}", it.remedy))? {
        match piece {
            Piece::Placeholder(it, _) if is_filled(&it) && it.kind != Type::Text => return it.value(values),
            Piece::Placeholder(it, _) if is_filled(&it) => whole.push_str(it.text(values)?),
            Piece::Placeholder(_, text) | Piece::Text(text) => whole.push_str(text),
        }
    }
    Ok(whole.into())
}

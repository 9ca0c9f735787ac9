//! What kubectl uses of an API server's OpenAPI v2 document.
//!
//! A plain link has no headers, so the document always comes as JSON. Kubectl reads it only as protobuf.

use std::{collections::BTreeMap, fmt};

use prost::encoding::{WireType, encode_key, encode_varint};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor, value::MapAccessDeserializer},
};
use serde_json::{Value, json};

pub const PATH: &str = "/openapi/v2";
const KIND: &str = "x-kubernetes-group-version-kind";

type Schemas = BTreeMap<String, Schema>;

#[derive(Deserialize)]
pub struct Document {
    definitions: Schemas,
    #[serde(default)]
    paths: BTreeMap<String, Path>,
}

/// Kubectl learns from the parameters of a kind's PATCH whether the server has dry runs and validates fields.
#[derive(Deserialize)]
struct Path {
    patch: Option<Operation>,
}

#[derive(Deserialize)]
struct Operation {
    #[serde(default)]
    parameters: Vec<Parameter>,
    #[serde(rename = "x-kubernetes-group-version-kind", default)]
    kind: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameter {
    name: String,
    r#in: String,
}

/// What kubectl's validation, `explain` and patches use of a schema.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Schema {
    #[serde(rename = "$ref")]
    reference: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    format: Option<String>,
    description: Option<String>,
    #[serde(default)]
    required: Vec<String>,
    properties: Option<Schemas>,
    additional_properties: Option<Additional>,
    pub items: Option<Box<Schema>>,
    #[serde(rename = "x-kubernetes-group-version-kind", default)]
    kinds: Vec<Value>,
    #[serde(rename = "x-kubernetes-patch-strategy")]
    strategies: Option<String>,
    #[serde(rename = "x-kubernetes-patch-merge-key")]
    pub merge_key: Option<String>,
}

enum Additional {
    Allowed(bool),
    Schema(Box<Schema>),
}

/// Not derived as an untagged enum, for which serde would buffer a copy of the schema at each level of nesting.
impl<'de> Deserialize<'de> for Additional {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AdditionalVisitor)
    }
}

struct AdditionalVisitor;

impl<'de> Visitor<'de> for AdditionalVisitor {
    type Value = Additional;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a boolean or a schema")
    }

    fn visit_bool<E>(self, allowed: bool) -> Result<Additional, E> {
        Ok(Additional::Allowed(allowed))
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Additional, A::Error> {
        Box::deserialize(MapAccessDeserializer::new(fields)).map(Additional::Schema)
    }
}

impl Document {
    /// The schema of this object, unless it is a custom resource.
    pub fn built_in(&self, object: &Value) -> Option<&Schema> {
        const BUILT_IN: [&str; 3] = ["io.k8s.api.", "io.k8s.apiextensions-apiserver.", "io.k8s.kube-aggregator."];
        let api_version = object["apiVersion"].as_str()?;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let kind = json!({"group": group, "version": version, "kind": object["kind"]});
        let (name, schema) = self.definitions.iter().find(|(_, schema)| schema.kinds.contains(&kind))?;
        BUILT_IN.iter().any(|prefix| name.starts_with(prefix)).then_some(schema)
    }

    /// The schema of one field of an object, or of the values of a map.
    pub fn field<'a>(&'a self, object: &'a Schema, name: &str) -> Option<&'a Schema> {
        let object = match &object.reference {
            Some(reference) => self.definitions.get(reference.strip_prefix("#/definitions/")?)?,
            None => object,
        };
        match (&object.properties, &object.additional_properties) {
            (Some(properties), _) => properties.get(name),
            (None, Some(Additional::Schema(values))) => Some(values),
            _ => None,
        }
    }

    /// As the message `Document` of gnostic's OpenAPIv2.proto, which has the field numbers below.
    pub fn to_protobuf(&self) -> Vec<u8> {
        let patches = self.paths.iter().filter_map(|(name, path)| Some((name, path.patch.as_ref()?)));
        let paths = Vec::from_iter(patches.map(|(name, patch)| field(2, pair(name, field(8, patch.to_protobuf())))));
        [field(1, "2.0"), field(8, paths.concat()), field(9, named(&self.definitions))].concat()
    }
}

impl Operation {
    fn to_protobuf(&self) -> Vec<u8> {
        // A name is inside ParametersItem, Parameter, NonBodyParameter and QueryParameterSubSchema.
        let queries = self.parameters.iter().filter(|parameter| parameter.r#in == "query");
        let parameters = queries.map(|query| field(8, field(1, field(2, field(3, field(4, &query.name))))));
        Vec::from_iter(parameters.chain([field(13, extension(KIND, &self.kind))])).concat()
    }
}

impl Schema {
    pub fn has_strategy(&self, strategy: &str) -> bool {
        self.strategies.as_ref().is_some_and(|all| all.split(',').any(|it| it == strategy))
    }

    fn to_protobuf(&self) -> Vec<u8> {
        let texts = [(1, &self.reference), (2, &self.format), (4, &self.description)];
        let mut fields: Vec<_> = texts.into_iter().filter_map(|(tag, text)| Some(field(tag, text.as_ref()?))).collect();
        fields.extend(self.required.iter().map(|name| field(19, name)));
        fields.extend(self.additional_properties.iter().map(|additional| match additional {
            Additional::Schema(schema) => field(21, field(1, schema.to_protobuf())),
            Additional::Allowed(allowed) => field(21, [2 << 3, u8::from(*allowed)]),
        }));
        fields.extend(self.kind.iter().map(|kind| field(22, field(1, kind))));
        fields.extend(self.items.iter().map(|items| field(23, field(1, items.to_protobuf()))));
        fields.extend(self.properties.iter().map(|properties| field(25, named(properties))));
        for (name, value) in [
            (KIND, json!(Some(&self.kinds).filter(|kinds| !kinds.is_empty()))),
            ("x-kubernetes-patch-strategy", json!(self.strategies)),
            ("x-kubernetes-patch-merge-key", json!(self.merge_key)),
        ] {
            fields.extend((!value.is_null()).then(|| field(31, extension(name, &value))));
        }
        fields.concat()
    }
}

/// A protobuf field that holds a string or a message.
fn field(tag: u32, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut bytes);
    encode_varint(value.as_ref().len() as u64, &mut bytes);
    bytes.extend_from_slice(value.as_ref());
    bytes
}

fn pair(name: &str, value: Vec<u8>) -> Vec<u8> {
    [field(1, name), field(2, value)].concat()
}

/// An extension's value is YAML text, and JSON is valid YAML.
fn extension(name: &str, value: &Value) -> Vec<u8> {
    pair(name, field(2, value.to_string()))
}

fn named(schemas: &Schemas) -> Vec<u8> {
    Vec::from_iter(schemas.iter().map(|(name, schema)| field(1, pair(name, schema.to_protobuf())))).concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// serde_json can skip a value that is nested this deep, but fails if it has to buffer one.
    #[test]
    fn what_a_schema_does_not_need_is_not_copied() {
        let values = format!(r#"{{"type": "string", "example": {}{}}}"#, "[".repeat(200), "]".repeat(200));
        let text = format!(r#"{{"definitions": {{"map": {{"additionalProperties": {values}}}}}}}"#);
        let document: Document = serde_json::from_str(&text).unwrap();
        assert_eq!(document.field(&document.definitions["map"], "any").unwrap().kind.as_deref(), Some("string"));
    }
}

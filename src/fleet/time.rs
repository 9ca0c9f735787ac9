//! Moments and durations as the operator API and the stored records write them.

use std::{borrow::Cow, fmt, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{identity::unix_now, text};

/// The last millisecond that RFC 3339 can write.
const LATEST_MILLIS: u64 = 253_402_300_799_999;

/// A moment by the root's clock, to the millisecond. In JSON, RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Timestamp(u64);

impl Timestamp {
    pub fn now() -> Self {
        Self::from_unix(unix_now())
    }

    pub fn from_unix(time: Duration) -> Self {
        Self(u64::try_from(time.as_millis()).unwrap_or(u64::MAX).min(LATEST_MILLIS))
    }

    pub fn unix(self) -> Duration {
        Duration::from_millis(self.0)
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self::from_unix(self.unix().saturating_add(duration))
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        self.unix().saturating_sub(earlier.unix())
    }
}

/// To the second, for people.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + self.unix()).fmt(f)
    }
}

impl From<Timestamp> for String {
    fn from(moment: Timestamp) -> Self {
        humantime::format_rfc3339_millis(std::time::UNIX_EPOCH + moment.unix()).to_string()
    }
}

impl TryFrom<String> for Timestamp {
    type Error = String;

    fn try_from(moment: String) -> Result<Self, String> {
        let time =
            humantime::parse_rfc3339(&moment).ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        time.map(Self::from_unix)
            .ok_or_else(|| format!("\"{}\" is not a time in UTC such as 2030-01-31T12:00:00Z", text::line(&moment)))
    }
}

impl JsonSchema for Timestamp {
    fn schema_name() -> Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "date-time" })
    }
}

/// A duration. In JSON, a text such as `500ms` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(span: String) -> Result<Self, String> {
        humantime::parse_duration(&span)
            .map(Self)
            .map_err(|_| format!("\"{}\" is not a duration such as 500ms, 15s, 1h30m or 7d", text::line(&span)))
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["500ms", "15s", "1h30m", "7d"] })
    }
}

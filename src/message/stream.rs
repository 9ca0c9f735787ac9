//! The payloads that open gateway and forwarded streams.

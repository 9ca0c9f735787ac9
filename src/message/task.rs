//! The payloads of queued tasks.

//! Queued tasks.

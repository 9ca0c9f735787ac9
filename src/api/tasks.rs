//! The routes of queued tasks.

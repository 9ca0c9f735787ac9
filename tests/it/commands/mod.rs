//! The command line, settings, the demo and queued tasks.

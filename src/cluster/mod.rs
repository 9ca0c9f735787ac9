//! The links down.

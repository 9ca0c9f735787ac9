//! What only the root does.

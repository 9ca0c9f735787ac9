//! One websocket link between a child and its parent, and its multiplexer.

pub mod carrier;

//! The destinations that this cluster offers.

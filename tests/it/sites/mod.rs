//! Destinations, the gateway and forwarding.

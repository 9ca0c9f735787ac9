//! The byte stream under a link: DNS, TCP, and any proxy or ingress on the way.

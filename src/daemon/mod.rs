//! Settings in, running process out: wiring, signals, shutdown, metrics and health.

//! Starts and stops what the tests need.

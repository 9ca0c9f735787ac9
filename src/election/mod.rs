//! The lock that elects one root as the leader.

//! Stores, leader election, backups and custom resources.

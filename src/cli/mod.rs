//! Flags, subcommands, tables and JSON. It reaches a running root through the operator API only.

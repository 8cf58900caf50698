//! The command line: arguments and rendering. `ARCHITECTURE.md` has the map of the other crates.
//!
//! The library exists for the `gateway` binary and its tests, and is not a stable interface.

pub mod cli;

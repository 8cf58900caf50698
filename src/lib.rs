//! One lazy MCP server in place of all the others. `ARCHITECTURE.md` has the map.
//!
//! The library exists for the `gateway` binary, and is not a stable interface. Each module below
//! depends only on those listed after it.

pub mod cli;

mod agent;
mod orchestrator;

mod built_in;
mod journal;
mod serve;

mod hosts;
mod router;

mod catalog;

mod embedding;
mod script;
mod upstream;

mod hooks;
mod oauth;

mod web_client;

mod config;

mod acp;
mod data;
mod editor;
mod protocol;
mod shell;

mod transaction;

mod files;
mod wire;

mod clock;
mod platform;
mod problem;
mod sync;

#[cfg(test)]
mod fuzz;

/// Property tests draw the same cases on every run, unless `PROPTEST_RNG_SEED` is set.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

//! The benchmarks of `docs/performance.md`. Linux only, since CPU and memory are read from `/proc`.
//!
//! `cargo bench -- [NAME [ARGUMENT…]] [--docs]`. With no name, all run that need no data. `--docs`
//! writes each table into the docs, and `GATEWAY` may name another binary to measure.
#![expect(clippy::disallowed_methods, clippy::print_stderr, reason = "this is not the product")]
#![expect(clippy::print_stdout, reason = "the tables are the product")]

mod agent;
mod features;
mod link;
#[path = "../tests/mock/main.rs"]
mod mock;
mod relay;
mod runs;
mod search;
mod table;
mod workbench;

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

fn main() {
    let args = Vec::from_iter(std::env::args().skip(1).filter(|arg| !arg.starts_with("--")));
    match Vec::from_iter(args.iter().map(String::as_str))[..] {
        // This program is also every server, agent and model that the gateway is given.
        [script, ..] if script.ends_with(".mock") => mock::main(),
        [] => {
            relay::run();
            features::run("");
            features::stalls::run();
            runs::run();
            agent::run();
        }
        ["relay"] => relay::run(),
        ["features"] => features::run(""),
        ["features", filter] => features::run(filter),
        ["stalls"] => features::stalls::run(),
        ["runs"] => runs::run(),
        ["agent"] => agent::run(),
        ["search", data, ref options @ ..] => search::run(data.as_ref(), options),
        _ => {
            eprintln!("Name one of: relay, features [FILTER], stalls, runs, agent, search DATA");
            std::process::exit(2);
        }
    }
}

/// The path of the binary that is measured.
fn gateway() -> String {
    let named = std::env::var("GATEWAY").unwrap_or(env!("CARGO_BIN_EXE_gateway").into());
    std::fs::canonicalize(named).unwrap().display().to_string()
}

/// A command that knows nothing of this machine but a scratch home.
fn command_in(home: &Path, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", home).env("PATH", "/usr/bin:/bin").current_dir(home);
    command
}

fn median<T: PartialOrd>(samples: impl IntoIterator<Item = T>) -> T {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(|a, b| a.partial_cmp(b).unwrap());
    samples.swap_remove(samples.len() / 2)
}

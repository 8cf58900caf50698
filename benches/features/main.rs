//! What each feature costs at its usual size and at ten times it, by each way in.
//!
//! `cargo bench --bench features [-- FILTER]`. `GATEWAY` may name another binary to measure. Linux
//! only, since CPU is read from `/proc`.
#![expect(clippy::print_stdout, reason = "the table is the product")]

mod features;
mod home;
mod host;
#[path = "../../tests/mock/main.rs"]
mod mock;

use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::features::{FEATURES, Task, Way};
use self::home::Home;
use self::host::Host;

const MIN_ROUNDS: usize = 3;
const MIN_TIME: Duration = Duration::from_millis(300);

/// Doing a task once.
struct Round {
    time: Duration,
    cpu: Duration,
    replies: Vec<String>,
}

fn main() {
    if std::env::args().any(|arg| arg.ends_with(".mock")) {
        return mock::main();
    }
    // Each HTTP client takes a descriptor.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();

    println!("| Feature | Size | stdio: time (CPU) | HTTP: time (CPU) | CLI: time (CPU) |");
    println!("|---|---|---:|---:|---:|");
    for feature in FEATURES.iter().filter(|it| it.name.contains(&filter)) {
        for (name, size) in [(feature.name, feature.usual), ("", feature.usual * 10)] {
            let task = (feature.task)(size);
            let home = Home::new(&task);
            let cells = Way::ALL.map(|way| match way {
                _ if !feature.ways.contains(&way) => String::new(),
                Way::Cli => measure(&task, || home.run(&task.command)),
                Way::Stdio | Way::Http => {
                    let mut host = Host::connect(&home, way, &task);
                    measure(&task, || host.ask(&task))
                }
            });
            println!("| {name} | {size} {} | {} |", feature.unit, cells.join(" | "));
        }
    }
}

/// The median time and the mean CPU, which the kernel counts too coarsely for a median.
fn measure(task: &Task, mut round: impl FnMut() -> Round) -> String {
    let mut checked_round = || {
        let Round { time, cpu, replies } = round();
        let (text, times) = &task.expected;
        for reply in replies {
            assert_eq!(reply.matches(text).count(), *times, "of {text:.40} in {reply:.600}");
        }
        (time, cpu)
    };
    // This one starts the server.
    checked_round();
    let (began, mut rounds) = (Instant::now(), Vec::new());
    while rounds.len() < MIN_ROUNDS || began.elapsed() < MIN_TIME {
        rounds.push(checked_round());
    }
    rounds.sort();
    let cpu = rounds.iter().map(|(_, cpu)| cpu).sum::<Duration>() / rounds.len() as u32;
    format!("{} ({})", show(rounds[rounds.len() / 2].0), show(cpu))
}

fn show(duration: Duration) -> String {
    match duration.as_micros() {
        micros @ ..1000 => format!("{micros} µs"),
        micros @ ..100_000 => format!("{:.1} ms", micros as f64 / 1e3),
        _ => format!("{} ms", duration.as_millis()),
    }
}

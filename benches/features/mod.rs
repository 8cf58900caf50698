//! What each feature costs at its usual size and at ten times it, by each way in.

mod home;
mod host;
pub mod stalls;
mod tasks;

use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::home::Home;
use self::host::Hosts;
use self::tasks::{FEATURES, Task, Way};
use crate::table::{self, Table};

const MIN_ROUNDS: usize = 3;
const MIN_TIME: Duration = Duration::from_millis(300);

/// Doing a task once.
struct Round {
    time: Duration,
    cpu: Duration,
    replies: Vec<Vec<u8>>,
}

pub fn run(filter: &str) {
    // Each HTTP client takes a descriptor.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();

    let mut table = Table::new(2, &["Feature", "Size", "stdio", "HTTP", "Command line"]);
    for feature in FEATURES.iter().filter(|it| it.name.contains(filter)) {
        for (name, size) in [(feature.name, feature.usual), ("", feature.usual * 10)] {
            let task = (feature.task)(size);
            let home = Home::new(&task);
            let cells = Way::ALL.map(|way| match way {
                _ if !feature.ways.contains(&way) => String::new(),
                Way::Cli => measure(&task, || home.run(&task.command)),
                Way::Stdio | Way::Http => {
                    let mut hosts = Hosts::connect(&home, way, &task);
                    measure(&task, || hosts.ask(&task))
                }
            });
            table.add([name.into(), format!("{size} {}", feature.unit)].into_iter().chain(cells));
        }
    }
    if filter.is_empty() {
        table.publish();
    }
}

/// The median time and the mean CPU, which the kernel counts too coarsely for a median.
fn measure(task: &Task, mut round: impl FnMut() -> Round) -> String {
    let mut checked_round = || {
        let Round { time, cpu, replies } = round();
        let (text, times) = &task.expected;
        for reply in replies.iter().map(|reply| String::from_utf8_lossy(reply)) {
            assert_eq!(reply.matches(text).count(), *times, "of {text:.40} in {reply:.600}");
        }
        (time.as_secs_f64(), cpu.as_secs_f64())
    };
    // This one starts the server.
    checked_round();
    let (began, mut rounds) = (Instant::now(), Vec::new());
    while rounds.len() < MIN_ROUNDS || began.elapsed() < MIN_TIME {
        rounds.push(checked_round());
    }
    let cpu = rounds.iter().map(|(_, cpu)| cpu).sum::<f64>() / rounds.len() as f64;
    format!("{} ({})", table::time(crate::median(rounds).0), table::time(cpu))
}

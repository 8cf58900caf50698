//! What a call costs through the gateway, beside a bare pipe and its peers, in one run.
//!
//! `cargo bench --bench relay [-- FILTER]`. Peers on `PATH` are included. Linux only, since CPU
//! and memory are read from `/proc`.
#![expect(clippy::print_stdout, reason = "the table is the product")]

mod contender;
mod link;
#[path = "../../tests/mock/main.rs"]
mod mock;
mod process;

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::contender::Contender;
use self::process::Running;

const ROUNDS: usize = 5;
/// A slow contender makes fewer calls.
const MAX_TIME: Duration = Duration::from_secs(1);

struct Workload {
    name: &'static str,
    arguments: Value,
    /// The least that a reply must hold, so that a quick error cannot pass for a result.
    reply_bytes: usize,
    calls: u32,
}

#[derive(Clone, Copy)]
struct Cost {
    time: Duration,
    cpu: Duration,
}

fn main() {
    if std::env::args().any(|arg| arg.ends_with(".mock")) {
        return mock::main();
    }
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    let folder = tempfile::tempdir().unwrap();
    let mut contenders = Contender::all(folder.path());
    contenders.retain(|it| it.is_baseline || it.name.contains(&filter));
    let workloads = workloads();

    // Taking turns spreads the machine's moods evenly over the contenders.
    let mut samples = vec![vec![Vec::new(); workloads.len()]; contenders.len()];
    let mut resident = vec![0; contenders.len()];
    let mut starts = vec![Vec::new(); contenders.len()];
    for _ in 0..ROUNDS {
        for (row, contender) in contenders.iter().enumerate() {
            let mut running = Running::start(contender);
            starts[row].push(Cost { time: running.start_time, cpu: running.cpu() });
            for (column, workload) in workloads.iter().enumerate() {
                samples[row][column].push(measure(&mut running, contender, workload));
                if column == 0 {
                    resident[row] = running.resident_bytes();
                }
            }
        }
    }

    let headings: Vec<_> = workloads.iter().map(|it| format!("{}: CPU", it.name)).collect();
    println!("| | 100 B: added time | {} | Start | Resident |", headings.join(" | "));
    println!("|---|{}", "---:|".repeat(workloads.len() + 3));
    let direct = median(&samples[0][0], |cost| cost.time);
    for (row, (contender, samples)) in contenders.iter().zip(&samples).enumerate().skip(1) {
        let added = show(median(&samples[0], |cost| cost.time).saturating_sub(direct));
        let cpu: Vec<_> =
            samples.iter().map(|costs| show(median(costs, |cost| cost.cpu))).collect();
        println!(
            "| {} | {added} | {} | {} | {:.1} MB |",
            contender.name,
            cpu.join(" | "),
            show(median(&starts[row], |cost| cost.time)),
            resident[row] as f64 / 1e6
        );
    }
}

fn workloads() -> [Workload; 4] {
    const MEGABYTE: usize = 1_000_000;
    let steps = |kind: &str, bytes: usize| json!({"steps": [{kind: bytes}]});
    let upload = json!({"steps": [{"text": 100}], "content": "One \"line\" of a file.\n".repeat(MEGABYTE / 25)});
    [
        Workload { name: "100 B", arguments: steps("text", 100), reply_bytes: 100, calls: 5000 },
        Workload {
            name: "1 MB of text",
            arguments: steps("text", MEGABYTE),
            reply_bytes: MEGABYTE,
            calls: 60,
        },
        Workload {
            name: "1 MB of rows",
            arguments: steps("rows", MEGABYTE),
            reply_bytes: MEGABYTE,
            calls: 20,
        },
        Workload { name: "1 MB argument", arguments: upload, reply_bytes: 100, calls: 60 },
    ]
}

fn measure(running: &mut Running, contender: &Contender, workload: &Workload) -> Cost {
    let params = (contender.call)(&workload.arguments).to_string();
    let call = |running: &mut Running| {
        let reply = running.request("tools/call", &params);
        let head = String::from_utf8_lossy(&reply[..reply.len().min(400)]);
        assert!(
            reply.len() >= workload.reply_bytes && (head.contains("quick") || head.contains("Ada")),
            "{head}"
        );
    };
    let repeat = |running: &mut Running, calls: u32, time: Duration| {
        let (began, mut made) = (Instant::now(), 0);
        while made < calls && began.elapsed() < time {
            call(running);
            made += 1;
        }
        made
    };
    repeat(running, workload.calls / 10, MAX_TIME / 10);
    let (cpu, began) = (running.cpu(), Instant::now());
    let calls = repeat(running, workload.calls, MAX_TIME);
    Cost { time: began.elapsed() / calls, cpu: running.cpu().saturating_sub(cpu) / calls }
}

fn median(costs: &[Cost], pick: impl Fn(&Cost) -> Duration) -> Duration {
    let mut values: Vec<_> = costs.iter().map(pick).collect();
    values.sort();
    values[values.len() / 2]
}

fn show(duration: Duration) -> String {
    match duration.as_micros() {
        micros @ ..1000 => format!("{micros} µs"),
        micros => format!("{:.1} ms", micros as f64 / 1e3),
    }
}

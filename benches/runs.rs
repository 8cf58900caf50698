//! What the orchestrator itself costs, with a worker that answers at once.
//!
//! `cargo bench --bench runs`. Each figure is the median of several runs of `gateway run`.
#![expect(clippy::print_stdout, reason = "the table is the product")]

#[path = "../tests/mock/main.rs"]
mod mock;
mod workbench;

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::workbench::Workbench;

const MORE_STEPS: u32 = 10;
const SLICE_MILLISECONDS: [u64; 3] = [1000, 1500, 2000];

struct Project {
    bench: Workbench,
    rounds: usize,
}

fn main() {
    if std::env::args().any(|arg| arg.ends_with(".mock")) {
        return mock::main();
    }
    println!(
        "| Files | Isolation | A task and its check | Each further worker | Each further check | Three slices of 1, 1.5 and 2 s |"
    );
    println!("|---:|---|---:|---:|---:|---:|");
    for (files, rounds) in [(20, 7), (50_000, 3)] {
        let project = Project::new(files, rounds);
        let (work, check) = (json!({"kind": "agent"}), json!({"kind": "check"}));
        let times = |steps: &[&Value], more| {
            (0..=more).flat_map(|_| steps).map(|&it| it.clone()).collect::<Vec<_>>()
        };
        let (task, isolation) = project.time(times(&[&work, &check], 0), &[]);
        let workers =
            project.time([times(&[&work], MORE_STEPS), vec![check.clone()]].concat(), &[]).0;
        let pairs = project.time(times(&[&work, &check], MORE_STEPS), &[]).0;
        let slices =
            vec![json!({"kind": "agent", "each": "slice"}), json!({"kind": "merge", "back": "0"})];
        let slices = project.time(slices, &["--plan", "../plan.json"]).0;
        let each = |more: Duration, less| more.saturating_sub(less) / MORE_STEPS;
        let cells = [task, each(workers, task), each(pairs, workers), slices]
            .map(|it| format!("{} ms", it.as_millis()));
        println!("| {files} | {isolation} | {} |", cells.join(" | "));
    }
}

impl Project {
    fn new(files: usize, rounds: usize) -> Self {
        let bench = Workbench::new(files, 20);
        let report = json!({"report": {"status": "done", "summary": "Done."}});
        let of_slice = |time| json!({"when": [format!("other workers'.\n\n### {time}:")], "do": [{"sleep": time}, {"sh": format!("echo >{time}")}, report]});
        let rules = SLICE_MILLISECONDS
            .map(of_slice)
            .into_iter()
            .chain([json!({"do": [{"sh": "echo >>log"}, report]})]);
        bench.write("agent.mock", &json!({"agent": Value::from_iter(rules)}).to_string());
        let slice = |time: u64| json!({"id": time.to_string(), "objective": "x", "files": [time.to_string()], "steps": ["x"], "verification": ["x"]});
        bench.write(
            "plan.json",
            &json!({"track": "feature", "objective": "x", "slices": SLICE_MILLISECONDS.map(slice)})
                .to_string(),
        );
        let worker = json!({"command": std::env::current_exe().unwrap(), "args": [bench.path("agent.mock")]});
        bench.configure(json!({"workers": {"mock": worker}}));
        Self { bench, rounds }
    }

    /// Also gives the isolation that was in force.
    fn time(&self, mut steps: Vec<Value>, options: &[&str]) -> (Duration, String) {
        steps
            .iter_mut()
            .enumerate()
            .for_each(|(number, step)| step["id"] = number.to_string().into());
        self.bench
            .write(".config/gateway/workflows/bench.json", &json!({"steps": steps}).to_string());
        let run = |_| {
            let began = Instant::now();
            let output = self
                .bench
                .gateway(&["run", "--json", "--workflow", "bench", "Go"])
                .args(options)
                .output()
                .unwrap();
            let (took, result) = (
                began.elapsed(),
                serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default(),
            );
            assert_eq!(result["state"], "ready", "{}", String::from_utf8_lossy(&output.stderr));
            (took, result["isolation"].as_str().unwrap().to_owned())
        };
        let mut samples: Vec<_> = (0..self.rounds).map(run).collect();
        samples.sort();
        samples.swap_remove(self.rounds / 2)
    }
}

//! What the built-in agent sends and holds, against a scripted model, and beside OpenCode.
//! OpenCode is included if it is on `PATH`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::table::{self, Table};
use crate::workbench::Workbench;

const TURNS: usize = 60;
const ROUNDS: usize = 5;

struct Replay {
    requests: Vec<Value>,
    log: String,
    /// From `gateway run` to the first request.
    start: Duration,
    /// The most that the run's processes held together.
    memory: u64,
}

pub fn run() {
    let headings = ["Context window", "Input", "Cacheable prefix", "Pruned"];
    let mut table =
        Table::new(0, &[&headings[..], &["Input that pruning saved", "Compactions"]].concat());
    for window in [200_000, 64_000, 32_000] {
        let worker = |url: &str| json!({"provider": "anthropic", "model": "m", "baseUrl": url, "contextWindow": window});
        let Replay { requests, log, .. } = replay(long_task(), &worker);
        let texts: Vec<_> = requests.iter().map(in_cache_order).collect();
        let shared = |pair: &[String]| {
            pair[0].bytes().zip(pair[1].bytes()).take_while(|(a, b)| a == b).count()
        };
        let (all, cacheable) = (
            texts.iter().map(String::len).sum::<usize>(),
            texts.windows(2).map(shared).sum::<usize>(),
        );
        // What was pruned would have been sent in each request until the next compaction.
        let (mut pruned, mut absent, mut saved) = (0, 0, 0);
        for line in log.lines() {
            let tokens = line
                .strip_prefix("[Pruned ")
                .and_then(|it| it.split(' ').next()?.parse::<usize>().ok())
                .unwrap_or(0);
            (pruned, absent) =
                (pruned + tokens, if line == "[Compacted]" { 0 } else { absent + tokens });
            saved += if line.ends_with(": usage") { absent } else { 0 };
        }
        let (share, compactions) =
            (100.0 * cacheable as f64 / all as f64, log.matches("[Compacted]").count());
        let [window, input, pruned, saved, compactions] =
            [window, all / 4, pruned, saved, compactions].map(|it| it.to_string());
        table.add([window, input, format!("{share:.1}%"), pruned, saved, compactions]);
    }
    table.publish();

    let start = "From `gateway run` to the first request";
    let mut table = Table::new(1, &["Worker", start, "Memory (`Pss`)", "Requests"]);
    table.add(short_task(
        "Built-in",
        "path",
        "_file",
        &|url| json!({"provider": "openai", "model": "m", "baseUrl": url}),
    ));
    if let Ok(program) = which::which("opencode") {
        table.add(short_task("OpenCode", "filePath", "", &|url| {
            let provider = json!({"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}, "models": {"m": {"tool_call": true}}});
            let config = json!({"model": "own/m", "enabled_providers": ["own"], "provider": {"own": provider}, "agent": {"title": {"disable": true}}});
            let mut env = Value::from_iter(
                ["MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"]
                    .map(|it| (format!("OPENCODE_DISABLE_{it}"), "1")),
            );
            env["OPENCODE_CONFIG_CONTENT"] = config.to_string().into();
            json!({"command": program, "env": env})
        }));
    }
    table.publish();
}

/// Explores, and then goes round reading, editing and testing a few files.
fn long_task() -> Vec<Value> {
    let turn = |number: usize| {
        let path = format!("0/{}.txt", number / 6 % 4);
        let (tool, arguments) = match number % 6 {
            0 => ("search", json!({"pattern": format!("Line 1?{} of", number / 6)})),
            1 => ("list", json!({"glob": format!("*{}*", number / 6)})),
            2 | 5 => ("read_file", json!({"path": path})),
            3 => (
                "edit_file",
                json!({"path": path, "old_string": format!("Line {number} of"), "new_string": "Changed in"}),
            ),
            _ => ("shell", json!({"command": format!("seq -f 'test %g ... ok' {}", 60 + number)})),
        };
        json!({"text": "Next I will look at this.", "calls": [[tool, arguments]]})
    };
    (0..TURNS - 1).map(turn).collect()
}

/// Reads, writes and reports. `key` and `ending` are how the worker names a path and its file tools.
fn short_task(name: &str, key: &str, ending: &str, worker: &dyn Fn(&str) -> Value) -> [String; 4] {
    let call = |tool: &str, arguments| json!({"calls": [[format!("{tool}{ending}"), arguments]]});
    let turns = vec![
        call("read", json!({key: "0/0.txt"})),
        call("write", json!({key: "new.txt", "content": "New\n"})),
    ];
    let replays: Vec<_> = (0..ROUNDS).map(|_| replay(turns.clone(), worker)).collect();
    let median = |pick: fn(&Replay) -> f64| crate::median(replays.iter().map(pick));
    let bytes = median(|it| it.requests.iter().map(|it| it.to_string().len() as f64).sum());
    [
        name.into(),
        table::time(median(|it| it.start.as_secs_f64())),
        table::size(median(|it| it.memory as f64 * 1024.0)),
        format!("{:.0} kB in {}", bytes / 1e3, replays[0].requests.len()),
    ]
}

fn replay(mut turns: Vec<Value>, worker: &dyn Fn(&str) -> Value) -> Replay {
    let bench = Workbench::new(20, 400);
    // The pause is for its memory to be read.
    turns.push(json!({"sleep": 300, "calls": [["worker__report", {"status": "done", "summary": "Done."}]]}));
    turns.push(json!({"text": "Done."}));
    let (journal, summary) = (bench.path("journal"), json!({"text": "A note. ".repeat(500)}));
    bench.write(
        "model.mock",
        &json!({"http": {}, "journal": journal, "model": {"turns": turns, "summary": summary}})
            .to_string(),
    );
    let mut model = std::process::Command::new(std::env::current_exe().unwrap());
    let mut model = model
        .arg(bench.path("model.mock"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let url = BufReader::new(model.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let entry = worker(&url.replace("/mcp", "/v1"));
    let name = if entry["provider"].is_null() { "opencode" } else { "own" };
    bench.configure(json!({"workers": {name: entry}, "languageServers": []}));

    let (began, unused) = (Instant::now(), journal.metadata().unwrap().len());
    let mut run = bench
        .gateway(&["run", "-w", "task", "Go"])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while journal.metadata().unwrap().len() == unused && run.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(1));
    }
    let (start, mut memory) = (began.elapsed(), 0);
    while run.try_wait().unwrap().is_none() {
        memory = memory.max(kilobytes_of_engine(&run));
        std::thread::sleep(Duration::from_millis(50));
    }
    model.wait().unwrap();
    let log = String::from_utf8(
        bench.gateway(&["runs", "show", "--view", "log"]).output().unwrap().stdout,
    )
    .unwrap();
    // A compaction forgets what was read, so the script's next edit may be refused.
    let errors = Vec::from_iter(log.split("Error:").skip(1).map(|it| format!("{it:.200}")));
    assert!(errors.len() <= log.matches("[Compacted]").count(), "{errors:?}");
    assert!(run.wait().unwrap().success(), "{}", &log[log.floor_char_boundary(log.len() / 2)..]);
    let entries = fs::read_to_string(journal).unwrap();
    let requests = entries
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok()?.get("request").cloned());
    Replay { requests: requests.collect(), log, start, memory }
}

/// The proportional set size of the engine, the worker, and all that those started.
fn kilobytes_of_engine(follower: &Child) -> u64 {
    let read = |pid: &str, file: &str| {
        fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
    };
    let children = |pid: &str| {
        let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let lists: String = tasks
            .map(|it| read(pid, &format!("task/{}/children", it.file_name().display())))
            .collect();
        lists.split_whitespace().map(String::from).collect::<Vec<_>>()
    };
    // The engine is nobody's child, so it is known by its command and its folder.
    let folder = |pid: &str| fs::read_link(format!("/proc/{pid}/cwd")).ok();
    let project = folder(&follower.id().to_string());
    let mut unvisited: Vec<_> = (fs::read_dir("/proc").unwrap().flatten())
        .map(|entry| entry.file_name().display().to_string())
        .filter(|pid| read(pid, "cmdline").contains("run-helper") && folder(pid) == project)
        .collect();
    let mut sum = 0;
    while let Some(pid) = unvisited.pop() {
        unvisited.extend(children(&pid));
        sum += read(&pid, "smaps_rollup")
            .split("Pss:")
            .nth(1)
            .and_then(|it| it.split_whitespace().next()?.parse().ok())
            .unwrap_or(0);
    }
    sum
}

/// A request as the provider's cache reads it: tools, system, and then each block, less the marks.
fn in_cache_order(request: &Value) -> String {
    let blocks = request["messages"].as_array().unwrap().iter().flat_map(
        |message| match &message["content"] {
            Value::Array(blocks) => blocks.clone(),
            text => vec![json!({"type": "text", "text": text})],
        },
    );
    let unmarked = blocks.map(|mut block| {
        block.as_object_mut().unwrap().shift_remove("cache_control");
        block.to_string()
    });
    format!("{}{}{}", request["tools"], request["system"], unmarked.collect::<String>())
}

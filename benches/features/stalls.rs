//! How long a call is held up by something that has nothing to do with it.

use std::fs::{self, File};
use std::net::TcpListener;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::home::{Home, Process};
use super::tasks::{TOOLS_EACH, Task};
use crate::link::Link;
use crate::table::{self, Table};

const TOOLS: usize = 3000;
const SESSIONS: usize = 256;
/// Long enough for the gateway to notice a new config.
const PERIOD: Duration = Duration::from_secs(3);

pub fn run() {
    let mut task = Task::text(100);
    task.servers = TOOLS / TOOLS_EACH;
    let home = Home::new(&task);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let _gateway =
        Process::piped(&mut home.gateway(&["serve", "--no-auth", "--http", &port.to_string()]));
    let mut links = Vec::from_iter((0..SESSIONS).map(|_| Link::http(port, "/mcp")));
    for link in &mut links {
        link.greet();
        link.ask("tools/list", "{}");
    }
    let [caller, other, ..] = &mut links[..] else { unreachable!() };
    caller.ask(task.method, &task.params.to_string());

    let mut table = Table::new(1, &["Meanwhile", "Median call", "Slowest call"]);
    table.add(measure("Nothing", caller, &task));

    let state = home.path("../../.local/state/gateway");
    let folders = [state.join("definitions"), state].map(|it| fs::read_dir(it).unwrap());
    let files = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let locks = files.filter(|path| path.extension().is_some_and(|it| it == "lock"));
    let locks = Vec::from_iter(locks.map(|path| File::open(path).unwrap()));
    for lock in &locks {
        lock.lock().unwrap();
    }
    table.add(measure("Another process holds the state's locks", caller, &task));
    drop(locks);

    let mut config: Value =
        serde_json::from_reader(File::open(home.path("config.json")).unwrap()).unwrap();
    config["mcpServers"]["flood"] = json!({"command": "yes"});
    home.write("config.json", &config);
    table.add(measure("The config is reloaded", caller, &task));

    let request = other.request("tools/call", r#"{"name":"flood__any"}"#);
    other.send(&request);
    table.add(measure("A server floods its stdout", caller, &task));
    table.publish();
}

fn measure(disturbance: &str, link: &mut Link, task: &Task) -> [String; 3] {
    let (began, params, mut times) = (Instant::now(), task.params.to_string(), Vec::new());
    while began.elapsed() < PERIOD {
        let asked = Instant::now();
        let reply = String::from_utf8_lossy(link.ask(task.method, &params));
        times.push(asked.elapsed().as_secs_f64());
        assert_eq!(reply.matches(&task.expected.0).count(), task.expected.1, "{reply:.600}");
    }
    let slowest = times.iter().copied().fold(0.0, f64::max);
    [disturbance.into(), table::time(crate::median(times)), table::time(slowest)]
}

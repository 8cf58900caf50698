//! A contender that is running: calling it, and reading what it has used.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::Contender;
use super::link::Link;

pub struct Running {
    /// From its launch to its first list of tools.
    pub start_time: Duration,
    child: Child,
    link: Option<Link>,
    last_id: u64,
}

impl Running {
    pub fn start(contender: &Contender) -> Self {
        let mut command = Command::new(which::which(&contender.command[0]).unwrap());
        command.args(&contender.command[1..]).current_dir(&contender.home);
        command.env_clear().env("HOME", &contender.home).env("PATH", "/usr/bin:/bin");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let began = Instant::now();
        let mut child = command.spawn().unwrap();
        let link = contender
            .port
            .map_or_else(|| Link::stdio(&mut child), |port| Link::http(port, contender.path));
        let mut running = Self { start_time: Duration::ZERO, child, link: Some(link), last_id: 0 };
        let client = r#"{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}"#;
        running.request("initialize", client);
        let initialized = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
        running.link.as_mut().unwrap().exchange(initialized.into(), false);
        running.request("tools/list", "{}");
        running.start_time = began.elapsed();
        running
    }

    pub fn request(&mut self, method: &str, params: &str) -> &[u8] {
        self.last_id += 1;
        let id = self.last_id;
        let request =
            format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#);
        self.link.as_mut().unwrap().exchange(request, true)
    }

    /// Time on a CPU so far, in all of its threads.
    pub fn cpu(&self) -> Duration {
        let tasks = self.own_processes().into_iter().flat_map(|pid| per_task(pid, "schedstat"));
        Duration::from_nanos(tasks.map(|stat| number(&stat, 0)).sum())
    }

    pub fn resident_bytes(&self) -> u64 {
        let pages = |pid| number(&fs::read_to_string(format!("/proc/{pid}/statm")).unwrap(), 1);
        self.own_processes().into_iter().map(pages).sum::<u64>() * 4096
    }

    /// It and its descendants, less the mock.
    fn own_processes(&self) -> Vec<u32> {
        let (mut found, mut unvisited) = (Vec::new(), vec![self.child.id()]);
        while let Some(pid) = unvisited.pop() {
            let children = per_task(pid, "children").join(" ");
            unvisited
                .extend(children.split_whitespace().map(|child| child.parse::<u32>().unwrap()));
            if fs::read_link(format!("/proc/{pid}/exe"))
                .is_ok_and(|it| it != std::env::current_exe().unwrap())
            {
                found.push(pid);
            }
        }
        found
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.link.take());
        std::thread::sleep(Duration::from_millis(200));
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn per_task(pid: u32, file: &str) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    tasks.filter_map(|task| fs::read_to_string(task.path().join(file)).ok()).collect()
}

fn number(line: &str, position: usize) -> u64 {
    line.split_whitespace().nth(position).unwrap().parse().unwrap()
}

//! A contender that is running: calling it, and reading what it has used.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use super::Contender;

pub struct Running {
    child: Child,
    output: BufReader<ChildStdout>,
    reply: Vec<u8>,
    last_id: u64,
}

impl Running {
    pub fn start(contender: &Contender) -> Self {
        let mut command = Command::new(which::which(&contender.command[0]).unwrap());
        command.args(&contender.command[1..]).current_dir(&contender.home);
        command.env_clear().env("HOME", &contender.home).env("PATH", "/usr/bin:/bin");
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let output = BufReader::with_capacity(1 << 16, child.stdout.take().unwrap());
        let mut running = Self { child, output, reply: Vec::new(), last_id: 0 };
        let client = r#"{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}"#;
        running.request("initialize", client);
        running.send(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#.into());
        running.request("tools/list", "{}");
        running
    }

    pub fn request(&mut self, method: &str, params: &str) -> &[u8] {
        self.last_id += 1;
        self.send(format!(
            r#"{{"jsonrpc":"2.0","id":{},"method":"{method}","params":{params}}}"#,
            self.last_id
        ));
        loop {
            self.reply.clear();
            assert!(self.output.read_until(b'\n', &mut self.reply).unwrap() > 0, "it has exited");
            if !self.reply.starts_with(br#"{"jsonrpc":"2.0","method""#) {
                return &self.reply;
            }
        }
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

    fn send(&mut self, mut line: String) {
        line.push('\n');
        self.child.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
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
        drop(self.child.stdin.take());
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

//! A contender that is running: calling it, and reading what it has used.

use std::fs;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use super::Contender;
use crate::link::Link;

pub struct Running {
    /// From its launch to its first list of tools.
    pub start_time: Duration,
    child: Child,
    link: Option<Link>,
}

impl Running {
    pub fn start(contender: &Contender) -> Self {
        let program = which::which(&contender.command[0]).unwrap();
        let mut command = crate::command_in(&contender.home, program);
        command.args(&contender.command[1..]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let began = Instant::now();
        let mut child = command.spawn().unwrap();
        let mut link = contender
            .port
            .map_or_else(|| Link::stdio(&mut child), |port| Link::http(port, contender.path));
        link.greet();
        link.ask("tools/list", "{}");
        Self { start_time: began.elapsed(), child, link: Some(link) }
    }

    pub fn link(&mut self) -> &mut Link {
        self.link.as_mut().unwrap()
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

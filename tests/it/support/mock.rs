use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::eventually;

/// A script for the mock server, and the journal of what happened to it.
pub struct Mock {
    pub script: PathBuf,
    journal: PathBuf,
    /// A mock on HTTP is started by the test, and ends when its stdin closes.
    remote: Option<(Child, String)>,
}

impl Mock {
    pub fn program() -> PathBuf {
        let path = Path::new(env!("CARGO_BIN_EXE_gateway")).with_file_name("examples/mock-server");
        assert!(path.exists(), "run `cargo build --example mock-server`, or plain `cargo test`");
        path
    }

    pub fn new(folder: &Path, name: &str, script: Value) -> Self {
        let [path, journal] =
            ["mock", "journal"].map(|ending| folder.join(format!("{name}.{ending}")));
        let mut mock = Self { script: path, journal, remote: None };
        let is_remote = script.get("http").is_some();
        mock.rewrite(script);
        if is_remote {
            let mut command = Command::new(Self::program());
            let mut child = command
                .arg(&mock.script)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let url =
                BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
            mock.remote = Some((child, url));
        }
        mock
    }

    /// Changes what its next launch does, without changing its command.
    pub fn rewrite(&self, mut script: Value) {
        script["journal"] = json!(self.journal);
        fs::write(&self.script, script.to_string()).unwrap();
    }

    pub fn url(&self) -> &str {
        &self.remote.as_ref().unwrap().1
    }

    pub fn entry(&self) -> Value {
        match &self.remote {
            Some((_, url)) => json!({"url": url}),
            None => json!({"command": Self::program(), "args": [self.script]}),
        }
    }

    pub fn entry_with(&self, more: Value) -> Value {
        let mut entry = self.entry();
        entry.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        entry
    }

    pub fn journal(&self) -> String {
        fs::read_to_string(&self.journal).unwrap_or_default()
    }

    /// The journal's lines that have this member.
    pub fn entries(&self, key: &str) -> Vec<Value> {
        let journal = self.journal();
        let lines = journal.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|line| line.get(key).is_some()).collect()
    }

    /// The process id of each launch so far.
    pub fn launches(&self) -> Vec<u64> {
        self.entries("launched").iter().map(|line| line["launched"].as_u64().unwrap()).collect()
    }

    pub fn received(&self, method: &str) -> Vec<Value> {
        self.entries("method").into_iter().filter(|message| message["method"] == method).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, method: &str) -> Value {
        eventually(method, || self.received(method).pop())
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        if let Some((child, _)) = &mut self.remote {
            let _ = child.wait();
        }
    }
}

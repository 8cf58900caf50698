//! A scratch home with a repository in it, for the benchmarks that start runs.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Workbench(TempDir);

impl Workbench {
    /// The files are `0/0.txt` and so on, a hundred to a folder.
    pub fn new(files: usize, lines: usize) -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        for file in 0..files {
            let text: String =
                (0..lines).map(|line| format!("    Line {line} of the file {file};\n")).collect();
            bench.write(&format!("project/{}/{file}.txt", file / 100), &text);
        }
        let commit = "git init -q && git add -A && git -c gc.auto=0 -c user.name=a -c user.email=a commit -qm Start && git gc -q";
        assert!(bench.command("sh").args(["-c", commit]).status().unwrap().success());
        bench
    }

    pub fn configure(&self, mut section: Value) {
        section["checks"] = "true".into();
        self.write(
            ".config/gateway/config.json",
            &json!({"mcpServers": {}, "orchestrator": section}).to_string(),
        );
    }

    pub fn gateway(&self, args: &[&str]) -> Command {
        let mut command = self.command(&crate::gateway());
        command.args(args);
        command
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: &str) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn command(&self, program: &str) -> Command {
        let mut command = crate::command_in(self.0.path(), program);
        command.current_dir(self.path("project"));
        command
    }
}

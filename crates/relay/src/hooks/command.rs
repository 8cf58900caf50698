//! A hook that is a command: starting it, and what its exit status means.

use std::path::{Path, PathBuf};
use std::time::Duration;

use gateway_base::{platform, process};
use gateway_config::hooks::{Hook, HookEvent, Shell};
use gateway_mcp::wire::Json;
use tokio::process::Command;

use super::HookContext;
use super::answer::{self, Answer, Failure};

const BLOCKING_STATUS: i32 = 2;
/// What shells exit with for a program that is missing or cannot be run.
const NOT_STARTED: [i32; 3] = [126, 127, 9009];
const PROJECT_VARIABLES: [&str; 2] = ["GATEWAY_PROJECT_DIR", "CLAUDE_PROJECT_DIR"];

/// A command that is ready to run, and borrows nothing.
pub struct Job {
    command: Command,
    input: String,
    event: HookEvent,
    limit: Duration,
}

impl Job {
    pub fn new(
        written: &str,
        args: Option<&[String]>,
        shell: Option<Shell>,
        hook: &Hook,
        hook_context: &HookContext,
        input: &Json,
    ) -> Result<Self, String> {
        let project = hook_context.config.locations.project_for(&hook.folder);
        let mut command = match args {
            Some(args) => without_shell(written, args, &hook.folder, project),
            None => in_shell(written, shell)?,
        };
        command.current_dir(&hook.folder).envs(PROJECT_VARIABLES.map(|name| (name, project)));
        let input = format!("{}\n", input.raw());
        Ok(Self { command, input, event: hook.event, limit: hook.timeout })
    }

    pub async fn run(self) -> Result<Answer, Failure> {
        let output = process::run(self.command, self.input.as_bytes(), self.limit).await?;
        let answer = Answer::parse(&output.stdout, self.event);
        let is_json = answer::is_json(&output.stdout);
        match output.code {
            Some(0) if !is_json && self.event.takes_plain_text() => {
                let text = Some(output.stdout.trim()).filter(|it| !it.is_empty());
                Ok(Answer { context: text.map(String::from), ..Answer::default() })
            }
            Some(0) => answer,
            Some(BLOCKING_STATUS) => Ok(answer.unwrap_or_default().objecting(Some(&output.stderr))),
            // As in Claude Code, an answer counts for more than the status.
            Some(_) if is_json => answer,
            Some(code) if !NOT_STARTED.contains(&code) => {
                Err(Failure::Reported(output.describe_failure()))
            }
            _ => Err(Failure::Silent(output.describe_failure())),
        }
    }
}

fn without_shell(program: &str, args: &[String], folder: &Path, project: &Path) -> Command {
    let fill = |text: &str| {
        PROJECT_VARIABLES.iter().fold(text.to_owned(), |text, name| {
            text.replace(&format!("${{{name}}}"), &project.to_string_lossy())
        })
    };
    let program = PathBuf::from(fill(program));
    // Systems differ on which folder a relative program is looked for in.
    let is_path = program.components().count() > 1;
    let mut command = Command::new(if is_path { folder.join(program) } else { program });
    command.args(args.iter().map(|arg| fill(arg)));
    command
}

fn in_shell(script: &str, shell: Option<Shell>) -> Result<Command, String> {
    let (program, options): (_, &[&str]) = match shell {
        None => return Ok(platform::shell(script)),
        Some(Shell::Bash) => (find_bash().ok_or("cannot run: bash was not found")?, &["-c"]),
        Some(Shell::Powershell) => {
            let found = which::which("pwsh").or_else(|_| which::which("powershell"));
            let program = found.map_err(|_| "cannot run: PowerShell was not found")?;
            (program, &["-NoProfile", "-NonInteractive", "-Command"])
        }
    };
    let mut command = Command::new(program);
    command.args(options).arg(script);
    Ok(command)
}

/// On Windows that is Git's, since the one on `PATH` starts WSL.
fn find_bash() -> Option<PathBuf> {
    if cfg!(windows) {
        let git = which::which("git").ok()?;
        git.ancestors().map(|folder| folder.join("bin/bash.exe")).find(|path| path.is_file())
    } else {
        which::which("bash").ok()
    }
}

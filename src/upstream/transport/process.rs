//! A server that is a child process, owned by one task from its spawn until its group is gone.

use std::collections::VecDeque;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
use tokio::io::AsyncReadExt;
use tokio::process::ChildStderr;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Connector;
use super::stream::{self, Pumps};
use crate::config::{Program, Redactor};
use crate::platform;
use crate::problem::{Cause, Problem, Result};
use crate::sync::Lock;
use crate::upstream::Connection;

/// How long a server gets after its stdin closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_millis(1500);
/// How long to read on after an exit. A grandchild may keep the pipes open for ever.
const LAST_OUTPUT: Duration = Duration::from_millis(100);
const KEPT_STDERR_BYTES: usize = 16 << 10;
const QUOTED_LINES: usize = 12;
const QUOTED_LINE_CHARS: usize = 300;

pub fn spawn(program: &Program, connector: &Connector) -> Result<Arc<Connection>> {
    let path = program.locate()?;
    let mut command = CommandWrap::with_new(&path, |command| {
        command.args(program.args.iter().map(|arg| arg.expose())).current_dir(&program.cwd);
        command.env_clear().envs(program.environment(&path));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    });
    platform::group(command.wrap(KillOnDrop));
    let mut child = command.spawn().map_err(|error| {
        let detail = format!("cannot run {}: {error}", path.display());
        let hint = "Check that it is built for this system, and that its interpreter is installed.";
        Problem::new(Cause::MissingProgram, detail, hint)
    })?;
    let pipes = (child.stdout().take(), child.stdin().take(), child.stderr().take());
    let (Some(stdout), Some(stdin), Some(stderr)) = pipes else { unreachable!("all are piped") };

    let (connection, pumps) = stream::attach(stdout, stdin, connector);
    let tail = connector.stderr.clone();
    let drain = AbortOnDropHandle::new(tokio::spawn(tail.clone().drain(stderr)));
    let redactor = connector.launch.redactor.clone();
    let process = Process { child, connection: connection.clone(), pumps, drain, tail, redactor };
    connector.tasks.spawn(process.supervise());
    Ok(connection)
}

struct Process {
    child: Box<dyn ChildWrapper>,
    connection: Arc<Connection>,
    pumps: Pumps,
    drain: AbortOnDropHandle<()>,
    tail: Arc<StderrTail>,
    redactor: Redactor,
}

impl Process {
    async fn supervise(mut self) {
        let closing = self.connection.closing.clone();
        let reason = closing.run_until_cancelled(self.ending()).await;
        self.connection.close(reason.unwrap_or_else(|| self.connection.why_closed()));

        // Closing stdin is the only request that reaches a server inside a container.
        tokio::task::yield_now().await;
        drop(self.pumps.writer);
        let _ = timeout(GRACE, self.child.wait()).await;
        platform::terminate(&*self.child);
        let emptied = async {
            let _ = self.child.wait().await;
            while platform::has_members(&*self.child) {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = timeout(GRACE, emptied).await;
        let _ = self.child.start_kill();
        let _ = timeout(GRACE, self.child.wait()).await;
    }

    /// Waits for the server to end by itself, by exiting or by closing its output.
    async fn ending(&mut self) -> Problem {
        let status = tokio::select! {
            status = self.child.wait() => {
                self.pumps.hurry.cancel();
                let _ = timeout(LAST_OUTPUT, &mut self.pumps.reader).await;
                status.ok()
            }
            _ = &mut self.pumps.reader => {
                timeout(GRACE, self.child.wait()).await.ok().and_then(Result::ok)
            }
        };
        let _ = timeout(LAST_OUTPUT, &mut self.drain).await;
        let last_words = self.tail.quote(&self.redactor);
        let hint = if last_words.is_empty() {
            "It wrote nothing to stderr. Run its command by hand, and check that it is a stdio server."
        } else {
            "Fix what its output reports."
        };
        Problem::new(Cause::Crashed, format!("{}{last_words}", describe(status)), hint)
    }
}

fn describe(status: Option<ExitStatus>) -> String {
    match (status, status.and_then(|status| status.code())) {
        (_, Some(code)) => format!("it exited with status {code}"),
        (Some(status), None) => format!("it was killed by {}", status.to_string().replace(':', "")),
        (None, None) => "it closed its output".into(),
    }
}

/// The end of a server's stderr, which is read from the start so that the pipe never fills.
#[derive(Default)]
pub struct StderrTail(Mutex<VecDeque<u8>>);

impl StderrTail {
    async fn drain(self: Arc<Self>, mut stderr: ChildStderr) {
        self.0.locked().clear();
        let mut chunk = vec![0; 4096];
        while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
            let mut kept = self.0.locked();
            let excess = (kept.len() + length).saturating_sub(KEPT_STDERR_BYTES);
            kept.drain(..excess);
            kept.extend(&chunk[..length]);
        }
    }

    pub fn quote(&self, redactor: &Redactor) -> String {
        let text = String::from_utf8_lossy(self.0.locked().make_contiguous()).into_owned();
        // Masking comes before any cut, which could leave half of a secret unrecognised.
        let text = redactor.redact(&anstream::adapter::strip_str(&text).to_string());
        // A stack trace would push out the message above it.
        let is_telling = |line: &&str| !line.trim().is_empty() && !line.starts_with("    at ");
        let lines: Vec<_> = text.lines().filter(is_telling).collect();
        let quoted =
            lines[lines.len().saturating_sub(QUOTED_LINES)..].iter().map(|line| {
                match line.char_indices().nth_back(QUOTED_LINE_CHARS) {
                    Some((start, _)) => format!("\n| …{}", line[start..].trim_end()),
                    None => format!("\n| {}", line.trim_end()),
                }
            });
        quoted.collect()
    }
}

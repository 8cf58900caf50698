//! A server that is a child process, owned by one task from its spawn until its group is gone.

use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use gateway_base::platform::{self, OrphanGuard};
use gateway_base::problem::{Cause, Problem, Result};
use gateway_config::Program;
use gateway_mcp::wire::LineReader;
use process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Connector;
use super::stderr::Stderr;
use super::stream::{self, Pumps};
use crate::upstream::Connection;

/// How long a server gets after its stdin closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_millis(1500);
/// How long to read on after an exit. A grandchild may keep the pipes open for ever.
const LAST_OUTPUT: Duration = Duration::from_millis(100);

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

    let stdout =
        platform::output_of(stdout).map_err(|error| Problem::file("read from", &path, error))?;
    let (connection, pumps) = stream::attach(LineReader::noisy(stdout), stdin, connector);
    let pid = *connection.pid.get_or_init(|| child.id().unwrap_or_default());
    let (_orphan_guard, log) = (OrphanGuard::attach(&*child), connector.stderr.clone());
    log.remark(&format!("started as process {pid}"));
    let drain = AbortOnDropHandle::new(tokio::spawn(log.clone().drain(stderr)));
    let process =
        Process { child, connection: connection.clone(), pumps, drain, log, _orphan_guard };
    connector.tasks.spawn(process.supervise());
    Ok(connection)
}

struct Process {
    child: Box<dyn ChildWrapper>,
    connection: Arc<Connection>,
    pumps: Pumps,
    drain: AbortOnDropHandle<()>,
    log: Arc<Stderr>,
    _orphan_guard: OrphanGuard,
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
        self.log.remark(&describe(status));
        let last_words = self.log.quote();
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

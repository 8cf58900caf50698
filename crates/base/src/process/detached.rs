//! This program as a process that outlives whoever started it.
//!
//! Hosts end their servers by process group, by session, or by walking down the tree of processes,
//! as OpenCode does on every exit. So a go-between starts the process in a session of its own and
//! exits, which leaves it nobody's descendant.

use std::ffi::OsString;
use std::io;
use std::process::Stdio;

use tokio::process::{ChildStdin, ChildStdout, Command};

use super::descendants;
use crate::platform::{self, own_program};

/// The hidden command of the go-between.
pub const DETACH_COMMAND: &str = "detach";

/// The pipes to a detached process. Dropping them does not end it.
pub struct Detached {
    pub input: ChildStdin,
    /// Closes when the process ends.
    pub output: ChildStdout,
}

impl Detached {
    /// `configure` gives the arguments, and may set the folder, variables and stderr.
    pub async fn start(configure: impl FnOnce(&mut Command) -> &mut Command) -> io::Result<Self> {
        // A container ends with its first process, which would only inherit an orphan to reap.
        let needs_go_between = std::process::id() != 1;
        let mut command = Command::new(own_program());
        if needs_go_between {
            command.args([DETACH_COMMAND, "--"]);
        }
        configure(command.stderr(Stdio::null()).env_remove(descendants::VARIABLE));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let input = child.stdin.take().expect("it is piped");
        let output = child.stdout.take().expect("it is piped");
        if needs_go_between && !child.wait().await?.success() {
            return Err(io::Error::other("the process could not be detached"));
        }
        Ok(Self { input, output })
    }
}

/// The go-between's whole work. The process inherits its pipes, folder and variables.
pub fn run_go_between(args: &[OsString]) -> io::Result<()> {
    let mut outcome = Ok(());
    for detach in platform::ways_to_detach() {
        let mut command = process_wrap::std::CommandWrap::with_new(own_program(), |command| {
            command.args(args);
        });
        detach(&mut command);
        outcome = command.spawn().map(drop);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

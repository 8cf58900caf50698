use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};

use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessGroup};
use rustix::process::Signal;
use tokio::net::{UnixStream, unix::pipe};
use tokio::signal::unix::{SignalKind, signal};

use super::{Input, Output};

/// Standard input, polled directly where it is a pipe or a socket (which Node's pipes are).
/// Tokio's own reads it on another thread, which would double the cost of a call.
pub fn stdin() -> Input {
    let direct = || -> io::Result<Input> {
        Ok(match classify(io::stdin())? {
            Ok(socket) => Box::new(socket),
            Err(other) => Box::new(pipe::Receiver::from_owned_fd(other)?),
        })
    };
    direct().unwrap_or_else(|_| Box::new(tokio::io::stdin()))
}

pub fn stdout() -> Output {
    let direct = || -> io::Result<Output> {
        Ok(match classify(io::stdout())? {
            Ok(socket) => Box::new(socket),
            Err(other) => Box::new(pipe::Sender::from_owned_fd(other)?),
        })
    };
    direct().unwrap_or_else(|_| Box::new(tokio::io::stdout()))
}

fn classify(stream: impl AsFd) -> io::Result<Result<UnixStream, OwnedFd>> {
    let file = File::from(stream.as_fd().try_clone_to_owned()?);
    if !file.metadata()?.file_type().is_socket() {
        return Ok(Err(file.into()));
    }
    let socket = std::os::unix::net::UnixStream::from(OwnedFd::from(file));
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket).map(Ok)
}

/// Starts listening at once, and resolves when the process is asked to end.
pub fn termination() -> impl Future<Output = ()> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let mut signals = kinds.map(|kind| signal(kind).expect("these signals can be caught"));
    async move {
        futures_util::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv())))
            .await;
    }
}

/// Makes the command and its descendants one unit that can be stopped together.
pub fn group(command: &mut CommandWrap) {
    command.wrap(ProcessGroup::leader());
}

/// Asks a group to end.
pub fn terminate(group: &dyn ChildWrapper) {
    let _ = group.signal(Signal::TERM.as_raw());
}

/// Whether a group still has members. SIGCONT is harmless, and lets a stopped one go on to exit.
pub fn has_members(group: &dyn ChildWrapper) -> bool {
    group.signal(Signal::CONT.as_raw()).is_ok()
}

pub fn shared_file_permissions() -> Option<Permissions> {
    Some(Permissions::from_mode(0o644))
}

/// Has the system drop a connection whose peer takes nothing for a minute.
pub fn limit_stalls(stream: &tokio::net::TcpStream) {
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_user_timeout(stream, 60_000);
    let _ = rustix::net::sockopt::set_socket_keepalive(stream, true);
}

/// Whether opening a browser could show the user anything.
pub fn has_display() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    cfg!(target_os = "macos") || ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"].into_iter().any(is_set)
}

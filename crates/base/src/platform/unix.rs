use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessSession};
use rustix::process::Signal;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::{UnixListener, UnixStream, unix::pipe};
use tokio::process::ChildStdout;
use tokio::signal::unix::{SignalKind, signal};

use super::{Input, Output};

/// Standard input, polled directly where it is a pipe or a socket (which Node's pipes are).
/// Tokio's own reads it on another thread, which would double the cost of a call.
pub fn stdin() -> Input {
    let direct = || -> io::Result<Input> {
        Ok(match classify(io::stdin())? {
            Ok(socket) => Box::new(socket),
            Err(other) => Box::new(Pipe(pipe::Receiver::from_owned_fd(other)?)),
        })
    };
    direct().unwrap_or_else(|_| Box::new(tokio::io::stdin()))
}

pub fn output_of(child: ChildStdout) -> io::Result<Input> {
    Ok(Box::new(Pipe(pipe::Receiver::from_owned_fd(child.into_owned_fd()?)?)))
}

/// Takes a short read to have emptied the pipe, which saves the read that would only say so.
struct Pipe(pipe::Receiver);

impl AsyncRead for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.0).poll_read(context, buffer))?;
        if cfg!(target_os = "linux") && (1..room).contains(&buffer.remaining()) {
            let _ = self.0.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        }
        Poll::Ready(Ok(()))
    }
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

/// Gives the command a session of its own: a group that can be stopped as one, and no terminal.
pub(crate) fn isolate(command: &mut CommandWrap) {
    command.wrap(ProcessSession);
}

pub(crate) fn isolate_blocking(command: &mut process_wrap::std::CommandWrap) {
    command.wrap(process_wrap::std::ProcessSession);
}

/// The usual soft limit, 256 or 1,024, suits programs that use `select`. Each server takes three.
pub fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let limit = getrlimit(Resource::Nofile);
    // macOS refuses the first. Children inherit it, and some close every possible descriptor.
    for wanted in [65_536, 10_240] {
        let current = Some(limit.maximum.map_or(wanted, |maximum| maximum.min(wanted)));
        let is_higher = limit.current.is_some() && current > limit.current;
        if !is_higher || setrlimit(Resource::Nofile, Rlimit { current, ..limit }).is_ok() {
            return;
        }
    }
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    use rustix::io::Errno;

    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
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

pub fn private(options: &mut OpenOptions) -> &mut OpenOptions {
    options.mode(0o600)
}

/// The folder of a Python environment that has its programs.
pub const VENV_PROGRAMS: &str = "bin";

/// A program and its options, to be followed by a script.
pub const SHELL: &[&str] = &["/bin/sh", "-c"];

pub fn shell(script: &str) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(SHELL[0]);
    command.args(&SHELL[1..]).arg(script);
    command
}

pub fn add_arguments(command: &mut tokio::process::Command, args: &[&str]) {
    command.args(args);
}

/// Has a process start in a session of its own, which no signal to our group or terminal reaches.
pub(crate) fn ways_to_detach() -> [fn(&mut process_wrap::std::CommandWrap); 1] {
    [isolate_blocking]
}

/// This very program, even if an upgrade has since replaced its file.
pub fn own_program() -> PathBuf {
    std::env::current_exe()
        .ok()
        .filter(|path| path.exists())
        .unwrap_or_else(|| "/proc/self/exe".into())
}

/// A folder for sockets that only this user can enter. A socket's path may be only about 100
/// bytes long, so for a `preferred` folder that is too deep, one in `/tmp` stands in.
pub fn socket_folder(preferred: &Path, id: &str) -> io::Result<PathBuf> {
    let is_short = preferred.as_os_str().len() <= 70;
    let folder =
        if is_short { preferred.into() } else { PathBuf::from(format!("/tmp/gateway-{id}")) };
    claim_folder(&folder)?;
    Ok(folder)
}

/// Creates a private folder, and refuses one that is there already and is not private.
pub fn claim_folder(folder: &Path) -> io::Result<()> {
    create_private_folder(folder)?;
    let metadata = folder.symlink_metadata()?;
    if metadata.uid() != rustix::process::getuid().as_raw() || metadata.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!("other users have access to {}", folder.display())));
    }
    Ok(())
}

/// A socket for this user's other processes.
pub struct LocalListener(UnixListener);

impl LocalListener {
    pub fn bind(path: &Path) -> io::Result<Self> {
        UnixListener::bind(path).map(Self)
    }

    pub async fn accept(&mut self) -> io::Result<(Input, Output)> {
        self.0.accept().await.map(|(stream, _)| halves(stream))
    }
}

pub async fn connect_local(path: &Path) -> io::Result<(Input, Output)> {
    UnixStream::connect(path).await.map(halves)
}

fn halves(stream: UnixStream) -> (Input, Output) {
    let (input, output) = stream.into_split();
    (Box::new(input), Box::new(output))
}

/// `old`, with the right to execute given or taken as `new` has it.
pub fn keeping_access(old: Permissions, new: &Permissions) -> Permissions {
    Permissions::from_mode(match (old.mode() & 0o100 != 0, new.mode() & 0o100 != 0) {
        (false, true) => old.mode() | (old.mode() & 0o444) >> 2,
        (true, false) => old.mode() & !0o111,
        _ => old.mode(),
    })
}

pub fn free_bytes(folder: &Path) -> Option<u64> {
    rustix::fs::statvfs(folder).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// A name as git prints it.
pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

/// Whether this user made it, which matters in a folder that all can write to.
pub fn is_own(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.uid() == rustix::process::getuid().as_raw())
}

/// `uid:gid`, for a container whose files are to belong to this user.
pub fn user_and_group() -> Option<String> {
    Some(format!("{}:{}", rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw()))
}

pub fn mode_of(permissions: &Permissions) -> u32 {
    permissions.mode() & 0o7777
}

pub fn create_link(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

pub fn private_file_permissions() -> Option<Permissions> {
    Some(Permissions::from_mode(0o600))
}

pub fn is_readable_by_others(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.mode() & 0o044 != 0)
}

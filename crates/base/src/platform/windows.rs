use std::fs::{OpenOptions, Permissions};
use std::io;
use std::path::{Path, PathBuf};

use process_wrap::tokio::{ChildWrapper, CommandWrap, JobObject};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::windows::named_pipe::{ClientOptions, NamedPipeServer, ServerOptions};

use super::{Input, Output};

pub fn stdin() -> Input {
    Box::new(tokio::io::stdin())
}

pub fn output_of(child: tokio::process::ChildStdout) -> io::Result<Input> {
    Ok(Box::new(child))
}

pub fn stdout() -> Output {
    Box::new(tokio::io::stdout())
}

pub async fn termination() {
    let _ = tokio::signal::ctrl_c().await;
}

pub(crate) fn isolate(command: &mut CommandWrap) {
    command.wrap(JobObject).wrap(process_wrap::tokio::KillOnDrop);
}

pub(crate) fn isolate_blocking(command: &mut process_wrap::std::CommandWrap) {
    command.wrap(process_wrap::std::JobObject);
}

pub fn raise_descriptor_limit() {}

pub fn is_out_of_descriptors(_: &io::Error) -> bool {
    false
}

/// Windows has no polite signal: closing stdin is the request, and ending the job follows.
pub fn terminate(_: &dyn ChildWrapper) {}

pub fn has_members(_: &dyn ChildWrapper) -> bool {
    false
}

pub fn shared_file_permissions() -> Option<Permissions> {
    None
}

pub fn limit_stalls(_: &tokio::net::TcpStream) {}

pub fn has_display() -> bool {
    true
}

/// A user's profile folder is already private.
pub fn private(options: &mut OpenOptions) -> &mut OpenOptions {
    options
}

pub const VENV_PROGRAMS: &str = "Scripts";

pub const SHELL: &[&str] = &["cmd", "/D", "/S", "/C"];

pub fn shell(script: &str) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(SHELL[0]);
    add_arguments(&mut command, &[&SHELL[1..], &[script]].concat());
    command
}

/// `cmd` does not undo the escaping of quotes as other programs do, so it gets a script as written.
pub fn add_arguments(command: &mut tokio::process::Command, args: &[&str]) {
    match args.split_last() {
        Some((script, options)) if *options == SHELL[1..] => {
            command.args(options).raw_arg(format!("\"{script}\""))
        }
        _ => command.args(args),
    };
}

/// Outside our console, and outside our job if the job allows that.
pub(crate) fn ways_to_detach() -> [fn(&mut process_wrap::std::CommandWrap); 2] {
    use std::os::windows::process::CommandExt;

    const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
    const CREATE_BREAKAWAY_FROM_JOB: u32 = 0x100_0000;
    const CREATE_NO_WINDOW: u32 = 0x800_0000;
    const APART: u32 = CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW;
    [
        |command| _ = command.command_mut().creation_flags(APART | CREATE_BREAKAWAY_FROM_JOB),
        |command| _ = command.command_mut().creation_flags(APART),
    ]
}

pub fn own_program() -> PathBuf {
    std::env::current_exe().unwrap_or_else(|_| "gateway".into())
}

pub fn socket_folder(preferred: &Path, _: &str) -> io::Result<PathBuf> {
    std::fs::create_dir_all(preferred).map(|()| preferred.into())
}

/// A named pipe, with an empty file at `path` by which it is found.
pub struct LocalListener {
    name: String,
    next: NamedPipeServer,
}

impl LocalListener {
    pub fn bind(path: &Path) -> io::Result<Self> {
        let name = pipe_name(path);
        let next = ServerOptions::new().first_pipe_instance(true).create(&name)?;
        std::fs::write(path, "").map(|()| Self { name, next })
    }

    pub async fn accept(&mut self) -> io::Result<(Input, Output)> {
        self.next.connect().await?;
        Ok(halves(std::mem::replace(&mut self.next, ServerOptions::new().create(&self.name)?)))
    }
}

pub async fn connect_local(path: &Path) -> io::Result<(Input, Output)> {
    ClientOptions::new().open(pipe_name(path)).map(halves)
}

fn pipe_name(path: &Path) -> String {
    format!(r"\\.\pipe\{}", path.display().to_string().replace('\\', "/"))
}

fn halves(pipe: impl AsyncRead + AsyncWrite + Send + 'static) -> (Input, Output) {
    let (input, output) = tokio::io::split(pipe);
    (Box::new(input), Box::new(output))
}

pub fn keeping_access(old: Permissions, _: &Permissions) -> Permissions {
    old
}

pub fn free_bytes(_: &Path) -> Option<u64> {
    None
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    std::fs::create_dir_all(path)
}

/// A name as git prints it, which here is always UTF-8.
pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// The temporary folder is the user's own here.
pub fn is_own(_: &Path) -> bool {
    true
}

pub fn user_and_group() -> Option<String> {
    None
}

pub fn mode_of(permissions: &Permissions) -> u32 {
    if permissions.readonly() { 0o444 } else { 0o666 }
}

pub fn create_link(target: &Path, link: &Path) -> io::Result<()> {
    std::os::windows::fs::symlink_file(target, link)
}

pub fn private_file_permissions() -> Option<Permissions> {
    None
}

pub fn is_readable_by_others(_: &Path) -> bool {
    false
}

/// The folders of a profile are private already.
pub fn claim_folder(folder: &Path) -> io::Result<()> {
    create_private_folder(folder)
}

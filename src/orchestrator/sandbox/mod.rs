//! Where a worker or a check runs: what it may write, and the environment that it is given.

mod level;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use level::{CONFINE_COMMAND, CONTAINERFILE, Level};
use tempfile::TempDir;
use tokio::process::Command;

use super::git::Checkout;
use crate::config::orchestration::Orchestration;
use crate::config::{Config, IN_RUN_VARIABLE, Locations, Program, Redactor};
use crate::problem::{Cause, Problem, Result};
use crate::shell::{Group, Output};
use crate::{platform, protocol};

pub struct Sandbox {
    pub level: Level,
    /// The worktree.
    pub root: PathBuf,
    /// Where commands start: the project's folder in it.
    pub folder: PathBuf,
    /// Its `TMPDIR`.
    scratch: TempDir,
    pub run: String,
    home: PathBuf,
    /// What a container is given as well.
    mounts: Vec<Mount>,
    /// What only concerns a sandbox that sees this machine's files.
    host_mounts: Vec<Mount>,
    inherit: Vec<String>,
    search_paths: Vec<(String, String)>,
}

/// What a sandbox is for.
pub struct Grounds<'a> {
    pub run: &'a str,
    pub root: &'a Path,
    pub folder: PathBuf,
    pub access: Access,
    /// The user's own, which stays out of reach whatever else is writable.
    pub checkout: Option<&'a Checkout>,
    /// The variables and caches of the project's toolchains.
    pub env: Vec<String>,
    pub search_paths: Vec<(String, String)>,
    pub caches: Vec<PathBuf>,
}

pub type Mount = (PathBuf, Access);

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Write,
    Read,
    Hidden,
}

/// A process in a sandbox. Dropping it kills it, except in a container, which needs [`Self::end`].
pub struct Confined {
    pub group: Group,
    level: Level,
    label: String,
}

impl Sandbox {
    pub fn new(
        level: Level,
        config: &Config,
        settings: &Orchestration,
        grounds: Grounds,
    ) -> Result<Self> {
        let locations = &config.locations;
        // Its path has to be short enough for the sockets that are made in it.
        let sockets = locations.sockets()?;
        let scratch = TempDir::with_prefix_in(format!("{}-", grounds.run), &sockets);
        let scratch = scratch.map_err(|error| Problem::file("write", &sockets, error))?;
        grounds.caches.iter().for_each(|cache| drop(fs::create_dir(cache)));

        let own = [(grounds.root.into(), grounds.access), (scratch.path().into(), Access::Write)];
        let asked = config.paths(&settings.writable).into_iter().map(|path| (path, Access::Write));
        let users =
            grounds.checkout.into_iter().flat_map(|it| [it.root.clone(), it.common_dir.clone()]);
        let secrets =
            [sockets, locations.state.clone(), locations.user_config(), locations.user_env()];
        let host_mounts = (grounds.caches.into_iter().map(|path| (path, Access::Write)))
            .chain(users.chain([grounds.root.join(".git")]).map(|path| (path, Access::Read)))
            .chain(secrets.map(|path| (path, Access::Hidden)));
        let real = |path: &Path| {
            path.canonicalize().map_err(|error| Problem::file("work in", path, error))
        };
        Ok(Self {
            level,
            root: real(grounds.root)?,
            folder: real(&grounds.folder)?,
            run: grounds.run.into(),
            home: locations.user_home.clone(),
            mounts: own.into_iter().chain(asked).collect(),
            host_mounts: host_mounts.collect(),
            inherit: [grounds.env, settings.inherit_env.clone()].concat(),
            search_paths: grounds.search_paths,
            scratch,
        })
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// A path in the worktree, as it is written from the project's folder.
    pub fn in_project(&self, path: &Path) -> PathBuf {
        let path = self.root.join(path);
        let outside = || Path::new("..").join(path.strip_prefix(&self.root).unwrap_or(&path));
        path.strip_prefix(&self.folder).map_or_else(|_| outside(), PathBuf::from)
    }

    /// Runs a script, and ends all that it leaves running.
    pub async fn shell(&self, script: &str, limit: Duration) -> Result<Output> {
        let is_container = matches!(self.level, Level::Container { .. });
        let shell = if is_container { &["/bin/sh", "-c"] } else { platform::SHELL };
        let words = shell[1..].iter().copied().chain([script]);
        let mut process = self.spawn(&self.program(shell[0], words), &[])?;
        let output = process.group.finish(b"", limit).await;
        process.end().await;
        let redactor = Redactor::of_inherited(&self.inherit);
        let clean = |text: &str| redactor.redact(&anstream::adapter::strip_str(text).to_string());
        Ok(Output { stdout: clean(&output.stdout), stderr: clean(&output.stderr), ..output })
    }

    pub fn program<'a>(&self, command: &str, args: impl IntoIterator<Item = &'a str>) -> Program {
        Program {
            command: command.into(),
            args: args.into_iter().map(|arg| arg.to_owned().into()).collect(),
            env: Default::default(),
            inherit: Vec::new(),
            cwd: self.folder.clone(),
        }
    }

    /// `more` is for this process alone.
    pub fn spawn(&self, program: &Program, more: &[Mount]) -> Result<Confined> {
        let mut program = program.clone();
        program.inherit.extend(self.inherit.iter().cloned());
        let scratch = self.scratch().to_string_lossy();
        // Compiled files would count as part of the change in a project that does not ignore them.
        for (name, value) in
            [(IN_RUN_VARIABLE, &*self.run), ("TMPDIR", &scratch), ("PYTHONDONTWRITEBYTECODE", "1")]
        {
            program.env.insert(name.into(), Some(value.to_owned().into()));
        }
        let is_container = matches!(self.level, Level::Container { .. });
        // A container has its own tools, and the user's are not there.
        for (name, value) in self.search_paths.iter().filter(|it| !is_container || it.0 != "PATH") {
            program.env.entry(name.clone()).or_insert(Some(value.clone().into()));
        }
        let path = if is_container { program.command.clone().into() } else { program.locate()? };
        let shared = self.host_mounts.iter().filter(|_| !is_container);
        let mut mounts: Vec<Mount> = (self.mounts.iter().chain(more).chain(shared))
            .filter_map(|(path, access)| Some((path.canonicalize().ok()?, *access)))
            .collect();
        // The deeper path has the last word.
        mounts.sort_by_key(|(path, _)| path.components().count());

        let label = format!("gateway.process={:.12}", protocol::unguessable());
        let mut words = match &self.level {
            Level::None => Vec::new(),
            Level::Bubblewrap(bwrap) => self.bubblewrap(bwrap, &program, &path, &mounts),
            Level::Landlock => landlock(&mounts),
            Level::Container { engine, image, args } => {
                let own = self.container(engine, &program, &mounts, &label).into_iter();
                own.chain(args.iter().chain([image]).map(OsString::from)).collect()
            }
        };
        words.push(path.clone().into());
        let mut command = Command::new(&words[0]);
        let args = Vec::from_iter(program.args.iter().map(|arg| arg.expose()));
        platform::add_arguments(command.args(&words[1..]), &args);
        // A container's engine needs our environment, and passes on only the names that it is told.
        if !is_container {
            command.env_clear();
        }
        command.envs(program.environment(&path)).current_dir(&self.folder);
        let group = Group::spawn(command).map_err(|error| {
            let detail = format!("cannot run {}: {error}", words[0].display());
            Problem::new(Cause::MissingProgram, detail, "Check that it is built for this system.")
        })?;
        Ok(Confined { group, level: self.level.clone(), label })
    }

    fn bubblewrap(
        &self,
        bwrap: &Path,
        program: &Program,
        path: &Path,
        mounts: &[Mount],
    ) -> Vec<OsString> {
        // Many programs insist on writing to /tmp. Its own has only what it is known to need of ours.
        let args = program.args.iter().map(|arg| arg.expose().into());
        let paths = mounts.iter().map(|it| it.0.clone()).chain([path.into()]).map(OsString::from);
        let mentions = program
            .environment(path)
            .into_values()
            .chain(args)
            .chain(paths)
            .collect::<Vec<_>>()
            .join(OsStr::new(" "));
        let mentions = mentions.to_string_lossy();
        let entries =
            fs::read_dir("/tmp").into_iter().flatten().flatten().map(|entry| entry.path());
        let needed: Vec<_> =
            entries.filter(|it| mentions.contains(&*it.to_string_lossy())).collect();

        let mut words = vec![bwrap.as_os_str()];
        words.extend(level::BUBBLEWRAP_BASE.split(' ').map(OsStr::new));
        words.extend(
            needed.iter().flat_map(|it| ["--ro-bind-try".as_ref(), it.as_os_str(), it.as_os_str()]),
        );
        let mut sealing = Vec::new();
        for (path, access) in mounts {
            let path = path.as_os_str();
            match access {
                Access::Write => words.extend(["--bind".as_ref(), path, path]),
                Access::Read => words.extend(["--ro-bind".as_ref(), path, path]),
                Access::Hidden if Path::new(path).is_dir() => {
                    words.extend(["--tmpfs".as_ref(), path]);
                    sealing.extend(["--remount-ro".as_ref(), path]);
                }
                Access::Hidden => words.extend(["--ro-bind".as_ref(), "/dev/null".as_ref(), path]),
            }
        }
        let last = ["--chdir".as_ref(), self.folder.as_os_str(), "--".as_ref()];
        words.into_iter().chain(sealing).chain(last).map(OsString::from).collect()
    }

    fn container(
        &self,
        engine: &Path,
        program: &Program,
        mounts: &[Mount],
        label: &str,
    ) -> Vec<OsString> {
        let fixed =
            "run --rm --interactive --pull=never --cap-drop=all --security-opt=no-new-privileges";
        let mut words: Vec<String> = fixed.split(' ').map(String::from).collect();
        words.extend([label, &run_label(&self.run)].map(|label| format!("--label={label}")));
        // So that what it writes belongs to this user.
        words.extend(platform::user_and_group().filter(|ids| ids != "0:0").map(|ids| {
            if engine.ends_with("podman") {
                "--userns=keep-id".into()
            } else {
                format!("--user={ids}")
            }
        }));
        let (home, folder) = (self.home.display(), self.folder.display());
        words.extend([
            format!("--tmpfs={home}:exec,mode=1777"),
            format!("--env=HOME={home}"),
            format!("--workdir={folder}"),
        ]);
        words.extend(mounts.iter().map(|(path, access)| {
            format!(
                "--volume={0}:{0}:{1}",
                path.display(),
                if *access == Access::Write { "rw" } else { "ro" }
            )
        }));
        let declared =
            program.env.iter().filter(|(_, value)| value.is_some()).map(|(name, _)| name.clone());
        let inherited = program
            .extra_inheritance()
            .into_iter()
            .map(|(name, _)| name.to_string_lossy().into_owned());
        words.extend(declared.chain(inherited).map(|name| format!("--env={name}")));
        [engine.into()].into_iter().chain(words.into_iter().map(OsString::from)).collect()
    }
}

impl Confined {
    pub async fn end(mut self) {
        let has_exited = self.group.child.try_wait().is_ok_and(|status| status.is_some());
        let _ = self.group.child.start_kill();
        let _ = self.group.child.wait().await;
        if !has_exited {
            self.level.stop_containers(&self.label).await;
        }
    }
}

/// Removes what a run's sandboxes left, if it was killed or dropped them.
pub async fn sweep(level: &Level, locations: &Locations, run: &str) {
    level.stop_containers(&run_label(run)).await;
    let entries = locations.sockets().ok().and_then(|folder| fs::read_dir(folder).ok());
    for entry in entries.into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(&format!("{run}-")) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// It can only allow, so it neither hides a path nor protects one inside a writable folder.
fn landlock(mounts: &[Mount]) -> Vec<OsString> {
    let writable = mounts.iter().filter(|(_, access)| *access == Access::Write);
    let start = [platform::own_program().into(), CONFINE_COMMAND.into()].into_iter();
    start.chain(writable.map(|(path, _)| path.into())).chain(["--".into()]).collect()
}

fn run_label(run: &str) -> String {
    format!("gateway.run={run}")
}

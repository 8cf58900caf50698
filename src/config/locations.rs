//! Where the user's and the project's files are. Every path here is absolute.

use std::path::{Path, PathBuf};
use std::{env, path};

use etcetera::BaseStrategy;

use super::definitions::Kind;
use crate::files;
use crate::problem::{Cause, Problem, Result};

pub const PROJECT_FOLDER: &str = ".gateway";

#[derive(Clone, Debug)]
pub struct Locations {
    pub user_home: PathBuf,
    /// `GATEWAY_HOME`, if it is set.
    pub gateway_home: Option<PathBuf>,
    pub config: PathBuf,
    pub cache: PathBuf,
    pub state: PathBuf,
    /// The nearest folder with a `.gateway/` that holds anything of ours, or else the working directory.
    pub project: PathBuf,
    /// The file named by `--config`.
    pub explicit: Option<PathBuf>,
}

impl Locations {
    pub fn find() -> Result<Self> {
        Self::find_from(".".as_ref(), None)
    }

    /// The project is `start`, or the nearest folder above it that has a config.
    pub(super) fn find_from(start: &Path, explicit: Option<&Path>) -> Result<Self> {
        let absolute =
            |path: &Path| path::absolute(path).map_err(|error| Problem::file("find", path, error));
        let base = etcetera::choose_base_strategy().map_err(|_| {
            Problem::new(Cause::System, "cannot find your home folder", "Set HOME.")
        })?;
        let gateway_home = env::var_os("GATEWAY_HOME").filter(|home| !home.is_empty());
        let gateway_home = gateway_home.map(|home| absolute(home.as_ref())).transpose()?;
        let [config, cache, state] = match &gateway_home {
            Some(home) => [home.clone(), home.join("cache"), home.join("state")],
            None => {
                [base.config_dir(), base.cache_dir(), base.state_dir().unwrap_or(base.data_dir())]
                    .map(|folder| folder.join("gateway"))
            }
        };
        let working = absolute(start)?;
        let is_project = |folder: &&Path| {
            let own = folder.join(PROJECT_FOLDER);
            let definitions = Kind::ALL.map(|kind| own.join(kind.folder()));
            own != config
                && Self::project_files(folder).iter().chain(&definitions).any(|file| file.exists())
        };
        Ok(Self {
            user_home: base.home_dir().into(),
            project: working.ancestors().find(is_project).unwrap_or(&working).into(),
            explicit: explicit.map(absolute).transpose()?,
            gateway_home,
            config,
            cache,
            state,
        })
    }

    /// This program, reading the config that is in force here.
    pub fn own_command(&self) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(crate::platform::own_program());
        if let Some(file) = &self.explicit {
            command.arg("--config").arg(file);
        }
        command
    }

    pub fn user_config(&self) -> PathBuf {
        self.config.join("config.json")
    }

    pub fn user_env(&self) -> PathBuf {
        self.config.join(".env")
    }

    /// A path from a data file. `None` if it names a variable that is not set.
    pub fn expand(&self, path: &str) -> Option<PathBuf> {
        let app_data = crate::platform::app_data()?;
        Some(self.project.join(self.expand_text(&path.replace("${appData}", app_data.to_str()?))?))
    }

    pub fn expand_text(&self, text: &str) -> Option<String> {
        super::expand::Variables::new(self).expander(&self.project).expand_now(text).ok()
    }

    /// Where running gateways and shared servers have their sockets.
    pub fn sockets(&self) -> Result<PathBuf> {
        let preferred = self.state.join("run");
        crate::platform::socket_folder(
            &preferred,
            &files::digest([preferred.as_os_str().as_encoded_bytes()]),
        )
        .map_err(|error| Problem::file("use", &preferred, error))
    }

    /// A server's name may hold anything, so the file's is only a likeness of it.
    pub fn log_file(&self, server: &str) -> PathBuf {
        let likeness: String =
            server.chars().filter(|&c| c.is_ascii_alphanumeric() || c == '-').take(40).collect();
        self.state.join("logs").join(format!("{likeness}-{}.log", &files::digest([server])[..8]))
    }

    /// The shared file, then the personal one.
    pub fn project_files(project: &Path) -> [PathBuf; 2] {
        ["config.json", "config.local.json"].map(|name| project.join(PROJECT_FOLDER).join(name))
    }
}

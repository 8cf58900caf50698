//! From the files, variables and flags in force to what the gateway is to do.

mod document;
mod environment;
mod expand;
pub mod format;
mod launch;
mod layers;
mod locations;
mod secrets;
mod server;
pub mod trust;

use std::path::PathBuf;
use std::sync::Arc;

pub use format::{Expose, Scope};
pub use launch::{Launch, Login, Program, Remote, Target};
pub use layers::{FileInForce, Role};
pub use locations::Locations;
pub use secrets::{Redactor, Secret};
pub use server::ServerConfig;

use crate::problem::{Problem, Result};

/// Marks the processes below a gateway, so that one that launches itself is caught.
pub const DEPTH_VARIABLE: &str = "GATEWAY_DEPTH";

/// What the command line and `GATEWAY_*` variables have to say.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// The file to use alone.
    pub config: Option<PathBuf>,
    pub expose: Option<Expose>,
}

pub struct Config {
    pub locations: Locations,
    pub files: Vec<FileInForce>,
    /// In the order written, including those that are disabled or broken.
    pub servers: Vec<Arc<ServerConfig>>,
    pub expose: Expose,
    pub pin: Vec<String>,
    /// Whether `servers` is the registry's starter set, because no file lists any.
    pub is_starter_set: bool,
    /// Mistakes that cost nothing, such as a key that only some editor knows.
    pub warnings: Vec<Problem>,
}

impl Config {
    /// Fails only for a file that is broken as a whole. A broken entry costs its own server.
    pub fn load(overrides: &Overrides) -> Result<Self> {
        let locations = Locations::find(overrides.config.as_deref())?;
        let layers = layers::Layers::read(&locations)?;
        let is_starter_set = !layers.lists_servers && locations.explicit.is_none();
        let entries = if is_starter_set { server::starter_set() } else { layers.entries };
        let servers = entries
            .into_iter()
            .map(|(name, entry)| Arc::new(ServerConfig::new(name, entry, &layers.variables)))
            .collect();
        Ok(Self {
            locations,
            files: layers.files,
            servers,
            expose: overrides.expose.or(layers.settings.expose).unwrap_or_default(),
            pin: layers.settings.pin.unwrap_or_default(),
            is_starter_set,
            warnings: layers.warnings,
        })
    }

    pub fn enabled_servers(&self) -> impl Iterator<Item = &Arc<ServerConfig>> {
        self.servers.iter().filter(|server| server.enabled)
    }

    pub fn server(&self, name: &str) -> Result<&Arc<ServerConfig>> {
        self.servers.iter().find(|server| server.name == name).ok_or_else(|| {
            let names = self.servers.iter().map(|server| server.name.as_str());
            let hint = crate::problem::suggestion(name, names);
            let hint = hint.unwrap_or_else(|| "`gateway mcp-status` lists them.".into());
            Problem::invalid(format!("no server is called `{name}`"), hint)
        })
    }
}

//! The entry with which a host launches the gateway.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::config::Locations;
use crate::jsonc::Editor;
use crate::problem::{Problem, Result};

pub const ENTRY_NAME: &str = "gateway";

pub struct Mount {
    pub command: PathBuf,
    pub config: Option<PathBuf>,
    pub gateway_home: Option<PathBuf>,
}

impl Mount {
    /// Names this program by its full path, since an editor's `PATH` is often not the shell's.
    pub fn new(locations: &Locations) -> Result<Self> {
        let running = std::env::current_exe()
            .map_err(|error| Problem::file("find", "gateway".as_ref(), error))?;
        // A package manager's link outlives the versioned file that it points to.
        let is_this = |path: &PathBuf| {
            path.is_absolute() && path.canonicalize().ok() == running.canonicalize().ok()
        };
        let command = which::which(ENTRY_NAME).ok().filter(is_this).unwrap_or(running);
        Ok(Self {
            command,
            config: locations.explicit.clone(),
            gateway_home: locations.gateway_home.clone(),
        })
    }

    pub fn args(&self) -> Vec<String> {
        let config = self.config.iter().flat_map(|path| ["--config".into(), text(path)]);
        std::iter::once("serve".into()).chain(config).collect()
    }

    /// Whether an entry launches some gateway.
    pub fn is_in(&self, entry: &Value) -> bool {
        let command = Path::new(entry["command"].as_str().unwrap_or_default());
        let serves = entry["args"].as_array().is_some_and(|args| args.contains(&"serve".into()));
        serves
            && (command == self.command || command.file_stem().is_some_and(|it| it == ENTRY_NAME))
    }

    /// Writes the entry at `keys`. In one of ours, what the user has added is kept.
    pub fn write(&self, editor: &Editor, keys: &[&str]) -> Result<()> {
        let old = editor.get(keys).filter(|entry| self.is_in(entry));
        let mut args: Vec<Value> = self.args().into_iter().map(Value::from).collect();
        let mut old_args = old.iter().filter_map(|entry| entry["args"].as_array()).flatten();
        while let Some(arg) = old_args.next() {
            match arg.as_str() {
                Some("serve") => {}
                Some("--config") => drop(old_args.next()),
                Some(option) if option.starts_with("--config=") => {}
                _ => args.push(arg.clone()),
            }
        }
        if old.is_none() {
            editor.set(keys, &serde_json::json!({}))?;
        }
        let set = |path: &[&str], value: Value| editor.set(&[keys, path].concat(), &value);
        set(&["command"], text(&self.command).into())?;
        set(&["args"], args.into())?;
        self.gateway_home
            .iter()
            .try_for_each(|home| set(&["env", "GATEWAY_HOME"], text(home).into()))
    }
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

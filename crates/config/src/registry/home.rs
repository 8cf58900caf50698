//! Keeping the home folder from the starter servers, which run without anybody having asked.

use std::path::Path;

use gateway_base::problem::{Problem, Result};

use crate::format::{Entry, Scalar};
use crate::{Locations, Program};

/// Placeholders whose value depends on where the host happened to start the gateway.
const WORKING_FOLDER_NAMES: [&str; 3] = ["workspaceFolder", "CLAUDE_PROJECT_DIR", "PWD"];

impl Locations {
    /// Whether `folder` is the home folder, one above it or a root, by whatever links it is named.
    pub fn holds_home(&self, folder: &Path) -> bool {
        let Ok(folder) = folder.canonicalize() else { return false };
        let home = self.user_home.canonicalize().unwrap_or_else(|_| self.user_home.clone());
        folder.parent().is_none() || home.starts_with(folder)
    }
}

/// Refuses an argument that only turns out to hold the home folder. One that says so, as `~`
/// does, is the user's choice.
pub fn check_arguments(entry: &Entry, program: &Program, locations: &Locations) -> Result<()> {
    for (Scalar(written), expanded) in entry.args.iter().flatten().zip(&program.args) {
        let path = Path::new(expanded.expose());
        let is_deliberate =
            path.is_absolute() && !WORKING_FOLDER_NAMES.iter().any(|name| written.contains(name));
        if !is_deliberate && locations.holds_home(&program.cwd.join(path)) {
            return Err(Problem::invalid(
                format!("`{written}` would give it your whole home folder, or more"),
                "Start the gateway in a project, or give the entry full paths as its `args`.",
            ));
        }
    }
    Ok(())
}

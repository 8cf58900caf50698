//! Where package runners keep the npm packages that they have installed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use gateway_base::{files, platform};
use indexmap::IndexSet;

use crate::Locations;

/// The variables that a runner is given.
type Environment = BTreeMap<OsString, OsString>;

/// The cache that npx uses now.
pub fn npm_cache(environment: &Environment, locations: &Locations) -> PathBuf {
    npm_caches(environment, locations).swap_remove(0)
}

/// The folder of each copy of a package that npx or bunx may have run, in any version.
pub fn copies_of(package: &str, environment: &Environment, locations: &Locations) -> Vec<PathBuf> {
    let mut installs = IndexSet::new();
    for cache in npm_caches(environment, locations) {
        installs.extend(children(&cache.join("_npx"), ""));
    }
    for cache in bun_caches(environment, locations) {
        for folder in children(&cache, ".bunx-") {
            installs.extend(versions_in(&folder, package));
        }
    }
    // Earlier releases of Bun install in `bunx-UID-@scope/name@version`, among others' files.
    for folder in children(&std::env::temp_dir(), "bunx-") {
        if platform::is_own(&folder) {
            installs.extend(children(&folder, ""));
            installs.insert(folder);
        }
    }
    // Both start in the home folder, and prefer what is installed there.
    installs.insert(locations.user_home.clone());
    let copies = installs.into_iter().map(|folder| folder.join("node_modules").join(package));
    copies.filter(|copy| copy.is_dir()).collect()
}

/// In npm's order of precedence. The later ones may be left from before a change of settings.
fn npm_caches(environment: &Environment, locations: &Locations) -> Vec<PathBuf> {
    let home = &locations.user_home;
    let npmrc = variable(environment, "npm_config_userconfig").unwrap_or(home.join(".npmrc"));
    let mut caches = Vec::from_iter(variable(environment, "npm_config_cache"));
    let settings = files::read_text(&npmrc).ok().flatten().unwrap_or_default();
    for line in settings.lines().rev() {
        if let Some((key, value)) = line.split_once('=')
            && key.trim() == "cache"
            && let Some(folder) = locations.expand_text(value.trim().trim_matches(['"', '\'']))
        {
            caches.push(home.join(folder));
        }
    }
    caches.extend(variable(environment, "LOCALAPPDATA").map(|folder| folder.join("npm-cache")));
    caches.push(home.join(".npm"));
    caches
}

fn bun_caches(environment: &Environment, locations: &Locations) -> Vec<PathBuf> {
    let mut caches = vec![locations.user_home.join(".bun/install/cache")];
    caches.extend(variable(environment, "BUN_INSTALL_CACHE_DIR"));
    for (name, below) in
        [("BUN_INSTALL", "install/cache"), ("XDG_CACHE_HOME", ".bun/install/cache")]
    {
        caches.extend(variable(environment, name).map(|folder| folder.join(below)));
    }
    caches
}

/// Each `@scope/name@version` in a folder.
fn versions_in(folder: &Path, package: &str) -> Vec<PathBuf> {
    let (scope, name) = package.split_once('/').unwrap_or(("", package));
    children(&folder.join(scope), &format!("{name}@"))
}

fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    named.map(|entry| entry.path()).collect()
}

fn variable(environment: &Environment, wanted: &str) -> Option<PathBuf> {
    let mut variables = environment.iter();
    let (_, value) = variables.find(|(name, _)| name.eq_ignore_ascii_case(OsStr::new(wanted)))?;
    (!value.is_empty()).then(|| value.into())
}

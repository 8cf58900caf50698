//! Entries that name a server of the registry.

mod caches;
mod data_file;
mod graph;
pub mod home;

pub use caches::npm_cache;
pub use data_file::DataFile;
use gateway_base::problem::{Problem, Result, suggestion};
use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::expand::Expander;
use super::format::{Entry, Scalar};
use super::layers::Layered;
use super::search_path;
use crate::data::{KnownServer, LAUNCHERS, Launcher, Package, SERVERS};

/// The registry's starter servers whose runtime is installed.
pub fn starter_set() -> IndexMap<String, Layered> {
    let is_runnable = |package: &Package| {
        launchers_of(package).iter().any(|it| !it.is_last_resort && is_installed(it))
    };
    let starters = SERVERS.iter().filter(|(_, known)| known.starter);
    let starters = starters.filter(|(_, known)| known.package.as_ref().is_some_and(is_runnable));
    starters.map(|(name, _)| (name.to_string(), Layered::default())).collect()
}

/// The registry server that an entry is based on, if it does not say itself what to run.
pub fn look_up(name: &str, fields: &Map<String, Value>) -> Result<Option<&'static KnownServer>> {
    let has = |key| fields.get(key).is_some_and(|value| !value.is_null());
    if has("command") || has("url") {
        return Ok(None);
    }
    let name = fields.get("registry").and_then(Value::as_str).unwrap_or(name);
    SERVERS.get(name.to_lowercase().as_str()).map(Some).ok_or_else(|| {
        let detail = format!("`{name}` has no `command` or `url`, and is not in the registry");
        let hint = suggestion(name, SERVERS.keys().copied());
        Problem::invalid(detail, hint.unwrap_or_else(|| "Add one of them.".into()))
    })
}

/// Writes into `entry` the command line that runs `package`.
pub fn spell_out(package: &Package, entry: &mut Entry, expander: &mut Expander) -> Result<()> {
    let by_variable = package
        .python_variable
        .iter()
        .map(|name| expander.expand(&format!("${{{name}:-}}")))
        .next()
        .transpose()?;
    let python = entry.python_path.clone().or(by_variable).filter(|path| !path.is_empty());
    let launcher = match &entry.launcher.clone().or(python.as_ref().map(|_| "python".into())) {
        None => launchers_of(package)[0],
        Some(name) => (LAUNCHERS.get(name.as_str()))
            .filter(|launcher| launcher.ecosystem == package.ecosystem)
            .ok_or_else(|| {
                let detail = format!("`{name}` cannot run a package from {}", package.ecosystem);
                Problem::invalid(detail, "Remove `launcher` to use the one that is installed.")
            })?,
    };
    let mut args = Vec::new();
    for arg in &launcher.args {
        let each: Vec<_> = match arg.as_str() {
            "{env}" => entry.env.iter().flat_map(IndexMap::keys).collect(),
            "{with}" => package.with.iter().collect(),
            _ => {
                let arg =
                    arg.replace("{name}", &package.name).replace("{version}", &package.version);
                args.push(
                    arg.replace("{program}", package.program())
                        .replace("{module}", &package.module()),
                );
                continue;
            }
        };
        args.extend(
            each.iter()
                .flat_map(|each| launcher.each_args.iter().map(|it| it.replace("{each}", each))),
        );
    }
    let own = entry.args.take().unwrap_or_default();
    entry.args = Some(args.into_iter().map(Scalar).chain(own).collect());
    entry.command = python.or(Some(launcher.command.clone()));
    if launcher.obeys_folder {
        entry.cwd.get_or_insert_with(|| "${userHome}".into());
    }
    Ok(())
}

/// The best that is installed comes first.
fn launchers_of(package: &Package) -> Vec<&'static Launcher> {
    let mut launchers: Vec<_> = LAUNCHERS.values().collect();
    launchers.retain(|launcher| launcher.ecosystem == package.ecosystem);
    launchers.sort_by_key(|launcher| launcher.rank);
    let first_installed = launchers.iter().position(is_installed).unwrap_or(0);
    launchers.rotate_left(first_installed);
    launchers
}

fn is_installed(launcher: &&Launcher) -> bool {
    search_path::find_installed(&launcher.command).is_some()
}

//! Entries that name a server of the registry.

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::format::{Entry, Scalar};
use super::layers::Layered;
use crate::data::{KnownServer, LAUNCHERS, Launcher, Package, SERVERS};
use crate::problem::{Problem, Result, suggestion};

/// The registry's starter servers whose runtime is installed.
pub fn starter_set() -> IndexMap<String, Layered> {
    let is_runnable = |package: &Package| launchers_of(package).first().is_some_and(is_installed);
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
pub fn spell_out(package: &Package, entry: &mut Entry) -> Result<()> {
    let launcher = match &entry.launcher {
        None => launchers_of(package)[0],
        Some(name) => (LAUNCHERS.get(name.as_str()))
            .filter(|launcher| launcher.ecosystem == package.ecosystem)
            .ok_or_else(|| {
                let detail = format!("`{name}` cannot run a package from {}", package.ecosystem);
                Problem::invalid(detail, "Remove `launcher` to use the one that is installed.")
            })?,
    };
    let module = package.module.clone().unwrap_or_else(|| package.name.replace('-', "_"));
    let mut args = Vec::new();
    for arg in &launcher.args {
        if arg == "{env}" {
            for variable in entry.env.iter().flat_map(IndexMap::keys) {
                args.extend(launcher.env_args.iter().map(|it| it.replace("{variable}", variable)));
            }
        } else {
            let arg = arg.replace("{name}", &package.name).replace("{version}", &package.version);
            args.push(arg.replace("{module}", &module));
        }
    }
    let own = entry.args.take().unwrap_or_default();
    entry.args = Some(args.into_iter().map(Scalar).chain(own).collect());
    entry.command = Some(launcher.command.clone());
    if launcher.obeys_folder {
        entry.cwd.get_or_insert_with(|| "${userHome}".into());
    }
    Ok(())
}

/// Those that are installed first, and then by rank.
fn launchers_of(package: &Package) -> Vec<&'static Launcher> {
    let mut launchers: Vec<_> = LAUNCHERS.values().collect();
    launchers.retain(|launcher| launcher.ecosystem == package.ecosystem && launcher.rank > 0);
    launchers.sort_by_cached_key(|launcher| (!is_installed(launcher), launcher.rank));
    launchers
}

fn is_installed(launcher: &&Launcher) -> bool {
    which::which(&launcher.command).is_ok()
}

//! Taking up a changed config without a restart.
//!
//! The few files are polled by path. That sees a save by rename, a changed symlink and a folder
//! that did not exist yet, ignores backups beside them, and needs no thread.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::sleep;

use crate::config::{Config, Overrides};
use crate::problem::{Cause, Problem, Result};
use crate::router::Gateway;
use crate::sync::Lock;
use crate::upstream::{Baseline, Owner};
use crate::wire::{Notification, Object};

const POLL_PERIOD: Duration = Duration::from_millis(400);
/// How long files must stay as they are before they are read, since a save takes several steps.
const SETTLING_TIME: Duration = Duration::from_millis(60);

type Stamps = Vec<(PathBuf, Option<(SystemTime, u64)>)>;

/// `loaded_at` is a moment before the config in force was read.
pub async fn keep_current(gateway: Arc<Gateway>, overrides: Overrides, loaded_at: SystemTime) {
    let mut known = stamps(&gateway.config());
    // The clock that stamps files lags a little.
    known.retain(|(_, stamp)| {
        stamp.is_none_or(|(modified, _)| modified + SETTLING_TIME < loaded_at)
    });
    loop {
        sleep(POLL_PERIOD).await;
        let current = stamps(&gateway.config());
        if current == known {
            continue;
        }
        sleep(SETTLING_TIME).await;
        if current == stamps(&gateway.config()) {
            known = current;
            let problems = reload(&gateway, &overrides).unwrap_or_else(|problem| vec![problem]);
            announce(&gateway, problems);
        }
    }
}

/// Gives the problems of the servers that are kept as they were.
fn reload(gateway: &Gateway, overrides: &Overrides) -> Result<Vec<Problem>> {
    let (old, mut new) = (gateway.config(), Config::load(overrides)?);
    let used: Vec<_> = old.variable_names().iter().map(|it| format!("variable {it}")).collect();
    for file in &new.files {
        let mut edited = file.unapproved.iter().filter(|claim| claim.is_edited);
        if edited.any(|claim| file.role.is_config() || used.contains(&claim.subject)) {
            return Err(Problem::untrusted(format!("{} was edited", file.path.display())));
        }
    }
    // A save or a checkout may be under way, and going on without the file could drop a guard.
    for file in old.files.iter().filter(|file| file.role.is_config()) {
        let state = match file.path.metadata() {
            Ok(metadata) if metadata.len() > 0 || old.servers.is_empty() => continue,
            Ok(_) => "empty",
            Err(_) => "gone",
        };
        let detail = format!("{} is {state}", file.path.display());
        return Err(Problem::invalid(detail, "If that is meant, write `{}` in it or restart."));
    }
    let mut problems = Vec::new();
    for server in new.servers.iter_mut().filter(|server| server.enabled) {
        if let Err(problem @ Problem { cause: Cause::Invalid, .. }) = &server.launch
            && let Ok(last_good) = old.server(&server.name)
            && last_good.launch.is_ok()
        {
            problems.push(problem.clone());
            *server = last_good.clone();
        }
    }
    gateway.reconfigure(new);
    tracing::info!("the config was reloaded");
    Ok(problems)
}

fn announce(gateway: &Gateway, mut problems: Vec<Problem>) {
    problems
        .iter_mut()
        .for_each(|problem| problem.detail.insert_str(0, "the last good config stays in force: "));
    for problem in &problems {
        tracing::warn!("{problem}");
        let params = Object::new()
            .with("level", "warning")
            .with("logger", "gateway")
            .with("data", problem.to_string());
        let notification = Notification { method: "notifications/message".into(), params };
        gateway.hosts().iter().for_each(|host| host.notify(notification.clone()));
    }
    *gateway.config_problems.locked() = problems;
}

fn stamps(config: &Config) -> Stamps {
    let files = config.sources().into_iter().chain([Baseline::approvals(&config.locations)]);
    let stamp = |path: &PathBuf| path.metadata().and_then(|it| Ok((it.modified()?, it.len()))).ok();
    files.map(|path| (path.clone(), stamp(&path))).collect()
}

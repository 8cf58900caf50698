//! One agent, in a process and a sandbox of its own, for one step.

mod gateway;
mod link;
mod permissions;
mod session;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use gateway::WorkerGateway;
use gateway_base::problem::{Cause, Problem, Result};
use gateway_config::orchestration::{Form, Orchestration};
use gateway_config::{Config, Overrides, Worker};
use gateway_mcp::wire::Object;
pub use link::{LINK_COMMAND, link};
use serde::{Deserialize, Serialize};
pub use session::{News, Session};

use super::checks::sandbox_in_place;
use super::library::{Library, Role};
use super::sandbox::{Access, Sandbox};

pub struct Assignment<'a> {
    pub role: Arc<Role>,
    pub form: Form,
    pub worker: &'a Worker,
    pub model: Option<&'a str>,
    pub effort: Option<&'a str>,
    pub sandbox: Arc<Sandbox>,
    pub settings: &'a Orchestration,
    pub library: Arc<Library>,
    /// What is left of the run's.
    pub tokens: Option<u64>,
    /// For its stderr.
    pub log: PathBuf,
}

/// Why a worker gave no result. The reason completes the sentence "The worker …".
#[derive(Clone, Serialize, Deserialize)]
pub struct Fault {
    pub reason: String,
    /// Whether another try could go differently.
    pub is_transient: bool,
}

impl Fault {
    pub fn lasting(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), is_transient: false }
    }

    pub fn transient(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), is_transient: true }
    }
}

impl From<Problem> for Fault {
    fn from(Problem { detail, hint, .. }: Problem) -> Self {
        Self::lasting(format!("could not work: {detail}. {hint}"))
    }
}

impl Assignment<'_> {
    fn max_turns(&self) -> u32 {
        self.role.entry.max_turns.unwrap_or(self.settings.limits.turns)
    }

    /// What each of its hooks is told.
    fn hook_details(&self) -> Object {
        Object::new()
            .with("session_id", &self.sandbox.run)
            .with("cwd", &*self.sandbox.folder.to_string_lossy())
            .with("agent_type", &self.role.name)
    }
}

/// A worker that is no part of a run, and can only read `folder`.
pub struct OneOffWorker<'a> {
    pub overrides: &'a Overrides,
    pub folder: &'a Path,
    pub role: &'a str,
    /// A worker and a model, in place of the role's.
    pub seat: Option<(&'a str, Option<&'a str>)>,
}

impl OneOffWorker<'_> {
    pub async fn run<T>(
        &self,
        work: impl AsyncFnOnce(&mut Session) -> Result<T, Fault>,
    ) -> Result<T> {
        let config = Config::load(self.overrides)?;
        let config = config.approved()?;
        let settings = config.orchestration()?;
        let library = Arc::new(Library::load(&config, &settings)?);
        let role = library.role(self.role)?.clone();
        let name = self.seat.map_or_else(|| role.worker(&settings), |it| Ok(it.0))?;
        let worker = config.worker(&settings, name)?;
        let isolation = role.isolation(&settings);
        let sandbox = Arc::new(
            sandbox_in_place(config, &settings, isolation, self.folder, Access::Read).await?,
        );
        let assignment = Assignment {
            role: role.clone(),
            form: Form::Work,
            model: self
                .seat
                .map_or(role.entry.model.as_deref(), |it| it.1)
                .or(worker.model.as_deref()),
            effort: role.entry.effort.as_deref(),
            worker: &worker,
            sandbox,
            settings: &settings,
            library,
            tokens: None,
            log: config.locations.log_file(&format!("worker-{name}")),
        };
        // It may itself be what a hook asked for.
        let mut config = role.narrow(config);
        config.hooks.retain(|hook| !hook.asks_an_agent());

        let mut session = Session::start(&assignment, config, Box::new(|_, _| Ok(()))).await?;
        let outcome = async {
            session.greet().await?;
            work(&mut session).await
        };
        let outcome = outcome.await;
        session.close().await;
        let hint =
            "Check its entry and its models, and that it works and is logged in when run by hand.";
        outcome.map_err(|fault| {
            Problem::new(Cause::Protocol, format!("the worker `{name}` {}", fault.reason), hint)
        })
    }
}

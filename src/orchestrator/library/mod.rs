//! Roles, workflows and modes: the registry's, with the user's and the project's laid over them.

mod role;
pub mod routing;
mod workflow;

use std::collections::BTreeMap;
use std::sync::Arc;

use include_dir::{Dir, include_dir};
use indexmap::IndexMap;
pub use role::{Ability, Role, glob_set};
pub use workflow::{Condition, Fan, Kind, Loops, Step, Workflow};

use crate::config::Config;
use crate::config::definitions::{self, Definition};
use crate::config::orchestration::{Form, Mode, Orchestration};
use crate::problem::{Problem, Result, suggestion};

static ROLES: Dir = include_dir!("$CARGO_MANIFEST_DIR/registry/roles");
static WORKFLOWS: Dir = include_dir!("$CARGO_MANIFEST_DIR/registry/workflows");

/// What every worker is told first.
pub const CONDUCT: &str = include_str!("../../../registry/conduct.md");

/// A mistake costs only the role or workflow that it is in.
pub struct Library {
    pub roles: BTreeMap<String, Result<Arc<Role>>>,
    pub workflows: BTreeMap<String, Result<Workflow>>,
    pub modes: IndexMap<String, Mode>,
}

impl Library {
    pub fn load(config: &Config, settings: &Orchestration) -> Result<Self> {
        let all = |kind, folder: &'static Dir| {
            let built_in = folder.files().map(move |file| {
                let name = file.path().file_stem().unwrap_or_default().display().to_string();
                let text = file.contents_utf8().unwrap_or_default().into();
                Ok(Definition { kind, name, path: file.path().into(), text })
            });
            built_in.chain(config.definitions(kind)).collect::<Result<Vec<_>>>()
        };
        let mut library = Self {
            roles: role::merge(config, settings, all(definitions::Kind::Role, &ROLES)?)?,
            workflows: BTreeMap::new(),
            modes: routing::RULES.modes.clone().into_iter().chain(settings.modes.clone()).collect(),
        };
        for file in all(definitions::Kind::Workflow, &WORKFLOWS)? {
            let workflow = Workflow::parse(&file, &|role| Ok(library.role(role)?.entry.report));
            library.workflows.insert(file.name, workflow);
        }
        Ok(library)
    }

    pub fn role(&self, name: &str) -> Result<&Arc<Role>> {
        let has_alias =
            |role: &&Arc<Role>| role.entry.aliases.0.iter().any(|it| it.eq_ignore_ascii_case(name));
        let by_alias = || self.roles.values().flatten().find(has_alias).map(Ok);
        let found = self.roles.get(&name.to_lowercase()).map(Result::as_ref).or_else(by_alias);
        let shown =
            self.roles.iter().filter(|(_, it)| !it.as_ref().is_ok_and(|it| it.entry.hidden));
        found.ok_or_else(|| unknown("role", name, shown.map(|it| it.0)))?.map_err(Problem::clone)
    }

    pub fn workflow(&self, name: &str) -> Result<&Workflow> {
        let found = self.workflows.get(&name.to_lowercase());
        found
            .ok_or_else(|| unknown("workflow", name, self.workflows.keys()))?
            .as_ref()
            .map_err(Problem::clone)
    }

    pub fn mode(&self, name: &str) -> Result<&Mode> {
        self.modes.get(&name.to_lowercase()).ok_or_else(|| unknown("mode", name, self.modes.keys()))
    }
}

fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Problem {
    let known: Vec<_> = known.map(String::as_str).collect();
    let hint = suggestion(name, known.iter().copied());
    Problem::invalid(
        format!("no {what} is called `{name:.100}`"),
        hint.unwrap_or_else(|| format!("Use one of: {}.", known.join(", "))),
    )
}

/// Gives the form in which a role reports, if there is such a role.
type FormOf<'a> = &'a dyn Fn(&str) -> Result<Form>;

//! Roles, workflows, skills and the like: the registry's, with the user's and the project's over them.

mod foreign;
mod globs;
mod permissions;
mod role;
pub mod routing;
mod skill;
mod workflow;

use std::collections::BTreeMap;
use std::sync::Arc;

use gateway_base::problem::{Problem, Result};
use gateway_config::Config;
use gateway_config::definitions::{self, Definition};
use gateway_config::orchestration::{Form, Mode, Orchestration};
use gateway_registry::{ROLES, SKILLS, WORKFLOWS};
pub use globs::Globs;
use include_dir::Dir;
use indexmap::IndexMap;
pub use permissions::{OUTSIDE, Subject};
pub use role::Role;
pub use skill::Skill;
pub use workflow::{Condition, Fan, Kind, Loops, Step, Workflow};

/// Where other tools keep such files: the user's, and then the project's.
type Sources = [(&'static str, &'static [&'static str])];
const AGENT_FOLDERS: &Sources = &[
    ("claude", &[foreign::claude::USERS_AGENTS, ".claude/agents"]),
    (
        "opencode",
        &[
            "~/.config/opencode/agent",
            "~/.config/opencode/agents",
            ".opencode/agent",
            ".opencode/agents",
        ],
    ),
];
const SKILL_FOLDERS: &Sources = &[
    ("agents", &["~/.agents/skills", ".agents/skills"]),
    ("claude", &["~/.claude/skills", ".claude/skills"]),
    ("codex", &["~/.codex/skills", ".codex/skills"]),
    ("gemini", &["~/.gemini/skills", ".gemini/skills"]),
    ("opencode", &["~/.config/opencode/skills", ".opencode/skills"]),
];

/// A mistake costs only the role, workflow or skill that it is in.
pub struct Library {
    pub roles: BTreeMap<String, Result<Arc<Role>>>,
    pub workflows: BTreeMap<String, Result<Workflow>>,
    pub modes: IndexMap<String, Mode>,
    pub skills: BTreeMap<String, Result<Skill>>,
    /// By their paths, since the user's and the project's add up.
    pub rules: IndexMap<String, Result<Skill>>,
}

impl Library {
    pub fn load(config: &Config, settings: &Orchestration) -> Result<Self> {
        use definitions::Kind;
        let ours = |kind, folder: &'static Dir| -> Result<_> {
            let built_in =
                folder.files().chain(folder.dirs().flat_map(Dir::files)).map(move |file| {
                    let name = file.path().to_string_lossy().split(['.', '/']).take(1).collect();
                    Definition {
                        kind,
                        name,
                        path: file.path().into(),
                        text: Ok(file.contents_utf8().unwrap_or_default().into()),
                    }
                });
            Ok(Vec::from_iter(built_in.chain(config.definitions(kind)?)))
        };
        let foreign_skills =
            of_other_tools(config, Kind::Skill, &settings.skill_sources, SKILL_FOLDERS)?;
        let foreign_roles =
            of_other_tools(config, Kind::Role, &settings.agent_files, AGENT_FOLDERS)?;
        let mut library = Self {
            roles: BTreeMap::new(),
            workflows: BTreeMap::new(),
            modes: routing::RULES.modes.clone().into_iter().chain(settings.modes.clone()).collect(),
            skills: foreign_skills
                .into_iter()
                .chain(ours(Kind::Skill, &SKILLS)?)
                .map(|it| (it.name.clone(), Skill::parse(&it)))
                .collect(),
            rules: config
                .definitions(Kind::Rule)?
                .into_iter()
                .map(|it| (it.path.display().to_string(), Skill::parse(&it)))
                .collect(),
        };
        library.roles = role::merge(config, &library, foreign_roles, ours(Kind::Role, &ROLES)?);
        for file in ours(Kind::Workflow, &WORKFLOWS)? {
            let workflow = Workflow::parse(&file, &|role| Ok(library.role(role)?.entry.report));
            library.workflows.insert(file.name, workflow);
        }
        Ok(library)
    }

    pub fn skill(&self, name: &str) -> Result<&Skill> {
        let found = self.skills.get(&name.to_lowercase());
        found
            .ok_or_else(|| Problem::unknown("skill", name, self.skills.keys()))?
            .as_ref()
            .map_err(Problem::clone)
    }

    pub fn role(&self, name: &str) -> Result<&Arc<Role>> {
        let has_alias =
            |role: &&Arc<Role>| role.entry.aliases.0.iter().any(|it| it.eq_ignore_ascii_case(name));
        let by_alias = || self.roles.values().flatten().find(has_alias).map(Ok);
        let found = self.roles.get(&name.to_lowercase()).map(Result::as_ref).or_else(by_alias);
        let shown =
            self.roles.iter().filter(|(_, it)| !it.as_ref().is_ok_and(|it| it.entry.hidden));
        found
            .ok_or_else(|| Problem::unknown("role", name, shown.map(|it| it.0)))?
            .map_err(Problem::clone)
    }

    pub fn workflow(&self, name: &str) -> Result<&Workflow> {
        let found = self.workflows.get(&name.to_lowercase());
        found
            .ok_or_else(|| Problem::unknown("workflow", name, self.workflows.keys()))?
            .as_ref()
            .map_err(Problem::clone)
    }

    pub fn mode(&self, name: &str) -> Result<&Mode> {
        self.modes
            .get(&name.to_lowercase())
            .ok_or_else(|| Problem::unknown("mode", name, self.modes.keys()))
    }
}

/// Other tools' files, from the sources that the user has chosen.
fn of_other_tools(
    config: &Config,
    kind: definitions::Kind,
    chosen: &[String],
    sources: &Sources,
) -> Result<Vec<Definition>> {
    let names: Vec<_> = sources.iter().map(|it| it.0.to_owned()).collect();
    let mut files = Vec::new();
    for name in chosen {
        let source = sources.iter().find(|it| name.eq_ignore_ascii_case(it.0));
        let (_, folders) = source.ok_or_else(|| {
            Problem::unknown(&format!("source of {}", kind.folder()), name, names.iter())
        })?;
        for folder in folders.iter().filter_map(|it| config.locations.expand(it)) {
            if kind == definitions::Kind::Role {
                files.extend(foreign::agent_files(&folder)?);
            } else {
                files.extend(kind.read_all(&folder)?);
            }
        }
    }
    Ok(files)
}

/// Gives the form in which a role reports, if there is such a role.
type FormOf<'a> = &'a dyn Fn(&str) -> Result<Form>;

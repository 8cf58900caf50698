//! A workflow: steps in order, each with a bounded way back.

use gateway_base::file_edit::Syntax;
use gateway_base::problem::{Problem, Result};
use gateway_config::definitions::Definition;
use gateway_config::orchestration::Form;
use serde::{Deserialize, Serialize};

use super::FormOf;
use crate::checks::Stage;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workflow {
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub loops: Loops,
    /// Its subject is what the working tree changes of this revision, not what the run writes.
    pub against: Option<String>,
    pub steps: Vec<Step>,
}

/// In a loop, `limits.rounds` takes the place of the usual few nudges and retries.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Loops {
    #[default]
    Never,
    /// Once a worker has `limits.todos` to-dos open.
    WhenLong,
    Always,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub id: String,
    pub kind: Kind,
    pub when: Option<Condition>,
    /// The earlier step that a failure returns to, and how often.
    pub back: Option<String>,
    #[serde(default = "one")]
    pub retries: u32,

    /// `None` is the role that the run was started with.
    pub role: Option<String>,
    /// In place of the role's own. Filled in from the role when the workflow is read.
    pub report: Option<Form>,
    /// Added to the role's prompt.
    pub prompt: Option<String>,
    pub each: Option<Fan>,
    /// The name under which its specification or plan is kept in the run's folder.
    pub saves: Option<String>,

    pub stages: Option<Vec<Stage>>,
    /// The run does not start unless the project has a test command.
    #[serde(default)]
    pub required: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Agent,
    Check,
    Ask,
    Merge,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    /// The goal's size is not known yet.
    Unrouted,
    /// It is more than a quick change.
    Large,
    /// Several reviewers have found something.
    Panel,
}

/// What an agent step has a worker for each of.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fan {
    Topic,
    Slice,
    Reviewer,
}

impl Workflow {
    pub(super) fn parse(file: &Definition, form_of: FormOf) -> Result<Self> {
        let invalid =
            |detail: String| Problem::invalid(detail, "docs/workflows.md has the format.");
        let written = Syntax::Json.parse(&file.path, &file.text.clone()?)?;
        let read = || {
            let mut workflow =
                Self::deserialize(written).map_err(|error| invalid(error.to_string()))?;
            for step in &mut workflow.steps {
                step.report = step.report.or(step.role.as_deref().map(form_of).transpose()?);
            }
            workflow.mistake().map_or(Ok(workflow), |it| Err(invalid(it)))
        };
        read().map_err(|problem| problem.within(file.path.display()))
    }

    pub fn position(&self, id: &str) -> Option<usize> {
        self.steps.iter().position(|step| step.id == id)
    }

    pub fn planning(&self) -> Option<usize> {
        self.steps.iter().position(|step| step.report == Some(Form::Plan))
    }

    /// The step that more work is handed to.
    pub fn working(&self) -> usize {
        let own =
            self.steps.iter().position(|step| step.kind == Kind::Agent && step.role.is_none());
        let returned_to =
            self.steps.iter().rev().find_map(|step| self.position(step.back.as_ref()?));
        own.or(returned_to).unwrap_or(0)
    }

    fn mistake(&self) -> Option<String> {
        let of_step = |(position, step): (usize, &Step)| {
            let is_merged = self.steps.get(position + 1).is_some_and(|next| {
                next.kind == Kind::Merge && next.back.as_ref() == Some(&step.id)
            });
            let has_agent_keys =
                step.role.is_some() || step.each.is_some() || step.prompt.is_some();
            let mistake = if self.position(&step.id) != Some(position) {
                "appears twice"
            } else if step
                .back
                .as_ref()
                .is_some_and(|back| self.position(back).is_none_or(|it| it >= position))
            {
                "goes `back` to a step that does not come before it"
            } else if step.each == Some(Fan::Slice) && !is_merged {
                "must be followed by a `merge` step that goes `back` to it"
            } else if step.kind == Kind::Merge
                && self.steps[..position].last().is_none_or(|it| it.each != Some(Fan::Slice))
            {
                "must follow a step with `\"each\": \"slice\"`"
            } else if (step.kind != Kind::Agent && has_agent_keys)
                || (step.kind != Kind::Check && step.stages.is_some())
            {
                "has keys that belong to another `kind`"
            } else if step.stages.iter().flatten().any(|it| matches!(it, Stage::Env | Stage::Fix)) {
                "names a stage that only `gateway check` runs"
            } else if step
                .saves
                .as_ref()
                .is_some_and(|name| name.contains(['/', '\\']) || !name.ends_with(".md"))
            {
                "`saves` must be a plain name that ends in .md"
            } else {
                return None;
            };
            Some(format!("the step `{}` {mistake}", step.id))
        };
        self.steps
            .iter()
            .enumerate()
            .find_map(of_step)
            .or(self.steps.is_empty().then(|| "it has no steps".into()))
    }
}

fn one() -> u32 {
    1
}

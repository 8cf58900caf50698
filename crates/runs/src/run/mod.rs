//! A run as data. Nothing here does any I/O. These types are the journal's stored format.

pub mod findings;
mod flow;
mod plan;
mod record;
mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

pub use findings::Finding;
pub use flow::{Flow, MAX_STALLS};
use indexmap::IndexMap;
pub use plan::{Delta, Plan, Slice, Track};
pub use record::{Record, StepState};
pub use report::{Outcome, Report};
use serde::{Deserialize, Serialize};

use super::checks::Pipeline;
use super::git::{Checkout, Revision};
use super::library::routing::RULES;
use super::library::{Step, Workflow};
use super::memory::Claim;

pub const BRANCH_FOLDER: &str = "gateway";

/// What a run is asked to do.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Request {
    pub goal: String,
    pub workflow: Option<String>,
    pub mode: Option<String>,
    pub role: Option<String>,
    pub plan: Option<Plan>,
    pub review: Option<ReviewDepth>,
    pub against: Option<String>,
    /// Approves in advance.
    pub yes: bool,
    pub apply: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ReviewDepth {
    None,
    Single,
    Three,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    /// There is a change to apply.
    Ready,
    Applied,
    /// It ended well, with nothing to apply.
    Done,
    Waiting,
    Blocked,
    Failed,
    Cancelled,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: String,
    /// In milliseconds since 1970.
    pub started_at: u64,
    pub request: Request,
    pub workflow_name: String,
    pub workflow: Workflow,
    /// For the steps that name none.
    pub role: String,
    pub effort: Option<String>,
    pub pipeline: Pipeline,
    pub isolation: String,

    pub checkout: Checkout,
    /// The project's folder within the checkout.
    pub prefix: PathBuf,
    /// Where its config is found from, and the file that `--config` named.
    pub started_in: PathBuf,
    pub config_file: Option<PathBuf>,
    /// The working tree as it stood.
    pub base: Revision,
    /// What its change is a change of. As a rule, `base`.
    pub against: Revision,
    pub head: Revision,
    /// The branches that it has made, and where it left each.
    pub branches: BTreeMap<String, Revision>,

    pub state: State,
    pub reason: String,
    pub progress: Progress,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Progress {
    /// The position of the step that is next.
    pub cursor: usize,
    /// Counts steps taken, so that a step's second visit is not mistaken for its first.
    pub visit: u32,
    /// How often each step has sent the work back.
    returns: BTreeMap<String, u32>,
    detours: flow::Detours,
    failed_trees: BTreeSet<String>,
    stalls: u32,
    pub is_loop: bool,
    /// Only gates are being run again, so that nothing else alters what they judge.
    pub is_rechecking: bool,

    /// For every worker from now on, by its heading.
    pub context: IndexMap<String, String>,
    /// For the next worker alone.
    pub feedback: Vec<String>,
    pub questions: Vec<String>,
    /// The last worker's.
    pub summary: String,
    /// What the user should know.
    pub notes: BTreeSet<String>,
    pub claims: Vec<Claim>,
    /// For `AGENTS.md`.
    pub suggestions: Vec<String>,

    pub track: Option<Track>,
    pub topics: Vec<String>,
    pub spec: Option<String>,
    pub plan: Option<Plan>,
    pub delta: Option<Delta>,
    /// Whether there is a specification or a plan that the user has not seen.
    pub needs_approval: bool,
    pub finished: Vec<String>,
    /// The work of finished slices that is not in `head` yet.
    pub unmerged: IndexMap<String, Revision>,
    /// Whether a role that may write has had its turn.
    pub has_worked: bool,

    /// The tree that each review or check last passed.
    pub gates: BTreeMap<String, String>,
    pub verdict: Option<Verdict>,
    pub findings: Vec<findings::Merged>,
    pub reviewers: usize,
}

/// The last time that the checks passed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Verdict {
    pub tree: String,
    pub commands: Vec<String>,
    /// The tests and check scripts that the change touches.
    pub touched: Vec<String>,
    /// Why passing proves less than it seems to.
    pub doubt: Option<String>,
}

impl Run {
    pub fn step(&self) -> Option<&Step> {
        self.workflow.steps.get(self.progress.cursor)
    }

    pub fn branch(&self) -> String {
        format!("{BRANCH_FOLDER}/{}", self.id)
    }

    /// The project's folder in the user's checkout.
    pub fn project(&self) -> PathBuf {
        self.checkout.root.join(&self.prefix)
    }

    /// Says which branches hold work that is not in its change, if it has stopped with any.
    pub fn describe_work_aside(&self) -> Option<String> {
        let names = self.branches.keys().filter(|name| **name != self.branch());
        let names = Vec::from_iter(names.map(String::as_str)).join(", ");
        (!names.is_empty() && self.state != State::Running)
            .then(|| format!("work that is not part of the change is on {names}"))
    }

    pub fn has_change(&self) -> bool {
        self.head.tree != self.base.tree
    }

    /// The verdict of the checks on the change as it is now.
    pub fn verdict(&self) -> Option<&Verdict> {
        self.progress.verdict.as_ref().filter(|verdict| verdict.tree == self.head.tree)
    }

    pub fn is_verified(&self) -> bool {
        self.state.is_success() && self.verdict().is_some_and(|verdict| verdict.doubt.is_none())
    }

    /// What the user should know before applying it.
    pub fn warnings(&self) -> Vec<String> {
        let verdict = self.verdict();
        let touched = verdict.filter(|it| !it.touched.is_empty()).map(|it| {
            format!("the change touches tests or check scripts: {:.500}", it.touched.join(", "))
        });
        let doubt =
            verdict.and_then(|it| it.doubt.clone()).filter(|doubt| !self.reason.contains(doubt));
        let suggestions = self
            .progress
            .suggestions
            .iter()
            .map(|it| format!("suggested for AGENTS.md: {it:.500}"));
        touched
            .into_iter()
            .chain(doubt)
            .chain(self.describe_work_aside())
            .chain(self.progress.notes.clone())
            .chain(suggestions)
            .collect()
    }

    /// Takes the lead's word on the goal's size, unless the goal itself says otherwise.
    pub fn route(&mut self, mut track: Track, mut topics: Vec<String>) {
        if RULES.needs_plan(&self.request.goal) {
            track = if track == Track::Quick { Track::Feature } else { track };
            topics.extend(
                topics
                    .is_empty()
                    .then(|| "Which code does the goal touch, and how does it work now?".into()),
            );
        } else if track == Track::Quick {
            topics.clear();
        }
        (self.progress.track, self.progress.topics) = (Some(track), topics);
    }

    /// Takes a plan, or a revision of the one that it has. Finished work that stands is kept.
    pub fn adopt(&mut self, mut plan: Plan) {
        let progress = &mut self.progress;
        // What has yet to be undone is in the change, whether or not the planner remembers it.
        let owed = progress.plan.iter().flat_map(|old| &old.slices).filter(|undo| {
            undo.is_undoing()
                && (!progress.finished.contains(&undo.id)
                    || progress.unmerged.contains_key(&undo.id))
                && plan.slices.iter().all(|it| it.id != undo.id && it.undoing().id != undo.id)
        });
        plan.slices.splice(..0, Vec::from_iter(owed.cloned()));
        if let Some(old) = progress
            .plan
            .as_ref()
            .filter(|old| old.blockers().is_empty() || !progress.finished.is_empty())
        {
            let delta = plan.delta_from(old);
            let dropped = delta.removed.iter().filter(|id| {
                progress.finished.contains(id) && !progress.unmerged.contains_key(*id)
            });
            let undoing = dropped.filter_map(|id| old.slice(id)).filter(|it| !it.is_undoing());
            plan.slices.splice(..0, undoing.map(Slice::undoing));
            progress.finished.retain(|id| delta.standing.contains(id));
            progress.unmerged.retain(|id, _| delta.standing.contains(id));
            progress.delta = Some(delta);
        }
        progress.detours.waves = 0;
        (progress.track, progress.plan) = (Some(plan.track), Some(plan));
    }
}

impl State {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Ready | Self::Applied | Self::Done)
    }
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

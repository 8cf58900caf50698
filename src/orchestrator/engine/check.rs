//! A check step. Its worktree is one that no worker has had, so it judges the commit and nothing else.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::orchestrator::checks::{self, Stage, precommit, tampering};
use crate::orchestrator::library::{Kind, Step};
use crate::orchestrator::run::{Flow, Record, Run, StepState, Verdict};
use crate::orchestrator::sandbox::Access;
use crate::problem::Result;

const LANE: &str = "checks";

#[derive(Serialize, Deserialize)]
struct Failure {
    reason: String,
    details: String,
}

impl Engine<'_> {
    pub(super) async fn check(&self, run: &mut Run, step: &Step) -> Result<Flow> {
        let stages = step.stages.clone().unwrap_or_else(|| run.pipeline.default_stages());
        let pipeline = &run.pipeline;
        let judging: Vec<_> = stages
            .iter()
            .filter(|&&it| it != Stage::Setup)
            .flat_map(|&stage| pipeline.commands(stage))
            .collect();
        let has_precommit = stages.contains(&Stage::Precommit);
        let has_passed = run
            .verdict()
            .is_some_and(|verdict| judging.iter().all(|it| verdict.commands.contains(it)));
        if !run.progress.has_worked && step.stages.is_none() {
            return self.skip(run, "nothing was written");
        } else if judging.is_empty() && !has_precommit {
            return self.skip(run, "the project has no checks");
        } else if has_passed && !has_precommit {
            self.remark(
                run,
                "",
                StepState::Passed,
                &format!("tree {:.7} is the one that passed", run.head.tree),
            )?;
        } else {
            let tampering =
                tampering::find(&run.checkout, (&run.base, &run.head), &run.prefix, &judging)
                    .await?;
            let failure = self
                .once(run, "", async |record| {
                    self.pass(run, &stages, &BTreeSet::new(), record).await
                })
                .await?;
            if let Some(Failure { reason, details }) = failure {
                return Ok(self.interruption().unwrap_or(Flow::Back { reason, details }));
            }
            let mut doubt = None;
            if !tampering.restorable.is_empty() && stages.contains(&Stage::Test) {
                let again = async |record: &mut _| {
                    self.pass(run, &[Stage::Setup, Stage::Test], &tampering.restorable, record)
                        .await
                };
                doubt = self.once(run, "original tests", again).await?.map(|_| {
                    let files: Vec<_> =
                        tampering.restorable.iter().take(10).map(String::as_str).collect();
                    format!(
                        "the checks pass only with the changed tests or scripts: {}",
                        files.join(", ")
                    )
                });
            }
            if let Some(interruption) = self.interruption() {
                return Ok(interruption);
            } else if !judging.is_empty() {
                let earlier = run.verdict().cloned();
                let commands =
                    earlier.iter().flat_map(|it| &it.commands).chain(judging).cloned().collect();
                let doubt = doubt.or(earlier.and_then(|it| it.doubt));
                run.progress.verdict = Some(Verdict {
                    tree: run.head.tree.clone(),
                    commands,
                    touched: tampering.touched.into_iter().collect(),
                    doubt,
                });
            }
        }
        run.progress.gates.insert(step.id.clone(), run.head.tree.clone());
        Ok(Flow::Next)
    }

    /// In a large repository the worktree takes seconds, so it is made while a writer is at work.
    pub(super) async fn prepare_checks(&self, run: &Run, worker: Access) {
        let has_step = run.workflow.steps.iter().any(|step| step.kind == Kind::Check);
        let pipeline = &run.pipeline;
        let has_commands =
            pipeline.default_stages().into_iter().any(|it| !pipeline.commands(it).is_empty());
        if worker == Access::Write && has_step && has_commands {
            self.worktrees.prepare(LANE, &run.head).await;
        }
    }

    /// `restored` are files to take from before the run.
    async fn pass(
        &self,
        run: &Run,
        stages: &[Stage],
        restored: &BTreeSet<String>,
        record: &mut Record,
    ) -> Result<Option<Failure>> {
        let failure =
            match self.unless_interrupted(self.run_stages(run, stages, restored, record)).await {
                Some(outcome) => outcome?,
                None => Some(Failure {
                    reason: "the checks were stopped".into(),
                    details: String::new(),
                }),
            };
        let commands = stages.iter().flat_map(|&stage| run.pipeline.commands(stage)).cloned();
        (record.state, record.detail) = match &failure {
            Some(failure) => (StepState::Failed, failure.reason.clone()),
            None => (StepState::Passed, commands.collect::<Vec<_>>().join("; ")),
        };
        Ok(failure)
    }

    async fn run_stages(
        &self,
        run: &Run,
        stages: &[Stage],
        restored: &BTreeSet<String>,
        record: &mut Record,
    ) -> Result<Option<Failure>> {
        let worktree = self.worktrees.to_write(LANE, &run.head).await?;
        let kept = run.pipeline.builds().flat_map(|folder| ["--exclude", folder]);
        worktree.git(&["clean", "-ffdxq"].into_iter().chain(kept).collect::<Vec<_>>()).await?;
        let restore = ["restore", "--staged", "--worktree", "--source", &run.base.commit];
        worktree.on_paths(&restore, &Vec::from_iter(restored.iter().map(String::as_str))).await?;
        let sandbox = self.sandbox(run, &worktree, Access::Write, self.settings.isolation).await?;
        for &stage in stages {
            if stage == Stage::Precommit
                && let faults @ [first, ..] =
                    &precommit::faults(&run.checkout, &run.against.tree, &run.head.tree).await?[..]
            {
                return Ok(Some(Failure {
                    reason: format!("the pre-commit gate fails ({first})"),
                    details: faults[..faults.len().min(50)].join("\n"),
                }));
            }
            let mut printed = String::new();
            for command in run.pipeline.commands(stage) {
                record.detail.clone_from(command);
                self.store.save_record(&self.id, record)?;
                let output = sandbox.shell(command, self.settings.limits.step.0).await?;
                let details = checks::excerpt(&output);
                self.store.log(&self.id, record, "check", &format!("$ {command}\n{details}"))?;
                if output.code != Some(0) {
                    let last_words = details.lines().next_back().unwrap_or_default();
                    let _ = self.memory.observe(
                        &self.config,
                        vec![format!(
                            "`{command}` {}: {last_words:.300}",
                            output.describe_ending()
                        )],
                    );
                    return Ok(Some(Failure {
                        reason: format!("the check `{command}` {}", output.describe_ending()),
                        details,
                    }));
                }
                printed.extend([output.stdout, output.stderr]);
            }
            if let (Stage::Test, Err(shortfall)) = (stage, run.pipeline.check_coverage(&printed)) {
                return Ok(Some(Failure {
                    reason: format!("the tests {shortfall}"),
                    details: String::new(),
                }));
            }
        }
        Ok(None)
    }
}

//! What happens after the last step, and where work is kept whenever a run stops.

use super::{Engine, MAIN_LANE};
use crate::config::hooks::HookEvent;
use crate::orchestrator::apply::apply;
use crate::orchestrator::git::Revision;
use crate::orchestrator::run::{Flow, Run, State, StepState};
use crate::problem::{Problem, Result};
use crate::wire::Object;

const RECALLED: usize = 5;

impl Engine<'_> {
    pub(super) async fn conclude(&self, run: &mut Run) -> Result<Flow> {
        absorb_foreign_commits(run).await?;
        if let Some(stop) = run.gate_closed() {
            return Ok(stop);
        } else if let Some(gate) = run.stale_gate() {
            let detail = format!(
                "`{}` is stale: the change was altered after it",
                run.workflow.steps[gate].id
            );
            return self.remark(run, "", StepState::Failed, &detail).map(|()| Flow::Recheck(gate));
        } else if self.config.hooks.iter().any(|hook| hook.event == HookEvent::Stop) {
            let folder =
                self.worktrees.to_write(MAIN_LANE, &run.head).await?.root.join(&run.prefix);
            let details = (Object::new().with("cwd", &*folder.to_string_lossy()))
                .with("stop_hook_active", run.was_continued())
                .with("last_assistant_message", &run.progress.summary);
            match self
                .unless_interrupted(self.hooks(HookEvent::Stop, details))
                .await
                .map(|it| it.objection)
            {
                Some(None) => {}
                objection => {
                    let reason =
                        format!("a Stop hook objects: {}", objection.flatten().unwrap_or_default());
                    return Ok(self.interruption().unwrap_or(Flow::Continue(reason)));
                }
            }
        }
        run.stop(if run.has_change() { State::Ready } else { State::Done }, describe(run));
        if run.request.apply && run.state == State::Ready {
            if run.verdict().is_some_and(|verdict| verdict.doubt.is_some()) {
                run.reason += ", so it was not applied";
            } else {
                self.publish_head(run).await?;
                if let Err(problem) = apply(run, self.store).await {
                    run.stop(State::Blocked, format!("{}. {}", problem.detail, problem.hint));
                }
            }
        }
        Ok(Flow::Stop(run.state, run.reason.clone()))
    }

    /// Gives the run what the project remembers of its subject. Memory that fails costs only itself.
    pub(super) fn recall(&self, run: &mut Run) {
        let mut recall = || {
            let found = self
                .memory
                .recall(&run.request.goal, RECALLED)?
                .into_iter()
                .filter(|it| it.source != "last run");
            let context = &mut run.progress.context;
            context.insert(
                "The last run in this project".into(),
                self.memory.last_summary()?.unwrap_or_default(),
            );
            context.insert(
                "From the project's memory".into(),
                found.map(|it| format!("- {:.1000} ({})\n", it.text, it.source)).collect(),
            );
            Ok(())
        };
        let failure: Result<()> = recall();
        run.progress.notes.extend(failure.err().map(|problem| problem.detail));
    }

    pub(super) async fn leave_notes(&self, run: &mut Run) {
        let (progress, goal) = (&run.progress, &run.request.goal);
        let summary = format!(
            "Goal: {goal:.400} It ended {}: {:.300}. {}",
            run.state, run.reason, progress.summary
        );
        let mut outcome = self.memory.note_run(&summary, &progress.claims, &progress.suggestions);
        if outcome.is_ok() && run.state == State::Applied {
            outcome = self.memory.consolidate(&self.config).await.map(drop);
        }
        run.progress.notes.extend(outcome.err().map(|problem| problem.detail));
    }

    /// Brings the run's branches into line with it.
    pub(super) async fn publish(&self, run: &mut Run) -> Result<()> {
        // Only a branch keeps the snapshot of uncommitted work from git's clean-up.
        let is_wanted =
            run.state != State::Applied && (run.has_change() || run.state == State::Waiting);
        if is_wanted {
            self.publish_head(run).await?;
        }
        if run.state != State::Running {
            for (slice, work) in run.progress.unmerged.clone() {
                self.keep_aside(run, &slice, work).await?;
            }
            let (own, is_success) = (run.branch(), run.state.is_success());
            let spent = run
                .branches
                .extract_if(.., |name, _| if *name == own { !is_wanted } else { is_success });
            for (name, at) in spent.collect::<Vec<_>>() {
                run.checkout.remove_branch(&name, &at).await?;
            }
        }
        Ok(())
    }

    async fn publish_head(&self, run: &mut Run) -> Result<()> {
        if run.branches.get(&run.branch()) != Some(&run.head) {
            absorb_foreign_commits(run).await?;
        }
        set_branch(run, run.branch(), run.head.clone()).await
    }

    /// For work that is not part of the change, which stays until the run ends well.
    pub(super) async fn keep_aside(
        &self,
        run: &mut Run,
        label: &str,
        work: Revision,
    ) -> Result<()> {
        set_branch(run, format!("{}-{label}", run.branch()), work).await
    }
}

/// What the user has committed to the run's branch meanwhile becomes part of its change.
async fn absorb_foreign_commits(run: &mut Run) -> Result<()> {
    let name = run.branch();
    let Some(known) = run.branches.get(&name) else { return Ok(()) };
    let Some(tip) = run.checkout.branch(&name).await?.filter(|tip| tip != known) else {
        return Ok(());
    };
    let Ok(tree) = run.checkout.merge(&run.head, &tip).await? else {
        let (aside, own) =
            (format!("{name}-conflict"), std::mem::replace(&mut run.head, tip.clone()));
        run.branches.insert(name.clone(), tip);
        set_branch(run, aside.clone(), own).await?;
        return Err(Problem::invalid(
            format!(
                "your commits on {name} conflict with the run's latest work, which is on {aside}"
            ),
            "Resuming goes on from yours.",
        ));
    };
    run.head = if tree == tip.tree {
        tip.clone()
    } else {
        run.checkout.commit(tree, &[&run.head, &tip], &format!("Merge {name}")).await?
    };
    run.branches.insert(name, tip);
    Ok(())
}

async fn set_branch(run: &mut Run, name: String, to: Revision) -> Result<()> {
    if run.branches.get(&name) != Some(&to) {
        run.checkout.set_branch(&name, &to).await?;
        run.branches.insert(name, to);
    }
    Ok(())
}

fn describe(run: &Run) -> String {
    let progress = &run.progress;
    let checks = match run.verdict().map(|verdict| &verdict.doubt) {
        Some(None) => "the checks pass".into(),
        Some(Some(doubt)) => format!("unverified: {doubt}"),
        None => "unverified: no checks ran; set `orchestrator.checks`".into(),
    };
    match progress.findings.len() {
        _ if run.has_change() => checks,
        _ if progress.has_worked => format!("nothing was changed; {checks}"),
        0 if progress.reviewers > 0 => "the review found nothing".into(),
        1 => "the review has 1 finding".into(),
        0 if progress.plan.is_some() => "the plan passes the gate".into(),
        0 if run.workflow.against.is_some() => "nothing was reviewed".into(),
        0 => "nothing was to be changed".into(),
        count => format!("the review has {count} findings"),
    }
}

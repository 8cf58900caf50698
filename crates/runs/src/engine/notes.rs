//! What a run takes from the project's memory, and what it leaves there.

use gateway_base::problem::Result;

use super::Engine;
use crate::run::Run;

const RECALLED: usize = 5;

impl Engine<'_> {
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

    pub(super) fn leave_notes(&self, run: &mut Run) {
        let (progress, goal) = (&run.progress, &run.request.goal);
        let summary = format!(
            "Goal: {goal:.400} It ended {}: {:.300}. {}",
            run.state, run.reason, progress.summary
        );
        let outcome =
            self.memory.note_run(&self.config, &summary, &progress.claims, &progress.suggestions);
        run.progress.notes.extend(outcome.err().map(|problem| problem.detail));
    }
}

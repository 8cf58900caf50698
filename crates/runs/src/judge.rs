//! A hook of the kind `agent`: one question, to a worker that can only read.

use std::path::Path;

use gateway_base::problem::Result;
use gateway_config::Overrides;
use serde_json::{Value, json};

use super::run::Outcome;
use super::worker::{Fault, OneOffWorker};

const TASK: &str = "Judge the event below against the rule. Report `done` if all is well, and \
    otherwise `blocked`, with the reason as your summary. Finish by calling worker__report.";

/// Answers as a hook of the kind `prompt` does.
pub async fn judge(
    overrides: &Overrides,
    folder: &Path,
    role: &str,
    question: &str,
) -> Result<Value> {
    let one_off = OneOffWorker { overrides, folder, role, seat: None };
    let report = one_off.run(async |session| {
        session.prompt(&format!("{}\n{TASK}\n\n{question}", session.preamble())).await?;
        session.report().ok_or_else(|| Fault::lasting(session.missing_report()))
    });
    report
        .await
        .map(|report| json!({"ok": report.status == Outcome::Done, "reason": report.summary}))
}

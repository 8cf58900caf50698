//! Hooks that nothing waits for. What they say joins the result of their session's next call.

use std::collections::VecDeque;
use std::sync::Mutex;

use gateway_base::sync::Lock;

use super::HookContext;
use super::command::Job;

/// The oldest go first, since a session may never call again.
const MAX_NOTES: usize = 256;
const NOTE_CHARS: usize = 10_000;

/// Each with the id of its session, which is unique in the process.
static NOTES: Mutex<VecDeque<(u64, String)>> = Mutex::new(VecDeque::new());

pub fn start(job: Job, hook_context: &HookContext, tells_objection: bool) {
    let session = hook_context.session;
    let work = async move {
        let answer = match job.run().await {
            Ok(answer) => answer,
            Err(failure) => return tracing::warn!("a background hook {}", failure.reason()),
        };
        let objection = if tells_objection { answer.objection } else { None };
        let mut notes = NOTES.locked();
        for note in objection.into_iter().chain(answer.context) {
            if notes.len() == MAX_NOTES {
                notes.pop_front();
            }
            notes.push_back((session, format!("{note:.NOTE_CHARS$}")));
        }
    };
    match hook_context.chores {
        Some(chores) => chores.spawn(work),
        None => tokio::spawn(work),
    };
}

pub fn take_notes(session: u64) -> Vec<String> {
    let mut notes = NOTES.locked();
    let (own, others): (VecDeque<_>, _) = notes.drain(..).partition(|note| note.0 == session);
    *notes = others;
    own.into_iter().map(|(_, note)| note).collect()
}

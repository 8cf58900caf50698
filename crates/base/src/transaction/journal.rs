//! Committing a transaction so that it can be cut short at any point.
//!
//! 1. `steps.json` names every spare file that is about to be made.
//! 2. Each new content, and a second name for each old one, is put beside its file. All that
//!    needs space happens here, while nothing of the user's has changed.
//! 3. `decision.json` makes it a commit.
//! 4. The files are swapped by renaming. If one cannot be, the others are swapped back.
//! 5. The decision is deleted, then the spare files, then the journal's folder.
//!
//! Recovery is step 4 if there is a decision, and then step 5.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::Transaction;
use super::step::Step;
use crate::clock;
use crate::files;
use crate::platform;
use crate::problem::{Cause, Problem, Result};

const FORMAT_VERSION: u32 = 1;
const STEPS: &str = "steps.json";
const DECISION: &str = "decision.json";

pub struct Journal {
    folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    steps: Vec<Step>,
}

/// How the swapping ended.
enum Outcome {
    Done,
    TakenBack(Problem),
    /// Files on both sides were edited after a kill, so neither way is open.
    Stranded(Problem),
}

impl Journal {
    pub fn of(state: &Path) -> Self {
        Self { folder: state.join("transaction") }
    }

    pub fn exists(&self) -> bool {
        self.folder.exists()
    }

    pub fn commit(&self, transaction: &Transaction) -> Result<()> {
        let mut record = Record { version: FORMAT_VERSION, steps: plan(transaction) };
        let outcome = match self.prepare(&mut record, transaction) {
            Ok(()) => swap(&record.steps)?,
            Err(problem) => Outcome::TakenBack(problem),
        };
        let cleaned = self.clean_up(&record.steps);
        match outcome {
            Outcome::Done => {
                cleaned.map_err(|problem| problem.within("the change was made, and not tidied up"))
            }
            // The next command cleans up what this one could not.
            Outcome::TakenBack(problem) => Err(problem.within("nothing was changed")),
            Outcome::Stranded(problem) => Err(problem),
        }
    }

    pub fn recover(&self) -> Result<()> {
        if !self.exists() {
            return Ok(());
        }
        let Some(decision) = self.read(DECISION)? else {
            let steps = self.read(STEPS)?.map(|record| record.steps);
            return self.clean_up(&steps.unwrap_or_default());
        };
        let outcome = swap(&decision.steps)?;
        self.clean_up(&decision.steps)?;
        match outcome {
            Outcome::Done | Outcome::TakenBack(_) => Ok(()),
            Outcome::Stranded(problem) => Err(problem),
        }
    }

    fn prepare(&self, record: &mut Record, transaction: &Transaction) -> Result<()> {
        self.write(STEPS, record)?;
        for (step, change) in record.steps.iter_mut().zip(transaction.changes.values()) {
            let prepared = step.prepare(&change.content);
            prepared.map_err(|error| Problem::io("write", &change.name, &error))?;
        }
        for step in &record.steps {
            // Swapping checks this too, but a refusal is better than a change taken back.
            if !transaction.is_below_a_change(&step.path) {
                step.check_unchanged()?;
            }
        }
        self.write(DECISION, record)
    }

    fn clean_up(&self, steps: &[Step]) -> Result<()> {
        let delete = |path: &Path, outcome: io::Result<()>| match outcome {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(Problem::io("delete", path, &error))
            }
            _ => Ok(()),
        };
        let decision = self.folder.join(DECISION);
        delete(&decision, fs::remove_file(&decision))?;
        for spare in steps.iter().flat_map(Step::spare_files) {
            delete(&spare, fs::remove_file(&spare))?;
        }
        for step in steps {
            step.remove_emptied_folders()?;
        }
        delete(&self.folder, fs::remove_dir_all(&self.folder))
    }

    fn read(&self, name: &str) -> Result<Option<Record>> {
        let remedy = "check the files that it names and delete its folder";
        files::read_versioned(&self.folder.join(name), FORMAT_VERSION, remedy)
    }

    fn write(&self, name: &str, record: &Record) -> Result<()> {
        let path = self.folder.join(name);
        let part = path.with_added_extension("part");
        let write = || {
            platform::create_private_folder(&self.folder)?;
            let mut file = files::create(&part)?;
            file.write_all(&serde_json::to_vec(record)?)?;
            file.sync_all()?;
            fs::rename(&part, &path)
        };
        write().map_err(|error| Problem::io("write", &path, &error))
    }
}

fn plan(transaction: &Transaction) -> Vec<Step> {
    let id = format!("{:x}-{:x}", clock::now(), std::process::id());
    let mut steps = Vec::new();
    for (number, (path, change)) in transaction.changes.iter().enumerate() {
        // A rename cannot leave its file system, and this folder must outlast the commit.
        let is_lasting = |folder: &&Path| {
            folder.is_dir() && !folder.ancestors().any(|it| transaction.changes.contains_key(it))
        };
        let folder = path.ancestors().skip(1).find(is_lasting).unwrap_or(path);
        let spare = folder.join(format!(".gateway-{id}-{number}"));
        steps.push(Step::new(path, transaction.seen[path].clone(), &change.content, spare));
    }
    steps
}

/// Fails, leaving the journal for the next command, only if it can go neither on nor back.
fn swap(steps: &[Step]) -> Result<Outcome> {
    let Err(problem) = steps.iter().try_for_each(Step::make) else {
        return Ok(Outcome::Done);
    };
    for step in steps {
        if step.was_edited_after_swap()? {
            return strand(steps, problem, &step.path).map(Outcome::Stranded);
        }
    }
    for step in steps.iter().rev() {
        step.take_back().map_err(|second| Problem {
            detail: format!("a change is half made: {}, and {}", problem.detail, second.detail),
            hint: "Mend that. The next gateway command then finishes it or takes it back.".into(),
            ..second
        })?;
    }
    Ok(Outcome::TakenBack(problem))
}

/// Leaves every file as it is, and keeps the old content of those that were swapped.
fn strand(steps: &[Step], problem: Problem, edited: &Path) -> Result<Problem> {
    let mut kept = Vec::new();
    for step in steps {
        kept.extend(step.keep_old_content()?.map(|path| path.display().to_string()));
    }
    let detail = format!(
        "a change was cut short, and stays half made: it cannot be finished ({}) or taken back \
         ({} has been edited since)",
        problem.detail,
        edited.display()
    );
    let mut hint = "Run the command that was cut short again.".to_owned();
    if !kept.is_empty() {
        hint += &format!(" What it replaced is in {:.2000}.", kept.join(", "));
    }
    Ok(Problem::new(Cause::System, detail, hint))
}

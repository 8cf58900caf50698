//! `gateway check`: a run's pipeline, by hand and in the working tree.

use std::path::Path;
use std::time::{Duration, Instant};

use gateway_api::words;
use gateway_base::problem::{Problem, Result};
use gateway_base::{platform, process};
use gateway_config::search_path;
use gateway_runs::checks::{self, Pipeline, Stage, precommit};
use gateway_runs::git::Checkout;
use serde::Serialize;
use serde_json::json;

use super::interrupt::interruptible;
use super::output::{self, BAD, DIM, GOOD, Progress, paint};
use super::{Context, Exit};

const LEAST_FREE_BYTES: u64 = 500_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// What to run, in order [default: lint, then test]
    stages: Vec<Stage>,
}

#[derive(Serialize)]
struct Outcome {
    stage: Stage,
    name: String,
    ok: bool,
    detail: String,
}

pub async fn run(context: &Context, Args { mut stages }: Args) -> Result<Exit> {
    let config = context.api.load_config()?;
    let config = config.approved()?;
    for file in
        config.files.iter().filter(|file| file.role.is_config() && !file.unapproved.is_empty())
    {
        output::report(
            "warning",
            &Problem::untrusted(format!("{} is not in force", file.path.display())),
        );
    }
    let (settings, project) = (config.orchestration()?, &config.locations.project);
    let checkout = Checkout::around(project).await;
    let folder =
        checks::project_folder(&config.locations, checkout.as_ref().map_or(project, |it| &it.root));
    let pipeline = Pipeline::new(settings.checks.as_ref(), &folder);
    if stages.is_empty() {
        stages = vec![Stage::Lint, Stage::Test];
    }
    let mut checker = Checker {
        context,
        folder: &folder,
        pipeline: &pipeline,
        limit: settings.limits.step.0,
        outcomes: Vec::new(),
    };
    let checking = async {
        for &stage in &stages {
            match stage {
                Stage::Env => checker.environment(),
                Stage::Precommit => checker.precommit(&checkout.clone()?).await?,
                _ => {}
            }
            checker.commands(stage).await;
        }
        Ok(())
    };
    interruptible(checking).await?;
    let outcomes = checker.outcomes;
    if outcomes.is_empty() && stages.iter().any(|stage| matches!(stage, Stage::Lint | Stage::Test))
    {
        return Err(Problem::invalid(
            "no lint or test command is set, and none was detected",
            "Set `orchestrator.checks` in the config.",
        ));
    }
    let is_ok = outcomes.iter().all(|outcome| outcome.ok);
    context.output.show(&json!({"ok": is_ok, "checks": outcomes}), |_| {
        if outcomes.is_empty() { "There is nothing to do.".into() } else { String::new() }
    });
    Ok(Exit::failure_if(!is_ok))
}

struct Checker<'a> {
    context: &'a Context,
    folder: &'a Path,
    pipeline: &'a Pipeline,
    limit: Duration,
    outcomes: Vec<Outcome>,
}

impl Checker<'_> {
    async fn commands(&mut self, stage: Stage) {
        let (mut printed, paths) =
            (String::new(), self.pipeline.search_paths(self.folder, self.folder));
        let env: Vec<_> =
            paths.iter().map(|(name, value)| (name.as_str(), value.as_ref())).collect();
        for command in self.pipeline.commands(stage) {
            let (progress, began) = (Progress::start(output::inert(command)), Instant::now());
            let output = process::run_script(command, self.folder, &env, b"", self.limit).await;
            drop(progress);
            let outcome = output.and_then(|output| {
                printed.extend([&*output.stdout, &output.stderr]);
                match output.code {
                    Some(0) => Ok(format!("in {}", words::duration(began.elapsed()))),
                    _ => Err(format!(
                        "{}\n{}",
                        output.describe_ending(),
                        anstream::adapter::strip_str(&checks::excerpt(&output))
                    )),
                }
            });
            self.note(stage, command, outcome);
        }
        if let (Stage::Test, Err(shortfall)) = (stage, self.pipeline.check_coverage(&printed)) {
            self.note(stage, "coverage", Err(format!("the tests {shortfall}")));
        }
    }

    fn environment(&mut self) {
        let stages = [Stage::Setup, Stage::Lint, Stage::Fix, Stage::Test];
        let words = stages
            .iter()
            .flat_map(|&it| self.pipeline.commands(it))
            .filter_map(|it| it.split_whitespace().find(|word| *word != "!"));
        let is_program = |word: &&str| {
            !word.contains(['=', '(', '[', '$'])
                && !["cd", "exit", "if", "for", "export", "set", "."].contains(word)
        };
        for program in
            ["git"].into_iter().chain(words.filter(is_program)).collect::<indexmap::IndexSet<_>>()
        {
            let found = search_path::find(
                program,
                &std::env::var_os("PATH").unwrap_or_default(),
                self.folder,
            );
            self.note(
                Stage::Env,
                program,
                found.map(|path| path.display().to_string()).ok_or("is not installed".into()),
            );
        }
        if let Some(free) = platform::free_bytes(self.folder) {
            let detail = format!("{} free", words::size(free as usize));
            self.note(
                Stage::Env,
                "disk",
                if free < LEAST_FREE_BYTES { Err(format!("only {detail}")) } else { Ok(detail) },
            );
        }
        let written = tempfile::tempfile_in(self.folder).map(|_| "is writable".into());
        self.note(
            Stage::Env,
            "project",
            written.map_err(|error| format!("cannot be written: {error}")),
        );
    }

    /// Looks at what is staged, as a git hook must, or else at all that is not committed.
    async fn precommit(&mut self, checkout: &Checkout) -> Result<()> {
        let shadow = checkout.shadow()?;
        let checkout = &shadow.checkout;
        let committed = match checkout.resolve("HEAD").await? {
            Some(head) => head.tree,
            None => checkout.git(&["mktree"]).await?,
        };
        let mut tree = checkout.git(&["write-tree"]).await?;
        if tree == committed {
            tree = checkout.tree_of_files().await?;
        }
        let faults = precommit::faults(checkout, &committed, &tree).await?;
        let outcome = if faults.is_empty() {
            Ok("none".into())
        } else {
            Err(format!("found {}\n{}", faults.len(), faults.join("\n")))
        };
        self.note(Stage::Precommit, "secrets, debugging lines, shebangs", outcome);
        Ok(())
    }

    fn note(&mut self, stage: Stage, name: &str, outcome: Result<String, String>) {
        let ok = outcome.is_ok();
        let (Ok(detail) | Err(detail)) = outcome;
        if !self.context.output.is_json {
            let (first, rest) = detail.split_once('\n').unwrap_or((&detail, ""));
            let mark = if ok { paint(GOOD, "✓") } else { paint(BAD, "✗") };
            output::print(&format!(
                "{mark} {}  {}\n{}",
                output::inert(name),
                paint(DIM, first),
                textwrap::indent(&output::inert(rest), "    ")
            ));
        }
        self.outcomes.push(Outcome { stage, name: name.into(), ok, detail });
    }
}

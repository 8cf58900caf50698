//! `gateway run` and `gateway runs`

mod live;
mod render;

use std::io::Read;
use std::path::PathBuf;

use gateway_api::words;
use gateway_base::file_edit;
use gateway_base::problem::{Problem, Result};
use gateway_config::{Config, Locations};
use gateway_runs::{Library, Next, Plan, Reply, Request, ReviewDepth, Runs, State, View};
use serde::Deserialize;

use super::interrupt::interruptible;
use super::{Context, Exit, output};

#[derive(clap::Args)]
pub struct StartArgs {
    /// What is to be done; `-` reads it from stdin
    #[arg(required_unless_present_any = ["workflow", "plan"])]
    goal: Vec<String>,
    /// build, task, plan, review, factory, loop, or your own [default: build; with a role or mode, task]
    #[arg(long, short)]
    workflow: Option<String>,
    /// Chooses the role: quick, deep, ultrabrain, visual-engineering, writing, git, …
    #[arg(long, short)]
    mode: Option<String>,
    /// Who does the work; `gateway runs roles` lists them
    #[arg(long, short)]
    role: Option<String>,
    /// Your own plan: a JSON file, or the id of a run that made one
    #[arg(long, value_name = "FILE|ID")]
    plan: Option<PathBuf>,
    /// How many reviewers [default: three for a large or sensitive change]
    #[arg(long)]
    review: Option<ReviewDepth>,
    /// Review what the working tree changes since it forked from this revision
    #[arg(long, value_name = "REVISION")]
    against: Option<String>,
    /// Write the change into the working tree when it is ready
    #[arg(long)]
    apply: bool,
    /// Approve plans without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    following: Following,
}

#[derive(clap::Args)]
pub struct Following {
    /// Print the run's id, and leave it to go on
    #[arg(long, short)]
    detach: bool,
    /// Show prompts and tool payloads as well
    #[arg(long, short)]
    verbose: bool,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List this project's runs
    List {
        /// Those of every project
        #[arg(long)]
        all: bool,
    },
    /// Show a run's steps and result
    Show {
        /// The run's id, or the start of it [default: the project's latest run]
        id: Option<String>,
        /// What to show of it
        #[arg(long, default_value = "summary")]
        view: View,
        /// Watch it until it stops
        #[arg(long, short, conflicts_with = "view")]
        follow: bool,
    },
    /// Answer a run's questions, approve (`yes`) or correct its plan, or ask it for more
    Reply {
        /// The run's id, or the start of it
        id: String,
        /// `yes`, `no`, or your own words
        #[arg(required = true)]
        answer: Vec<String>,
        #[command(flatten)]
        following: Following,
    },
    /// Stop a run; its work so far stays on its branch
    Cancel {
        /// The run's id, or the start of it [default: the project's latest run]
        id: Option<String>,
    },
    /// Go on with a run that was interrupted, cancelled or failed
    Resume {
        /// The run's id, or the start of it [default: the project's latest run]
        id: Option<String>,
        #[command(flatten)]
        following: Following,
    },
    /// Write a ready run's change into the working tree
    Apply {
        /// The run's id, or the start of it [default: the project's latest run]
        id: Option<String>,
        /// Even if the run did not finish
        #[arg(long)]
        force: bool,
    },
    /// Forget runs and remove their branches
    Clean {
        /// The runs to forget [default: those that hold no work and wait for nothing]
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        /// All of this project's that have stopped, with their unapplied work
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
    /// List the workflows, roles and modes
    Roles,
}

pub async fn start(context: &Context, args: StartArgs) -> Result<Exit> {
    let config = context.api.load_config()?;
    let runs = Runs::open(&config.locations)?;
    let StartArgs { goal, workflow, mode, role, plan, review, against, apply, yes, following } =
        args;
    let mut goal = goal.join(" ");
    if goal == "-" {
        goal.clear();
        std::io::stdin()
            .take(1 << 20)
            .read_to_string(&mut goal)
            .map_err(|error| Problem::file("read", "stdin".as_ref(), error))?;
    }
    let plan = plan.map(|source| read_plan(&runs, source)).transpose()?;
    let (id, is_background) = runs
        .start(&config, Request { goal, workflow, mode, role, plan, review, against, yes, apply })
        .await?;
    attend(
        context,
        &runs,
        &config,
        &id,
        Following { detach: following.detach || is_background, ..following },
    )
    .await
}

pub async fn run(context: &Context, command: Option<Command>) -> Result<Exit> {
    let runs = Runs::open(&Locations::find()?)?;
    let whole = |id: Option<String>| runs.status(id.as_deref()).map(|status| status.id);
    let reply = async |id, answer, following| {
        let (config, id) = (context.api.load_config()?, whole(id)?);
        runs.reply(&config, &id, Reply { answer, approve: None }).await?;
        attend(context, &runs, &config, &id, following).await
    };
    match command.unwrap_or(Command::List { all: false }) {
        Command::List { all } => context.output.show(&runs.list(all)?, |runs| render::list(runs)),
        Command::Show { id, follow: true, .. } => {
            let id = whole(id)?;
            live::LiveView::new(&runs, &id, false)?.follow().await?;
            return conclude(context, &runs, &id).await;
        }
        Command::Show { id, view, .. } => show(context, &runs, &whole(id)?, view).await?,
        Command::Reply { id, answer, following } => {
            return reply(Some(id), Some(answer.join(" ")), following).await;
        }
        Command::Resume { id, following } => return reply(id, None, following).await,
        Command::Cancel { id } => {
            let id = whole(id)?;
            runs.cancel(&id).await?;
            conclude(context, &runs, &id).await?;
        }
        Command::Apply { id, force } => {
            let id = whole(id)?;
            runs.apply(&id, force).await?;
            conclude(context, &runs, &id).await?;
        }
        Command::Clean { ids, all } => {
            let ids = ids.into_iter().map(|id| whole(Some(id))).collect::<Result<_>>()?;
            return clean(context, &runs, ids, all).await;
        }
        Command::Roles => {
            let config = context.api.load_config()?;
            render::library(context.output, &Library::load(&config, &config.orchestration()?)?);
        }
    }
    Ok(Exit::Success)
}

/// A run that cannot be cleaned does not keep the others.
async fn clean(context: &Context, runs: &Runs, mut ids: Vec<String>, all: bool) -> Result<Exit> {
    if ids.is_empty() {
        for run in runs.list(false)? {
            let is_spent =
                matches!(run.next, Next::Nothing | Next::Resume) && run.branches.is_empty();
            if run.next != Next::Wait && (all || is_spent) {
                ids.push(run.id);
            }
        }
    }
    let mut cleaned = Vec::new();
    let mut kept = Vec::new();
    let mut failed = Vec::new();
    for id in ids {
        match runs.clean(&id).await {
            Ok(branches) => {
                kept.extend(branches);
                cleaned.push(id);
            }
            Err(problem) => {
                output::report("error", &problem);
                failed.push(serde_json::json!({"id": id, "reason": problem.detail}));
            }
        }
    }
    let outcome = serde_json::json!({"cleaned": cleaned, "kept": kept, "failed": failed});
    context.output.show(&outcome, |_| {
        let mut lines = vec![format!("Cleaned {}.", words::count(cleaned.len(), "run"))];
        for it in &kept {
            lines.push(format!("Kept the branch {}: {}.", output::inert(&it.branch), it.reason));
        }
        lines.join("\n")
    });
    Ok(Exit::failure_if(!failed.is_empty()))
}

/// Follows a run, and on a terminal puts its questions to the user. Ctrl-C cancels it.
async fn attend(
    context: &Context,
    runs: &Runs,
    config: &Config,
    id: &str,
    Following { detach, verbose }: Following,
) -> Result<Exit> {
    if detach {
        context.output.show(&runs.status(Some(id))?, |_| id.into());
        output::note(format!("Follow it with `gateway runs show --follow {id}`."));
        return Ok(Exit::Success);
    }
    let attending = async {
        let mut view = live::LiveView::new(runs, id, verbose)?;
        loop {
            let status = view.follow().await?;
            let can_ask = status.state == State::Waiting && !context.output.is_json;
            let Some(answer) = (if can_ask { live::ask(&status).await } else { None }) else {
                return Ok(());
            };
            runs.reply(config, id, Reply { answer: Some(answer), approve: None }).await?;
        }
    };
    tokio::select! {
        outcome = attending => outcome?,
        // A second one stops the wait for it to end.
        _ = tokio::signal::ctrl_c() => interruptible(runs.cancel(id)).await?,
    }
    conclude(context, runs, id).await
}

async fn conclude(context: &Context, runs: &Runs, id: &str) -> Result<Exit> {
    let status = runs.status(Some(id))?;
    let changes = if context.output.is_json {
        String::new()
    } else {
        runs.diff(id, "--stat=72,50,20").await.unwrap_or_default()
    };
    context.output.show(&status, |status| render::result(status, &changes));
    Ok(Exit::failure_if(!status.state.is_success()))
}

async fn show(context: &Context, runs: &Runs, id: &str, view: View) -> Result<()> {
    let (status, output) = (runs.status(Some(id))?, context.output);
    match view {
        View::Diff if output.is_json => output
            .show(&serde_json::json!({"diff": runs.diff(id, "--patch").await?}), |_| String::new()),
        View::Diff => output::print_verbatim(&runs.diff(id, "--patch").await?),
        View::Log => {
            output.show(&runs.events(id, 0)?, |events| events.iter().map(render::event).collect())
        }
        View::Plan => output.show(&status.plan, |_| output::inert(&status.documents())),
        View::Summary | View::Steps => {
            if !output.is_json {
                let steps = status.steps.iter().map(|step| render::step(step) + "\n");
                output::print(&format!(
                    "{}\n{}",
                    render::heading(&status),
                    steps.collect::<String>()
                ));
            }
            conclude(context, runs, id).await?;
        }
    }
    Ok(())
}

fn read_plan(runs: &Runs, source: PathBuf) -> Result<Plan> {
    let invalid = |detail: String| {
        Problem::invalid(
            format!("{}: {detail}", source.display()),
            "docs/workflows.md has a plan's format.",
        )
    };
    match file_edit::read(&source)? {
        Some(written) => Plan::deserialize(written).map_err(|error| invalid(error.to_string())),
        None => runs
            .status(Some(&source.to_string_lossy()))
            .ok()
            .and_then(|status| status.plan)
            .ok_or_else(|| invalid("no file, and no run with a plan".into())),
    }
}

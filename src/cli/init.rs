//! `gateway init`: take over the servers that hosts have, prove them, and mount the gateway.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gateway_base::file_edit::Editor;
use gateway_base::problem::{Cause, Problem, Result};
use gateway_base::transaction::Transaction;
use gateway_config::{Config, ConfigEditor, Layer, Locations};
use gateway_hosts::backup::{Backup, Left};
use gateway_hosts::import::{Imported, Plan, discover, stage};
use gateway_hosts::{HostFile, Mount};
use gateway_relay::embedding::ModelFiles;
use serde_json::json;

use super::doctor::{self, Check};
use super::output::{self, BOLD, DIM, DOUBTFUL, GOOD, paint};
use super::probe::{Probe, probe_within};
use super::{Context, Exit, import, model, with_servers};

/// A server that needs longer than this stays with its host for now.
const PROOF_TIME: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Put back what the last `init` changed
    #[arg(long, conflicts_with = "dry_run")]
    undo: bool,
}

pub async fn run(context: &Context, args: &Args) -> Result<Exit> {
    if args.undo {
        return undo(context);
    }
    let config = context.config_to_edit()?;
    let locations = &config.locations;
    let mut editor = ConfigEditor::new(&config)?;
    let (plan, files) = prepare(&config, &mut editor)?;
    let short = |path: &PathBuf| output::shorten_paths(&path.to_string_lossy(), locations);

    let mounts = files.iter().map(|file| {
        format!("  {} {}  {}\n", paint(GOOD, "+"), short(&file.path), paint(DIM, &file.host.title))
    });
    let preview = format!(
        "{}{}\n{}",
        import::describe(&plan, locations),
        paint(BOLD, "Mount the gateway in"),
        mounts.collect::<String>()
    );
    if args.dry_run {
        context.output.show(&import::report(&plan), |_| preview + "\nNothing was changed.");
        return Ok(Exit::Success);
    }
    output::note(preview);
    let question = if plan.servers.is_empty() {
        "No editor has servers to move. Check those that the gateway serves, and mount it?"
    } else {
        "Run these servers, and move those that work behind the gateway?"
    };
    if !args.yes && !std::io::stdin().is_terminal() {
        return Err(Problem::new(
            Cause::Usage,
            "there is no terminal to ask on",
            "Run `gateway init --yes` to go ahead.",
        ));
    } else if !args.yes && !output::confirm(question) {
        output::note("Nothing was changed.");
        return Ok(Exit::Failure);
    }

    let (probes, staying) = prove(context, &editor, &plan).await?;
    context.transact(|transaction| take_over(context, transaction, &plan, &staying))?;
    let staying = Vec::from_iter(staying.iter().map(|&position| &plan.servers[position].name));

    let checks: Vec<_> = probes.iter().map(Check::of_probe).collect();
    let mut report = import::report(&plan);
    (report["checks"], report["leftInHosts"]) = (json!(checks), json!(staying));
    report["mounted"] = files.iter().map(|file| file.path.to_string_lossy()).collect();
    context.output.show(&report, |_| {
        let left = staying.iter().map(|name| {
            let advice = format!("{name} stays in its host, and is disabled in the gateway. Mend it in the gateway's config, run `gateway enable {name}`, and remove it from the host.");
            output::hanging(&format!("{} ", paint(DOUBTFUL, "!")), &output::inert(&advice))
        });
        let hosts: indexmap::IndexSet<_> = files.iter().map(|file| file.host.title.as_str()).collect();
        let done = format!("{} Restart {} to use the gateway.", paint(GOOD, "✓"), Vec::from_iter(hosts).join(", "));
        format!("{}\n{}{done}\n  {}", doctor::render(&checks, locations), left.collect::<String>(), paint(DIM, "`gateway init --undo` puts everything back."))
    });

    // Agreeing to everything in advance is not asking for a download.
    let lacks_model = matches!(ModelFiles::find(&config), Ok(None));
    if !args.yes && lacks_model && output::confirm(&format!("\nFetch {}?", model::offer())) {
        model::fetch(&config).await.unwrap_or_else(|problem| output::report("warning", &problem));
    }
    Ok(Exit::Success)
}

/// Puts the hosts' servers into `editor`. Gives them, and the files to mount the gateway in.
fn prepare(config: &Config, editor: &mut ConfigEditor) -> Result<(Plan, Vec<HostFile>)> {
    let mut plan = discover(None, config);
    plan.skipped.retain(|skipped| skipped.name != gateway_hosts::ENTRY_NAME);
    stage(&mut plan, editor, &config.locations)?;
    let files = files_to_mount_in(&plan, &config.locations)?;
    let mount = Mount::new(config);
    for file in &files {
        // A trial that is not saved, so that a refusal comes before any server is run.
        mount.write(file, &mut Editor::open(&file.path)?, false).map_err(|problem| Problem {
            hint: "Rename or mend that entry, and run `gateway init` again.".into(),
            ..problem
        })?;
    }
    Ok((plan, files))
}

/// Runs the servers from a config that is not yet written. Gives what became of each, and the
/// positions in the plan of those that must stay with their hosts.
async fn prove(
    context: &Context,
    editor: &ConfigEditor<'_>,
    plan: &Plan,
) -> Result<(Vec<Probe>, Vec<usize>)> {
    let mut draft = Transaction::default();
    editor.stage(&mut draft)?;
    let gateway = Context::gateway_with(draft.preview(|| context.config_to_edit())?);
    let is_tried = |name: &str| plan.servers.iter().all(|it| it.name != name || !it.stays_in_host);
    let probes = with_servers(&gateway, async {
        Ok(probe_within(&gateway, PROOF_TIME, |it| is_tried(&it.name)).await)
    })
    .await?;
    let config: &Config = &gateway.config();
    // One that a higher level hides here cannot be proven here, and is taken on trust.
    let is_in_force = |server: &Imported| {
        plan.servers.iter().all(|other| other.name != server.name || other.level <= server.level)
    };
    let has_failed = |server: &Imported| {
        probes.iter().any(|it| *it.server.name == server.name && it.outcome.is_err())
    };
    let is_switched_off = |server: &Imported| {
        !server.entry.contains_key("enabled")
            && config.server(&server.name).is_ok_and(|it| !it.enabled)
    };
    let stays = |server: &Imported| {
        server.stays_in_host
            || (is_in_force(server) && (has_failed(server) || is_switched_off(server)))
    };
    let mut staying = Vec::new();
    for (position, server) in plan.servers.iter().enumerate() {
        if !server.origins.is_empty() && stays(server) {
            staying.push(position);
        }
    }
    Ok((probes, staying))
}

/// Plans again under the lock, since hosts and other commands went on during the proof.
fn take_over(
    context: &Context,
    transaction: &mut Transaction,
    proven: &Plan,
    staying: &[usize],
) -> Result<()> {
    let config = context.config_to_edit()?;
    let mut editor = ConfigEditor::new(&config)?;
    let (plan, files) = prepare(&config, &mut editor)?;
    if !plan.has_same_servers_as(proven) {
        return Err(Problem::invalid(
            "nothing was changed, since the editors' servers changed meanwhile",
            "Run `gateway init` again.",
        ));
    }
    let mut moving = Vec::new();
    for (position, server) in plan.servers.iter().enumerate() {
        if staying.contains(&position) {
            editor.switch(server.level, &server.name, false)?;
        } else {
            moving.extend(&server.origins);
        }
    }
    editor.stage(transaction)?;

    let mount = Mount::new(&transaction.preview(|| context.config_to_edit())?);
    for file in &files {
        let mut host_editor = Editor::open_in(transaction, &file.path)?;
        // The gateway's entry goes in first, so that the list of servers is never empty.
        mount.write(file, &mut host_editor, false)?;
        for origin in moving.iter().filter(|origin| origin.file.path == file.path) {
            host_editor.remove(&origin.keys)?;
        }
        host_editor.stage(transaction)?;
    }
    Backup::stage(transaction, &config.locations)
}

/// Every file that has servers, or else the project's `.mcp.json`.
fn files_to_mount_in(plan: &Plan, locations: &Locations) -> Result<Vec<HostFile>> {
    let mut files: Vec<_> =
        plan.servers.iter().flat_map(|server| &server.origins).map(|it| it.file.clone()).collect();
    files.sort_by(|a, b| a.path.cmp(&b.path));
    files.dedup_by(|a, b| a.path == b.path);
    if files.is_empty() {
        files.push(HostFile::usual(None, Some(Layer::Project), locations)?);
    }
    Ok(files)
}

fn undo(context: &Context) -> Result<Exit> {
    let locations = Locations::find()?;
    let undone = context.transact(|transaction| {
        let backup = Backup::latest(&locations)?
            .ok_or_else(|| Problem::invalid("there is no `init` to undo in this project", ""))?;
        let undone = backup.restore(transaction, &locations)?;
        // A broken config must not stand in the way, and approves nothing.
        if let Ok(config) = context.config_to_edit() {
            config.vouch_for(transaction)?;
        }
        Ok(undone)
    })?;
    let short = |path: &Path| output::shorten_paths(&path.to_string_lossy(), &locations);
    context.output.show(&undone, |undone| {
        let warn = |text: String| output::hanging(&format!("{} ", paint(DOUBTFUL, "!")), &text);
        let mut text = String::new();
        for path in &undone.restored {
            text += &format!("{} Restored {}\n", paint(GOOD, "✓"), short(path));
        }
        for Left { file, keys, .. } in &undone.left {
            let file = short(file);
            text += &warn(if keys.is_empty() {
                format!(
                    "{file} has its servers back. What `init` added there is not known, and stays."
                )
            } else {
                let keys = output::inert(&keys.join("."));
                format!("Restored {file}, except `{keys}`, which has been changed since.")
            });
        }
        if let Some(path) = &undone.kept_backup {
            text += &warn(format!("What is not back is in {}.", short(path)));
        }
        text
    });
    Ok(Exit::failure_if(undone.kept_backup.is_some()))
}

//! `gateway init`: take over the servers that hosts have, prove them, and mount the gateway.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::doctor::{self, Check};
use super::output::{self, BOLD, DIM, DOUBTFUL, GOOD, paint};
use super::probe::{Probe, probe_within};
use super::{Context, Verdict, import, model, with_servers};
use crate::config::{Config, ConfigEditor, Level, Locations};
use crate::editor::Editor;
use crate::embedding::ModelFiles;
use crate::hosts::backup::Backup;
use crate::hosts::import::{Imported, Plan, discover, stage};
use crate::hosts::{HostFile, Mount};
use crate::problem::{Cause, Problem, Result};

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

pub async fn run(context: &Context, args: &Args) -> Result<Verdict> {
    if args.undo {
        return undo(context);
    }
    let config = context.config_to_edit()?;
    let locations = &config.locations;
    let (mut plan, mut editor) = (discover(None, &config), ConfigEditor::new(&config)?);
    plan.skipped.retain(|skipped| skipped.name != crate::hosts::ENTRY_NAME);
    stage(&mut plan, &mut editor, locations)?;
    let (files, mount) = (files_to_mount_in(&plan, locations)?, Mount::new(&config));
    for file in &files {
        // A trial that is not saved, so that a refusal comes before any change.
        mount.write(file, &mut Editor::open(&file.path)?, false).map_err(|problem| Problem {
            hint: "Rename or mend that entry, and run `gateway init` again.".into(),
            ..problem
        })?;
    }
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
        return Ok(Verdict::Success);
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
        return Ok(Verdict::Failure);
    }

    let outcome = take_over(context, editor, &plan, &files, Backup::new(locations)).await;
    let (probes, staying) = outcome.map_err(|problem| Problem {
        hint: problem.hint + " `gateway init --undo` puts everything back.",
        ..problem
    })?;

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
    Ok(Verdict::Success)
}

/// Gives what became of each server, and the names of those that stay with their hosts.
async fn take_over(
    context: &Context,
    editor: ConfigEditor<'_>,
    plan: &Plan,
    files: &[HostFile],
    mut backup: Backup,
) -> Result<(Vec<Probe>, Vec<String>)> {
    backup.around(editor.paths(), || editor.save())?;
    let gateway = context.gateway()?;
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
    let (staying, moving): (Vec<_>, Vec<_>) =
        plan.servers.iter().filter(|it| !it.origins.is_empty()).partition(|it| stays(it));

    let mut editor = ConfigEditor::new(config)?;
    staying.iter().try_for_each(|server| editor.switch(server.level, &server.name, false))?;
    backup.around(editor.paths(), || editor.save())?;
    let mount = Mount::new(&context.load_config()?);
    for file in files {
        let mut host_editor = Editor::open(&file.path)?;
        let origins = moving
            .iter()
            .flat_map(|server| &server.origins)
            .filter(|origin| origin.file.path == file.path);
        // The gateway's entry goes in first, so that the list of servers is never empty.
        mount.write(file, &mut host_editor, false)?;
        { origins }.try_for_each(|origin| host_editor.remove(&origin.keys))?;
        backup.around(vec![file.path.clone()], || host_editor.save())?;
    }
    Ok((probes, staying.iter().map(|server| server.name.clone()).collect()))
}

/// Every file that has servers, or else the project's `.mcp.json`.
fn files_to_mount_in(plan: &Plan, locations: &Locations) -> Result<Vec<HostFile>> {
    let mut files: Vec<_> =
        plan.servers.iter().flat_map(|server| &server.origins).map(|it| it.file.clone()).collect();
    files.sort_by(|a, b| a.path.cmp(&b.path));
    files.dedup_by(|a, b| a.path == b.path);
    if files.is_empty() {
        files.push(HostFile::usual(None, Some(Level::Project), locations)?);
    }
    Ok(files)
}

fn undo(context: &Context) -> Result<Verdict> {
    let locations = Locations::find()?;
    let backup = Backup::latest(&locations)?
        .ok_or_else(|| Problem::invalid("there is no `init` to undo in this project", ""))?;
    let restored: Vec<_> = backup.restore()?.iter().map(|path| path.to_string_lossy()).collect();
    context.output.show(&json!({"restored": restored}), |_| {
        let line = |path: &std::borrow::Cow<str>| {
            format!("{} Restored {}\n", paint(GOOD, "✓"), output::shorten_paths(path, &locations))
        };
        restored.iter().map(line).collect()
    });
    Ok(Verdict::Success)
}

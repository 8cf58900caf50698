//! `gateway export-mcp`

use std::path::PathBuf;

use serde_json::json;

use super::output::{self, BOLD, DIM, GOOD, paint};
use super::{Context, Verdict};
use crate::exports::{ENTRY_NAME, HostFormat, Mount};
use crate::jsonc::Editor;
use crate::problem::{Problem, Result};

#[derive(clap::Args)]
pub struct Args {
    /// The host's file [default: .mcp.json]
    path: Option<PathBuf>,
    /// Whose format to write [default: inferred from the path]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// Write the servers themselves instead of the gateway, placeholders unexpanded
    #[arg(long)]
    servers: bool,
    /// How the host is to run the gateway [default: this program's full path]
    #[arg(long, value_name = "PROGRAM", conflicts_with = "servers")]
    command: Option<PathBuf>,
    /// Print the file as it would be, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Replace an entry of the same name that the gateway did not write
    #[arg(long)]
    force: bool,
}

pub fn run(context: &Context, args: &Args) -> Result<Verdict> {
    let config = context.load_config()?;
    let host = HostFormat::choose(args.host.as_deref(), args.path.as_deref())?;
    let path = args.path.clone().unwrap_or_else(|| host.project_files[0].clone().into());
    let editor = Editor::open(&path)?;
    let refuse_foreign = |name: &str, is_ours: &dyn Fn(&serde_json::Value) -> bool| {
        if args.force || editor.get(&host.keys_of(name)).is_none_or(|old| is_ours(&old)) {
            return Ok(());
        }
        let detail = format!("{} already has a different entry called `{name}`", path.display());
        Err(Problem::invalid(detail, "Rename that entry, or replace it with --force."))
    };

    let mut names = Vec::new();
    if args.servers {
        for server in config.enabled_servers() {
            let entry = server.portable_entry().map_err(|problem| problem.within(&server.name))?;
            refuse_foreign(&server.name, &|old| *old == entry)?;
            editor.set(&host.keys_of(&server.name), &entry)?;
            names.push(server.name.as_str());
        }
    } else {
        let mut mount = Mount::new(&config.locations)?;
        mount.command = args.command.clone().unwrap_or(mount.command);
        refuse_foreign(ENTRY_NAME, &|old| mount.is_in(old))?;
        mount.write(&editor, &host.keys_of(ENTRY_NAME))?;
        names.push(ENTRY_NAME);
    }
    if args.dry_run && !context.output.is_json {
        output::print_verbatim(&editor.text());
        return Ok(Verdict::Success);
    } else if !args.dry_run {
        editor.save()?;
    }

    let entries: serde_json::Map<_, _> =
        names.iter().map(|&it| (it.into(), json!(editor.get(&host.keys_of(it))))).collect();
    let shown = path.to_string_lossy();
    let report = json!({"path": shown, "host": host.title, "changed": editor.is_changed(), "dryRun": args.dry_run, "entries": entries});
    context.output.show(&report, |_| {
        let (mark, file, names) =
            (paint(GOOD, "✓"), paint(BOLD, &shown), output::inert(&names.join(", ")));
        if !editor.is_changed() {
            return format!("{mark} {file} is already up to date.");
        }
        let next = paint(DIM, &format!("Restart {} to pick it up.", host.title));
        format!("{mark} Wrote {names} to {file}.\n  {next}")
    });
    Ok(Verdict::Success)
}

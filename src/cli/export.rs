//! `gateway export-mcp`

use std::path::PathBuf;

use serde_json::json;

use super::output::{self, BOLD, DIM, GOOD, paint};
use super::{Context, Verdict};
use crate::config::{Config, Level};
use crate::editor::Editor;
use crate::hosts::{self, ENTRY_NAME, HostFile, Mount};
use crate::problem::{Problem, Result};

#[derive(clap::Args)]
pub struct Args {
    /// The host's file [default: the usual one of --host, else .mcp.json]
    path: Option<PathBuf>,
    /// Whose format to write [default: inferred from the path or the content]
    #[arg(long, value_name = "NAME", long_help = super::host_help())]
    host: Option<String>,
    /// Write the host's file for all projects
    #[arg(long, conflicts_with = "path")]
    user: bool,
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
    let (locations, host) = (&config.locations, args.host.as_deref());
    let usual =
        || HostFile::usual(host, args.user.then_some(Level::User), locations).map(|file| file.path);
    let mut editor = Editor::open(&args.path.clone().map_or_else(usual, Ok)?)?;
    let file = HostFile::identify(&editor.path, host, editor.value(), locations)?;

    let names = if args.servers {
        write_servers(&config, &file, &mut editor, args.force)?
    } else {
        let mut mount = Mount::new(&config);
        mount.command = args.command.clone().unwrap_or(mount.command);
        mount.write(&file, &mut editor, args.force).map(|()| vec![ENTRY_NAME])?
    };
    if args.dry_run && !context.output.is_json {
        output::print_verbatim(&editor.text());
        return Ok(Verdict::Success);
    } else if !args.dry_run {
        editor.save()?;
    }

    let entries =
        names.iter().map(|&name| (name, json!(editor.get(&file.keys_of(editor.value(), name)))));
    let (shown, title) =
        (output::shorten_paths(&file.path.to_string_lossy(), locations), &file.host.title);
    let report = json!({
        "path": file.path.to_string_lossy(),
        "host": title,
        "changed": editor.is_changed(),
        "dryRun": args.dry_run,
        "entries": serde_json::Value::from_iter(entries),
    });
    context.output.show(&report, |_| {
        let (mark, file, names) =
            (paint(GOOD, "✓"), paint(BOLD, &shown), output::inert(&names.join(", ")));
        if !editor.is_changed() {
            return format!("{mark} {file} is already up to date.");
        }
        format!(
            "{mark} Wrote {names} to {file}.\n  {}",
            paint(DIM, &format!("Restart {title} to pick it up."))
        )
    });
    Ok(Verdict::Success)
}

fn write_servers<'a>(
    config: &'a Config,
    file: &HostFile,
    editor: &mut Editor,
    force: bool,
) -> Result<Vec<&'a str>> {
    for server in config.enabled_servers() {
        let entry = hosts::export_server(file.host, server, &config.locations)
            .map_err(|it| it.within(&server.name))?;
        let keys = file.keys_of(editor.value(), &server.name);
        if !force && editor.get(&keys).is_some_and(|old| *old != entry) {
            let detail = format!(
                "{} already has a different entry called `{}`",
                file.path.display(),
                server.name
            );
            return Err(Problem::invalid(detail, "Rename that entry, or replace it with --force."));
        }
        editor.set(&keys, &entry)?;
        if server.tools.restricts() || config.read_only || !config.hooks.is_empty() {
            let problem =
                Problem::invalid("its tool filters and hooks only apply behind the gateway", "");
            output::report("warning", &problem.within(&server.name));
        }
    }
    Ok(config.enabled_servers().map(|server| server.name.as_str()).collect())
}

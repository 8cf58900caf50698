//! `gateway export-mcp`

use std::path::PathBuf;

use gateway_base::file_edit::Editor;
use gateway_base::problem::{Problem, Result};
use gateway_config::{Config, Layer};
use gateway_hosts::{ENTRY_NAME, HostFile, Mount};
use serde_json::json;

use super::output::{self, BOLD, DIM, GOOD, paint};
use super::{Context, Exit};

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
    /// Also write servers that have tool filters or hooks, which the host will not apply
    #[arg(long, requires = "servers")]
    without_guards: bool,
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

/// A host's file as it is to be, and the names of the entries that were written in it.
struct Export {
    config: Config,
    file: HostFile,
    editor: Editor,
    names: Vec<String>,
}

pub fn run(context: &Context, args: &Args) -> Result<Exit> {
    let Export { config, file, editor, names } = if args.dry_run {
        export(context, args)?
    } else {
        context.transact(|transaction| {
            let export = export(context, args)?;
            export.editor.stage(transaction).map(|()| export)
        })?
    };
    if args.dry_run && !context.output.is_json {
        output::print_verbatim(&editor.text());
        return Ok(Exit::Success);
    }

    let locations = &config.locations;
    let entries =
        names.iter().map(|name| (name, json!(editor.get(&file.keys_of(editor.value(), name)))));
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
    Ok(Exit::Success)
}

fn export(context: &Context, args: &Args) -> Result<Export> {
    let config = context.load_config()?;
    let host = args.host.as_deref();
    let path = match &args.path {
        Some(path) => path.clone(),
        None => HostFile::usual(host, args.user.then_some(Layer::User), &config.locations)?.path,
    };
    let mut editor = Editor::open(&path)?;
    let file = HostFile::identify(&path, host, editor.value(), &config.locations)?;
    let names = if args.servers {
        write_servers(&config, &file, &mut editor, args)?
    } else {
        let mut mount = Mount::new(&config);
        mount.command = args.command.clone().unwrap_or(mount.command);
        mount.write(&file, &mut editor, args.force)?;
        vec![ENTRY_NAME.into()]
    };
    Ok(Export { config, file, editor, names })
}

fn write_servers(
    config: &Config,
    file: &HostFile,
    editor: &mut Editor,
    args: &Args,
) -> Result<Vec<String>> {
    for server in config.enabled_servers() {
        let entry = gateway_hosts::export_server(file.host, server, &config.locations)
            .map_err(|it| it.within(&server.name))?;
        let keys = file.keys_of(editor.value(), &server.name);
        if !args.force && editor.get(&keys).is_some_and(|old| *old != entry) {
            let detail = format!(
                "{} already has a different entry called `{}`",
                file.path.display(),
                server.name
            );
            return Err(Problem::invalid(detail, "Rename that entry, or replace it with --force."));
        }
        let is_guarded = server.tools.restricts() || config.read_only || !config.hooks.is_empty();
        if is_guarded && !args.without_guards {
            let problem = Problem::invalid(
                "its tool filters and hooks only apply behind the gateway",
                "Write it all the same with --without-guards.",
            );
            return Err(problem.within(&server.name));
        }
        editor.set(&keys, &entry)?;
    }
    Ok(config.enabled_servers().map(|server| server.name.clone()).collect())
}

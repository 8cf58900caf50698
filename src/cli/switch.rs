//! `gateway remove`, `gateway enable` and `gateway disable`

use gateway_base::problem::{Cause, Problem, Result};
use gateway_config::data::SERVERS;
use gateway_config::{BUILT_IN, Config, ConfigEditor, Layer, ORCHESTRATOR, says_what_to_run};
use indexmap::IndexSet;
use serde_json::{Value, json};

use super::output::{self, BOLD, DIM, GOOD, paint};
use super::{Context, Edited, Exit, LayerChoice};

#[derive(clap::Args)]
pub struct Args {
    /// Their names in the config or the registry
    #[arg(required = true, value_name = "SERVER")]
    servers: Vec<String>,
    #[command(flatten)]
    level: LayerChoice,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Remove,
    Enable,
    Disable,
}

pub fn run(context: &Context, action: Action, args: &Args) -> Result<Exit> {
    let Edited { after: config, outcome: changed, .. } =
        context.edit_config(|config, editor| edit(action, args, config, editor))?;
    let file_of = |level: Layer| level.file(&config.locations).to_string_lossy().into_owned();
    let report: Vec<_> = changed
        .iter()
        .map(|&(name, level)| json!({"name": name, "file": file_of(level)}))
        .collect();
    context.output.show(&report, |_| {
        let place = if action == Action::Remove { "from" } else { "in" };
        let mut text = String::new();
        for &(name, level) in &changed {
            let file = output::shorten_paths(&file_of(level), &config.locations);
            text += &format!(
                "{} {action:?}d {} {place} {file}.\n",
                paint(GOOD, "✓"),
                paint(BOLD, name)
            );
        }
        for name in &args.servers {
            if action == Action::Remove && config.server(name).is_ok() {
                let note = format!("Another file has `{name}` too, and that entry stays.");
                text += &format!("  {}\n", paint(DIM, &note));
            }
        }
        text
    });
    Ok(Exit::Success)
}

/// Gives each entry that it changes.
fn edit<'a>(
    action: Action,
    args: &'a Args,
    config: &Config,
    editor: &mut ConfigEditor,
) -> Result<Vec<(&'a str, Layer)>> {
    let usual_level = args.level.or_default(config);
    // Listing any server ends the starter set, so the rest of it has to be listed too.
    if config.is_starter_set {
        for starter in &config.servers {
            editor.switch(usual_level, &starter.name, true)?;
        }
    }
    let mut changed = Vec::new();
    // A name that is given twice must not reach the entry below the first.
    for name in IndexSet::<_>::from_iter(args.servers.iter().map(String::as_str)) {
        let is_known = SERVERS.contains_key(name) || [BUILT_IN, ORCHESTRATOR].contains(&name);
        if action == Action::Remove || !is_known {
            config.server(name)?;
        }
        let mut holders = holders_of(name, args.level.chosen(), editor)?;
        let outer = config.outer_file_with(name).filter(|_| args.level.chosen().is_none());
        if outer.is_some() {
            // The outer folder's entry comes between, and would override the user's.
            holders.retain(|(level, _)| *level != Layer::User);
        }
        if action == Action::Remove {
            if let (Some(file), []) = (outer, &holders[..]) {
                return Err(Problem::new(
                    Cause::Usage,
                    format!("`{name}` is in {}, which other folders use too", file.display()),
                    "Remove it in that folder, or use `gateway disable` for this one.",
                ));
            }
            for level in levels_to_remove_from(name, &holders)? {
                editor.remove(level, name)?;
                changed.push((name, level));
            }
        } else {
            let new_level = if outer.is_some() { Layer::Local } else { usual_level };
            // An entry that awaits approval, such as a worktree's copy, has no say yet.
            holders.retain(|(level, _)| outer.is_none() || editor.is_approved(*level, name));
            let level = holders.first().map_or(new_level, |(level, _)| *level);
            editor.switch(level, name, action == Action::Enable)?;
            changed.push((name, level));
        }
    }
    Ok(changed)
}

/// The entries that make up a server, highest first.
fn holders_of(
    name: &str,
    chosen: Option<Layer>,
    editor: &mut ConfigEditor,
) -> Result<Vec<(Layer, Value)>> {
    let mut holders = Vec::new();
    for level in chosen.map_or_else(|| editor.levels(), |level| vec![level]) {
        let Some(entry) = editor.entries(level)?.remove(name) else { continue };
        let is_whole = entry.as_object().is_some_and(says_what_to_run);
        holders.push((level, entry));
        // Below an entry that says what to run, the same name is another server.
        if is_whole {
            break;
        }
    }
    Ok(holders)
}

/// The user's own file serves every project, so one project's `remove` reaches it only when
/// nothing else can be meant.
fn levels_to_remove_from(name: &str, holders: &[(Layer, Value)]) -> Result<Vec<Layer>> {
    let levels = Vec::from_iter(holders.iter().map(|(level, _)| *level));
    match holders {
        [] => Err(Problem::invalid(
            format!("`{name}` is not in that file"),
            "`gateway config show` says where it is.",
        )),
        [(top, entry), .., (Layer::User, _)] => {
            if *entry == json!({"enabled": true}) {
                // This is what `add` writes, and it guards nothing.
                return Ok(vec![*top]);
            }
            let option = if *top == Layer::Local { "--local" } else { "--project" };
            Err(Problem::new(
                Cause::Usage,
                format!("`{name}` is in your own config, and this project adjusts it"),
                format!("Use --user to remove the server, or {option} to remove the adjustment."),
            ))
        }
        _ => Ok(levels),
    }
}

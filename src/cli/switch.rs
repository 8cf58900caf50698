//! `gateway remove`, `gateway enable` and `gateway disable`

use serde_json::json;

use super::output::{self, BOLD, GOOD, paint};
use super::{Context, LevelChoice, Verdict};
use crate::config::{BUILT_IN, ConfigEditor, Level, ORCHESTRATOR, says_what_to_run};
use crate::data::SERVERS;
use crate::problem::{Problem, Result};

#[derive(clap::Args)]
pub struct Args {
    /// Their names in the config or the registry
    #[arg(required = true, value_name = "SERVER")]
    servers: Vec<String>,
    #[command(flatten)]
    level: LevelChoice,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Remove,
    Enable,
    Disable,
}

pub fn run(context: &Context, action: Action, args: &Args) -> Result<Verdict> {
    let config = context.config_to_edit()?;
    let (mut editor, mut changed) = (ConfigEditor::new(&config)?, Vec::new());
    // Listing any server ends the starter set, so the rest of it has to be listed too.
    for starter in config.servers.iter().filter(|_| config.is_starter_set) {
        editor.switch(args.level.or_default(&config), &starter.name, true)?;
    }
    for name in &args.servers {
        if action == Action::Remove
            || !(SERVERS.contains_key(name.as_str())
                || [BUILT_IN, ORCHESTRATOR].contains(&name.as_str()))
        {
            config.server(name)?;
        }
        let mut holders = Vec::new();
        for level in [Level::Local, Level::Project, Level::User]
            .into_iter()
            .filter(|it| args.level.chosen().is_none_or(|chosen| chosen == *it))
        {
            let Some(entry) = editor.entries(level)?.remove(name) else { continue };
            holders.push(level);
            if action == Action::Remove {
                editor.remove(level, name)?;
            }
            // Below an entry that says what to run, the same name is another server.
            if action != Action::Remove || entry.as_object().is_some_and(says_what_to_run) {
                break;
            }
        }
        if action != Action::Remove {
            holders.resize(1, args.level.or_default(&config));
            editor.switch(holders[0], name, action == Action::Enable)?;
        } else if holders.is_empty() {
            return Err(Problem::invalid(
                format!("`{name}` is not in that file"),
                "`gateway config show` says where it is.",
            ));
        }
        let files = holders.iter().map(|level| level.file(&config.locations));
        changed.extend(files.map(|file| (name, file.to_string_lossy().into_owned())));
    }
    editor.save()?;
    context.after_edit();
    let report: Vec<_> =
        changed.iter().map(|(name, file)| json!({"name": name, "file": file})).collect();
    context.output.show(&report, |_| {
        let line = |(name, file): &(&String, String)| {
            let (place, file) = (
                if action == Action::Remove { "from" } else { "in" },
                output::shorten_paths(file, &config.locations),
            );
            format!(
                "{} {action:?}d {} {place} {}.\n",
                paint(GOOD, "✓"),
                paint(BOLD, name),
                output::inert(&file)
            )
        };
        changed.iter().map(line).collect()
    });
    Ok(Verdict::Success)
}

//! `gateway add`

use std::path::{Path, PathBuf};

use gateway_base::file_edit::{self, Syntax};
use gateway_base::problem::{Cause, Problem, Result, suggestion};
use gateway_config::data::SERVERS;
use gateway_config::{Config, ConfigEditor, Locations};
use gateway_hosts::HostFile;
use gateway_hosts::import::Plan;
use serde_json::{Map, Value, json};

use super::output::{self, BOLD, DIM, GOOD, HINT, paint};
use super::{Context, Edited, Exit, LayerChoice};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  gateway add                      list the registry
  gateway add playwright
  gateway add db --env 'DATABASE_URI=${DB_URL}' -- uvx postgres-mcp
  gateway add tickets https://tickets.example/mcp
  gateway add server.json
  pbpaste | gateway add -")]
pub struct Args {
    /// A registry name, a URL, a JSON snippet, a file, or `-` for stdin; a name may come first
    #[arg(value_name = "WHAT", num_args = 0..=2)]
    words: Vec<String>,
    /// A command line that runs the server
    #[arg(last = true)]
    command: Vec<String>,
    /// What to call it
    #[arg(long)]
    name: Option<String>,
    /// A variable to give it
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header to send it
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Replace what a server of the same name runs, keeping its guards and settings
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    level: LayerChoice,
}

type Entry = Map<String, Value>;

struct Added {
    file: PathBuf,
    entries: Map<String, Value>,
    /// A server's name, and what became of the entry that it replaced.
    notes: Vec<(String, String)>,
}

pub fn run(context: &Context, args: &Args) -> Result<Exit> {
    if args.words.is_empty() && args.command.is_empty() {
        list_registry(context);
        return Ok(Exit::Success);
    }
    // Before the lock is taken, since this may wait for stdin.
    let entries = with_options(args, entries(args, &context.overrides.locations()?)?)?;
    let edited = context.edit_config(|config, editor| add(args, entries, config, editor))?;
    let Edited { before: config, after: saved, outcome: Added { file, entries: added, notes } } =
        edited;
    let short = |text: &str| output::shorten_paths(text, &config.locations);
    context.output.show(&json!({"file": file.to_string_lossy(), "mcpServers": added}), |_| {
        let mut text = String::new();
        for server in saved.servers.iter().filter(|server| added.contains_key(&server.name)) {
            text += &format!(
                "{} Added {} to {}.\n",
                paint(GOOD, "✓"),
                paint(BOLD, &server.name),
                short(&file.to_string_lossy())
            );
            for (_, note) in notes.iter().filter(|(name, _)| *name == server.name) {
                text += &output::hanging("  ", &output::inert(note));
            }
            let problem =
                server.launch.as_ref().err().map(|it| format!("{}. {}", it.detail, it.hint));
            let steps =
                problem.into_iter().chain(server.known.and_then(|known| known.setup.clone()));
            text.extend(
                steps.map(|step| {
                    output::hanging(&format!("  {} ", paint(HINT, "→")), &short(&step))
                }),
            );
        }
        let starters: Vec<_> = config
            .servers
            .iter()
            .filter(|it| config.is_starter_set && !added.contains_key(&it.name))
            .map(|it| &*it.name)
            .collect();
        text.extend((!starters.is_empty()).then(|| {
            format!(
                "  The starter set is no longer served. Add any that you want: {}.\n",
                starters.join(", ")
            )
        }));
        text + &paint(DIM, "  Check it with `gateway doctor`.")
    });
    Ok(Exit::Success)
}

/// The entries with the variables and headers that the options give them.
fn with_options(args: &Args, mut entries: Vec<(String, Entry)>) -> Result<Vec<(String, Entry)>> {
    for (key, pairs, separator) in [("env", &args.env, '='), ("headers", &args.header, ':')] {
        for pair in pairs {
            let (name, value) = pair
                .split_once(separator)
                .ok_or_else(|| usage(&format!("expected NAME{separator}VALUE")))?;
            for (_, entry) in &mut entries {
                entry.entry(key).or_insert(json!({}))[name.trim()] = value.trim().into();
            }
        }
    }
    Ok(entries)
}

fn add(
    args: &Args,
    entries: Vec<(String, Entry)>,
    config: &Config,
    editor: &mut ConfigEditor,
) -> Result<Added> {
    let level = args.level.or_default(config);
    let existing = editor.entries(level)?;
    let mut added =
        Added { file: level.file(&config.locations), entries: Map::new(), notes: Vec::new() };
    for (name, mut entry) in entries {
        let old = existing.get(&name);
        if gateway_config::is_reserved(&name) || (old.is_some() && !args.force) {
            return Err(Problem::invalid(
                format!("the name `{name}` is taken"),
                "Choose another with --name, or replace it with --force.",
            ));
        }
        editor.move_secrets(&name, &mut entry);
        let kept = editor.replace(level, &name, entry.clone())?;
        if !kept.is_empty() {
            added.notes.push((name.clone(), format!("It keeps its {}.", kept.join(", "))));
        }
        // Variables and headers are for one program, and this may be another.
        for key in ["env", "headers"] {
            let old_names = old.and_then(|it| it[key].as_object()).into_iter().flat_map(Map::keys);
            let is_gone = |it: &&String| entry.get(key).and_then(|new| new.get(*it)).is_none();
            let gone = Vec::from_iter(old_names.filter(is_gone).map(String::as_str));
            if !gone.is_empty() {
                let note = format!("It no longer gets the old entry's {key}: {}.", gone.join(", "));
                added.notes.push((name.clone(), note));
            }
        }
        added.entries.insert(name, entry.into());
    }
    Ok(added)
}

fn entries(args: &Args, locations: &Locations) -> Result<Vec<(String, Entry)>> {
    let (name, what) = match (&args.words[..], args.command.is_empty()) {
        ([name, what], true) => (Some(name), Some(what.trim())),
        ([what], true) => (None, Some(what.trim())),
        ([] | [_], _) => (args.words.first(), None),
        _ => return Err(usage("give a command after `--`, or a source, but not both")),
    };
    let name = args.name.as_ref().or(name).cloned();
    let single = |fallback: String, entry: Value| {
        Ok(vec![(name.clone().unwrap_or(fallback), entry.as_object().cloned().unwrap_or_default())])
    };
    let Some(what) = what else {
        let (program, rest) = args.command.split_first().expect("there is a command");
        let entry = if rest.is_empty() {
            json!({"command": program})
        } else {
            json!({"command": program, "args": rest})
        };
        return single(name_for_command(&args.command), entry);
    };
    if SERVERS.contains_key(&*what.to_lowercase()) {
        let what = what.to_lowercase();
        return single(
            what.clone(),
            if name.as_ref().is_none_or(|it| *it == what) {
                json!({"enabled": true})
            } else {
                json!({"registry": what})
            },
        );
    } else if let Some(host) = url::Url::parse(what)
        .ok()
        .filter(|url| url.scheme().starts_with("http"))
        .and_then(|url| url.host_str().map(String::from))
    {
        let label = host
            .split('.')
            .find(|label| !["mcp", "www", "api"].contains(label) && label.parse::<u8>().is_err());
        return single(label.unwrap_or("remote").into(), json!({"url": what}));
    }

    let (path, mut content) = match what {
        "-" => (
            "stdin".as_ref(),
            snippet(
                &std::io::read_to_string(std::io::stdin())
                    .map_err(|it| Problem::file("read", "stdin".as_ref(), it))?,
            )?,
        ),
        _ if what.starts_with(['{', '"']) => ("snippet".as_ref(), snippet(what)?),
        _ => (
            Path::new(what),
            file_edit::read(what.as_ref())?.ok_or_else(|| {
                let hint = suggestion(what, SERVERS.keys().copied())
                    .unwrap_or_else(|| "`gateway add` lists the registry.".into());
                Problem::invalid(
                    format!("`{what}` is not in the registry, and is no file or URL"),
                    hint,
                )
            })?,
        ),
    };
    if content.get("command").or(content.get("url")).is_some_and(Value::is_string) {
        content = json!({name.clone().ok_or_else(|| usage("that entry has no name; give one with --name"))?: content});
    }
    let mut plan = Plan::default();
    plan.add_file(&HostFile::identify(path, None, &content, locations)?, &content, locations);
    plan.skipped.iter().for_each(|it| {
        output::report(
            "warning",
            &Problem::invalid(format!("{} was left out: {}", it.name, it.reason), ""),
        )
    });
    let notes = plan.servers.iter().flat_map(|server| {
        server.notes.iter().map(|note| Problem::invalid(note, "").within(&server.name))
    });
    notes.for_each(|note| output::report("note", &note));
    match (&plan.servers[..], &name) {
        ([], _) => Err(Problem::invalid(
            format!("no server was found in {}", path.display()),
            "It should have `mcpServers`.",
        )),
        // The MCP Registry's names are long: `io.github.someone/weather`.
        ([server], _) => single(
            server.name.rsplit('/').next().unwrap_or_default().into(),
            server.entry.clone().into(),
        ),
        (_, Some(_)) => Err(usage("one name was given for several servers")),
        (_, None) => {
            Ok(plan.servers.into_iter().map(|server| (server.name, server.entry)).collect())
        }
    }
}

/// A README often shows just the member, `"name": {…}`.
fn snippet(text: &str) -> Result<Value> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let whole = if text.starts_with('"') { format!("{{{text}\n}}") } else { text.into() };
    Syntax::Json.parse("snippet".as_ref(), &whole)
}

/// `npx -y @scope/server-notes@1.2` is called `notes`.
fn name_for_command(words: &[String]) -> String {
    let word = &words[gateway_config::position_of_program(words)];
    let parts = word.rsplit(['/', '\\']).map(|part| {
        part.trim_start_matches('@').split(['@', '=', ':', '.']).next().unwrap_or_default()
    });
    let mut stems = parts.map(|part| {
        part.split(['-', '_'])
            .filter(|it| !["mcp", "server"].contains(it))
            .collect::<Vec<_>>()
            .join("-")
    });
    stems.find(|stem| !stem.is_empty()).unwrap_or_else(|| "server".into())
}

fn list_registry(context: &Context) {
    let rows = SERVERS.iter().map(|(name, known)| {
        json!({"name": name, "category": known.entry["category"], "description": known.description, "keys": known.keys, "docs": known.docs})
    });
    context.output.show(&rows.collect::<Vec<_>>(), |_| {
        let rows = SERVERS.iter().map(|(name, known)| {
            vec![
                paint(BOLD, name),
                known.entry["category"].as_str().unwrap_or_default().into(),
                known.description.clone(),
            ]
        });
        output::table(&["NAME", "CATEGORY", "DESCRIPTION"], rows)
            + "\nAdd one with `gateway add NAME`."
    });
}

fn usage(detail: &str) -> Problem {
    Problem::new(Cause::Usage, detail, "See `gateway add --help`.")
}

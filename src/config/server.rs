//! One server's settings: its entry, laid over the registry's, with the defaults filled in.

use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};
use wildmatch::WildMatch;

use super::expand::Variables;
use super::format::{Entry, Scalar, Scope, Span};
use super::launch::{self, Launch, Resolver, Target};
use super::layers::{Layered, overlay_fields};
use super::{Redactor, secrets};
use crate::data::{KnownServer, LAUNCHERS, Launcher, Package, SERVERS};
use crate::problem::{Cause, Problem, Result, suggestion};
use crate::protocol::Version;

/// The names of the built-in servers.
const RESERVED_NAMES: [&str; 3] = ["gateway", "orchestrator", "worker"];
/// Gateways may be nested on purpose, but this deep one must be launching itself.
const MAX_DEPTH: u32 = 2;

#[derive(Clone)]
pub struct ServerConfig {
    pub name: String,
    pub enabled: bool,
    /// `file:line:column` of its entry; empty for the starter set.
    pub place: String,
    /// The entry as it would be written out in full, placeholders unexpanded.
    entry: Entry,
    pub known: Option<&'static KnownServer>,
    /// Why not, if it cannot even be tried.
    pub launch: Result<Launch>,
    pub missing_keys: Vec<String>,
    pub category: Option<String>,
    tool_categories: Vec<(WildMatch, String)>,
    allow_tools: Option<Vec<WildMatch>>,
    deny_tools: Vec<WildMatch>,
    pub scope: Scope,
    pub protocol: Option<Version>,
    pub forward_roots: bool,
    pub timeout: Duration,
    pub max_timeout: Duration,
    pub start_timeout: Duration,
    pub idle_timeout: Option<Duration>,
}

/// The registry's starter servers whose runtime is installed.
pub fn starter_set() -> IndexMap<String, Layered> {
    let is_runnable = |package: &Package| launchers_of(package).first().is_some_and(is_installed);
    let starters = SERVERS.iter().filter(|(_, known)| known.starter);
    let starters = starters.filter(|(_, known)| known.package.as_ref().is_some_and(is_runnable));
    starters.map(|(name, _)| (name.to_string(), Layered::default())).collect()
}

impl ServerConfig {
    pub(super) fn new(name: String, layered: Layered, variables: &Variables) -> Self {
        let Layered { written, base } = layered;
        let looked_up = look_up(&name, &written.fields);
        let known = looked_up.clone().ok().flatten();
        let mut fields = known.map(|known| known.entry.clone()).unwrap_or_default();
        overlay_fields(&mut fields, written.fields);
        let mut entry = Entry::deserialize(fields).expect("each key has been checked");

        let mut expander = variables.expander();
        let locations = &variables.locations;
        let launch = looked_up.and_then(|_| {
            check_name(&name)?;
            if let Some(package) = known.and_then(|known| known.package.as_ref()) {
                spell_out(package, &mut entry)?;
            }
            check_env_file(&entry, &base, variables)?;
            let (entry, expander, redactor) = (&entry, &mut expander, Redactor::default());
            Resolver { name: &name, entry, base: &base, locations, expander, redactor }.resolve()
        });
        let launch = match written.mistake {
            Some(mistake) => Err(mistake),
            None => launch.map_err(|mut problem| match problem.cause {
                Cause::MissingKey => {
                    let notes = known.iter().flat_map(|known| known.keys.get(&expander.missing[0]));
                    problem.hint.extend(notes.map(|note| format!(" {note}")));
                    problem
                }
                Cause::Invalid if !written.place.is_empty() => problem.within(&written.place),
                _ => problem,
            }),
        };

        let is_stateless = known.is_some_and(|known| known.stateless);
        let span =
            |span: Option<Span>, seconds| span.map_or(Duration::from_secs(seconds), |it| it.0);
        let patterns =
            |list: &Vec<String>| list.iter().map(|it| WildMatch::new(it.trim())).collect();
        let category = |name: &String| name.trim().to_lowercase();
        Self {
            name,
            enabled: entry.enabled.unwrap_or(true),
            place: written.place,
            known,
            launch,
            missing_keys: expander.missing,
            category: entry.category.as_ref().map(category),
            tool_categories: (entry.tool_categories.iter().flatten())
                .map(|(pattern, name)| (WildMatch::new(pattern), category(name)))
                .collect(),
            allow_tools: entry.allow_tools.as_ref().map(patterns),
            deny_tools: entry.deny_tools.as_ref().map(patterns).unwrap_or_default(),
            scope: entry.scope.unwrap_or(if is_stateless {
                Scope::Project
            } else {
                Scope::Session
            }),
            protocol: entry.protocol,
            forward_roots: entry.forward_roots.unwrap_or(true),
            timeout: span(entry.timeout, 30 * 60),
            max_timeout: span(entry.max_timeout, 24 * 60 * 60),
            start_timeout: span(entry.start_timeout, 90),
            idle_timeout: (entry.idle_timeout.is_some() || is_stateless)
                .then(|| span(entry.idle_timeout, 5 * 60)),
            entry,
        }
    }

    pub fn allows(&self, tool: &str) -> bool {
        let matches = |list: &[WildMatch]| list.iter().any(|pattern| self.names(pattern, tool));
        !matches(&self.deny_tools) && self.allow_tools.as_deref().is_none_or(matches)
    }

    /// The patterns of `allowTools` and `denyTools` that name none of `tools`.
    pub fn unmatched_filters(&self, tools: &[&str]) -> Vec<String> {
        let filters = self.allow_tools.iter().flatten().chain(&self.deny_tools);
        let unmatched =
            filters.filter(|pattern| !tools.iter().any(|tool| self.names(pattern, tool)));
        unmatched.map(WildMatch::pattern).collect()
    }

    /// A pattern may name a tool with or without its server's prefix.
    fn names(&self, pattern: &WildMatch, tool: &str) -> bool {
        let is_prefixed = || pattern.pattern().starts_with(&format!("{}__", self.name));
        pattern.matches(tool)
            || (is_prefixed() && pattern.matches(&format!("{}__{tool}", self.name)))
    }

    /// The category that the config or the registry gives a tool.
    pub fn category_of(&self, tool: &str) -> Option<&str> {
        let given = self.tool_categories.iter().find(|(pattern, _)| pattern.matches(tool));
        given.map(|(_, category)| category).or(self.category.as_ref()).map(String::as_str)
    }

    pub fn given_categories(&self) -> impl Iterator<Item = &str> {
        let some = self.tool_categories.iter().map(|(_, category)| category);
        self.category.iter().chain(some).map(String::as_str)
    }

    /// Text from or about this server, without the secrets of its entry.
    pub fn redact(&self, text: &str) -> String {
        self.launch.as_ref().map_or_else(|_| text.into(), |launch| launch.redactor.redact(text))
    }

    /// What it runs or where it is, with nothing that could be secret.
    pub fn summary(&self) -> String {
        let package = self.known.and_then(|known| known.package.as_ref());
        match (self.launch.as_ref().map(|launch| &launch.target), package) {
            (Ok(Target::Remote(remote)), _) => remote.origin.clone(),
            (_, Some(package)) => format!("{} {}", package.name, package.version),
            (Ok(Target::Program(program)), _) => program.command.split(' ').take(1).collect(),
            (Err(_), None) => String::new(),
        }
    }

    /// The entry with which a host would run this server itself. Placeholders stay as they are,
    /// and a secret that is written out is refused, because hosts' files get committed.
    pub fn portable_entry(&self) -> Result<Value> {
        if let Err(problem) = &self.launch
            && problem.cause != Cause::MissingKey
        {
            return Err(problem.clone());
        }
        let Entry { command, args, env, url, headers, cwd, transport, .. } = &self.entry;
        let text = |Scalar(text): &Scalar| Value::from(text.as_str());
        let env =
            env.iter().flatten().filter_map(|(name, value)| Some((name, text(value.as_ref()?))));
        let headers = headers.iter().flatten().map(|(name, value)| (name, text(value)));
        let is_sse = *transport == Some(super::format::Transport::Sse);
        let mut entry = serde_json::json!({
            "type": url.as_ref().map(|_| if is_sse { "sse" } else { "http" }),
            "command": command,
            "args": args.as_ref().map(|args| args.iter().map(text).collect::<Value>()),
            "env": Value::from_iter(env),
            "cwd": cwd,
            "url": url,
            "headers": Value::from_iter(headers),
        });
        if let Value::Object(fields) = &mut entry {
            fields.retain(|_, value| {
                !value.is_null() && value.as_object().is_none_or(|it| !it.is_empty())
            });
        }
        let written = entry.to_string();
        if secrets::written_in(&entry).redact(&written) != written {
            let detail = format!("{}: a secret is written out in the entry", self.place);
            return Err(Problem::invalid(
                detail,
                "Move it to `.env`, and refer to it as `${NAME}`.",
            ));
        }
        Ok(entry)
    }
}

fn check_name(name: &str) -> Result<()> {
    if launch::depth() >= MAX_DEPTH {
        let hint = "Remove the gateway's own entry from the config that it reads.";
        Err(Problem::invalid("the gateway seems to be launching itself", hint))
    } else if RESERVED_NAMES.contains(&name) {
        let hint = "Remove the entry if it is the gateway's own, or else rename it.";
        Err(Problem::invalid(format!("the name `{name}` is reserved"), hint))
    } else if name.trim().is_empty() {
        Err(Problem::invalid("a server has no name", "Give it one."))
    } else {
        Ok(())
    }
}

/// The user's own config must not let a project's `.env` in by the back door.
fn check_env_file(entry: &Entry, base: &std::path::Path, variables: &Variables) -> Result<()> {
    let Some(written) = &entry.env_file else { return Ok(()) };
    let path = base.join(variables.expander().expand(written)?);
    if base == variables.locations.config && variables.withholds_from(&path) {
        let detail = format!("{} has not been approved", path.display());
        return Err(Problem::new(Cause::Untrusted, detail, "Read it, then run `gateway trust`."));
    }
    Ok(())
}

/// The registry server that an entry is based on, if it does not say itself what to run.
fn look_up(name: &str, fields: &Map<String, Value>) -> Result<Option<&'static KnownServer>> {
    let has = |key| fields.get(key).is_some_and(|value| !value.is_null());
    if has("command") || has("url") {
        return Ok(None);
    }
    let name = fields.get("registry").and_then(Value::as_str).unwrap_or(name);
    SERVERS.get(name.to_lowercase().as_str()).map(Some).ok_or_else(|| {
        let detail = format!("`{name}` has no `command` or `url`, and is not in the registry");
        let hint = suggestion(name, SERVERS.keys().copied());
        Problem::invalid(detail, hint.unwrap_or_else(|| "Add one of them.".into()))
    })
}

/// Writes into `entry` the command line that runs `package`.
fn spell_out(package: &Package, entry: &mut Entry) -> Result<()> {
    let launcher = match &entry.launcher {
        None => launchers_of(package)[0],
        Some(name) => (LAUNCHERS.get(name.as_str()))
            .filter(|launcher| launcher.ecosystem == package.ecosystem)
            .ok_or_else(|| {
                let detail = format!("`{name}` cannot run a package from {}", package.ecosystem);
                Problem::invalid(detail, "Remove `launcher` to use the one that is installed.")
            })?,
    };
    let module = package.module.clone().unwrap_or_else(|| package.name.replace('-', "_"));
    let mut args = Vec::new();
    for arg in &launcher.args {
        if arg == "{env}" {
            for variable in entry.env.iter().flat_map(IndexMap::keys) {
                args.extend(launcher.env_args.iter().map(|it| it.replace("{variable}", variable)));
            }
        } else {
            let arg = arg.replace("{name}", &package.name).replace("{version}", &package.version);
            args.push(arg.replace("{module}", &module));
        }
    }
    let own = entry.args.take().unwrap_or_default();
    entry.args = Some(args.into_iter().map(Scalar).chain(own).collect());
    entry.command = Some(launcher.command.clone());
    if launcher.obeys_folder {
        entry.cwd.get_or_insert_with(|| "${userHome}".into());
    }
    Ok(())
}

/// Those that are installed first, and then by rank.
fn launchers_of(package: &Package) -> Vec<&'static Launcher> {
    let mut launchers: Vec<_> = LAUNCHERS.values().collect();
    launchers.retain(|launcher| launcher.ecosystem == package.ecosystem && launcher.rank > 0);
    launchers.sort_by_cached_key(|launcher| (!is_installed(launcher), launcher.rank));
    launchers
}

fn is_installed(launcher: &&Launcher) -> bool {
    which::which(&launcher.command).is_ok()
}

//! Checks of files and settings, which launch nothing.

use super::check::{Check, Section};
use crate::catalog::Catalog;
use crate::cli::output;
use crate::cli::probe::Probe;
use crate::config::{Config, Role};
use crate::exports::{ENTRY_NAME, HOSTS, HostFormat, Mount};
use crate::jsonc::Editor;
use crate::problem::{Cause, Problem, Result};
use crate::protocol::Version;
use crate::router;

pub fn config_checks(config: &Config) -> Vec<Check> {
    let mut checks = Vec::new();
    for file in &config.files {
        let (name, path) = (file.role.label(), file.path.display());
        checks.push(match file.unapproved.len() {
            0 => Check::passed(Section::Config, name, path.to_string()),
            // Most projects' `.env` has nothing to do with the gateway.
            _ if file.role == Role::Variables => Check::passed(
                Section::Config,
                name,
                format!("{path} is not used without `gateway trust`"),
            ),
            parts => {
                let detail = format!(
                    "{path} has {} that you have not approved",
                    output::count(parts, "part")
                );
                Check::warned(
                    Section::Config,
                    name,
                    &Problem::new(Cause::Untrusted, detail, "Read it, then run `gateway trust`."),
                )
            }
        });
    }
    let file = config.locations.explicit.clone().unwrap_or(config.locations.user_config());
    let add_servers = format!("List your own under `mcpServers` in {}.", file.display());
    if config.enabled_servers().next().is_none() {
        let (detail, hint) = match config.is_starter_set {
            true => (
                "the starter set needs npx or uvx",
                format!("Install Node.js or uv. Or: {add_servers}"),
            ),
            false => ("no server is enabled", add_servers),
        };
        checks.push(Check::warned(Section::Config, "servers", &Problem::invalid(detail, hint)));
    } else if config.is_starter_set {
        checks.push(
            Check::passed(Section::Config, "servers", "the starter set").with_hint(add_servers),
        );
    }
    checks.extend(
        config.warnings.iter().map(|warning| Check::warned(Section::Config, "warning", warning)),
    );
    checks
}

pub fn server_warnings(probe: &Probe, catalog: &Catalog) -> Vec<Problem> {
    let Ok(schemas) = &probe.outcome else { return Vec::new() };
    let its_fault = |detail: String| {
        Problem::new(Cause::Protocol, detail, "The gateway copes, but tell its maker.")
    };
    let mut warnings: Vec<_> = schemas.warnings.iter().cloned().map(its_fault).collect();
    let config = probe.server.config();
    let tools = || {
        catalog
            .tools()
            .all()
            .iter()
            .filter(|tool| tool.item.source.server.name == probe.server.name)
    };
    for tool in tools().filter(|tool| config.tools.allows(&tool.item.own_name)) {
        let name = &tool.item.own_name;
        match (tool.defect, tool.listing(Version::Nov2025)) {
            (Some(reason), _) => {
                warnings.push(its_fault(format!("`{name}` is withheld: {reason}")))
            }
            (None, Err(reason)) => {
                warnings.push(its_fault(format!("`{name}` is only served lazily: {reason}")))
            }
            (None, Ok(_)) => {}
        }
    }
    for pattern in
        config.tools.unmatched(&tools().map(|tool| &*tool.item.own_name).collect::<Vec<_>>())
    {
        let detail = format!("the tool filter `{pattern}` matches nothing");
        warnings.push(Problem::invalid(detail, "Check its spelling against the server's tools."));
    }
    match probe.server.baseline().changes(schemas) {
        Ok(changes) if changes.is_empty() => {}
        Ok(changes) => {
            let held = if config.tools.hold_changes.unwrap_or(catalog.config.hold_changes) {
                ", and held"
            } else {
                ""
            };
            let names: Vec<_> = changes.iter().take(5).map(|change| change.tool.as_str()).collect();
            let detail = format!(
                "{} changed{held}: {}",
                output::count(changes.len(), "tool"),
                names.join(", ")
            );
            warnings.push(Problem::new(
                Cause::Untrusted,
                detail,
                "See how with `gateway tools diff`, then `gateway tools approve`.",
            ));
        }
        Err(problem) => warnings.push(problem),
    }
    warnings
}

/// Hooks and profiles whose placeholders cannot be filled.
pub fn policy_checks(config: &Config) -> impl Iterator<Item = Check> {
    let hooks = config
        .hooks
        .iter()
        .filter_map(|hook| Some((format!("{:?} hook", hook.event), hook.action.as_ref().err()?)));
    let tokens = config.profiles.iter().filter_map(|(name, it)| {
        Some((format!("profile {name}"), it.token.as_ref()?.as_ref().err()?))
    });
    hooks.chain(tokens).map(|(name, problem)| Check::failed(Section::Config, &name, problem))
}

pub fn pin_checks(catalog: &Catalog) -> impl Iterator<Item = Check> {
    let is_idle =
        |pin: &&String| !catalog.browse().any(|it| router::pins(pin, &it.tool.item, it.category));
    catalog.config.pin.iter().filter(is_idle).map(|pin| {
        let problem = Problem::invalid(
            format!("`{pin}` matches no tool or category"),
            "See `gateway tools list`.",
        );
        Check::warned(Section::Config, "pin", &problem)
    })
}

/// Whether the editors' files in this project would launch the gateway.
pub fn host_checks(config: &Config) -> Result<Vec<Check>> {
    let mount = Mount::new(&config.locations)?;
    let files =
        HOSTS.values().flat_map(|host| host.project_files.iter().map(move |file| (host, file)));
    let present = files.filter(|(_, file)| config.locations.project.join(file).exists());
    let checks: Vec<_> =
        present.map(|(host, file)| host_check(config, &mount, host, file)).collect();
    if checks.is_empty() {
        let none = Check::passed(Section::Editors, "project", "no editor's MCP file is here yet");
        return Ok(vec![none.with_hint("Mount the gateway with `gateway export-mcp .mcp.json`.")]);
    }
    Ok(checks)
}

fn host_check(config: &Config, mount: &Mount, host: &HostFormat, file: &str) -> Check {
    let project = &config.locations.project;
    let export = format!("Run `gateway export-mcp {file}`.");
    let entry = match Editor::open(&project.join(file)) {
        Ok(editor) => editor.get(&host.keys_of(ENTRY_NAME)).filter(|entry| mount.is_in(entry)),
        Err(problem) => return Check::failed(Section::Editors, file, &problem),
    };
    let Some(command) = entry.as_ref().and_then(|entry| entry["command"].as_str()) else {
        return Check::warned(
            Section::Editors,
            file,
            &Problem::invalid("it does not mount the gateway", export),
        );
    };
    match which::which_in(command, std::env::var_os("PATH"), project) {
        Ok(_) => {
            Check::passed(Section::Editors, file, format!("mounts the gateway for {}", host.title))
        }
        Err(_) => {
            let problem = Problem::new(
                Cause::MissingProgram,
                format!("it runs {command}, which was not found"),
                export,
            );
            Check::failed(Section::Editors, file, &problem)
        }
    }
}

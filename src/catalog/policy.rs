//! The one decision on whether a tool may be used. Listing, searching and every way of calling
//! all go by it.

use super::{Source, Tool};
use crate::config::{Config, Profile};

/// Why `tool` may not be used, if it may not.
pub fn refusal<'a>(
    config: &Config,
    profile: Option<&Profile>,
    tool: &Tool,
    category: impl FnOnce() -> &'a str,
) -> Option<String> {
    let (source, name) = (&tool.item.source, &tool.item.own_name);
    let reason = if !source.config.tools.allows(name) {
        "the gateway's config forbids it"
    } else if profile.is_some_and(|profile| !profile.admits(&source.config.name, name, category)) {
        "it is not in this profile"
    } else if source.config.is_built_in()
        && profile.is_some_and(|it| !it.has_all_of(config.servers.iter().map(|it| &*it.name)))
    {
        "it reaches every server, and this profile does not"
    } else if is_read_only_mode(config, profile, source) && !tool.is_read_only {
        "only tools that are marked read-only are allowed here"
    } else if source.held.contains(name) {
        "its definition has changed, and is held until the user runs `gateway tools approve`"
    } else {
        return tool.defect.map(String::from);
    };
    Some(reason.into())
}

pub fn is_read_only_mode(config: &Config, profile: Option<&Profile>, source: &Source) -> bool {
    config.read_only
        || source.config.tools.read_only
        || profile.is_some_and(|profile| profile.read_only)
}

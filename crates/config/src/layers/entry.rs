//! Laying one layer's entry for a server over those below it.

use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::document::Written;

/// What an outer folder says of a server's name holds in the folders below it, whatever they run
/// under that name.
pub(super) const LASTING_GUARDS: [&str; 3] = ["denyTools", "allowTools", "readOnly"];

/// What all the layers together say about one server, or one layer about the orchestrator.
#[derive(Clone, Debug, Default)]
pub struct Layered {
    pub written: Written,
    /// What its relative paths start from.
    pub base: PathBuf,
    /// Whether an approved part of it has been edited or removed, so that its guards are not known.
    pub is_edited: bool,
}

impl Layered {
    pub fn says_what_to_run(&self) -> bool {
        says_what_to_run(&self.written.fields)
    }

    /// An entry that says what to run starts afresh, so that it never receives secrets that
    /// were meant for another program. Any other entry adjusts the one below it.
    pub(super) fn overlay(&mut self, upper: Self) {
        if upper.says_what_to_run() || self.written.place.is_empty() {
            *self = upper;
        } else {
            self.adjust(upper);
        }
    }

    /// What is left of an outer folder's entry when an inner folder's replaces it.
    pub(super) fn lasting_part(mut self) -> Self {
        self.written.fields.retain(|key, _| LASTING_GUARDS.contains(&&**key));
        // A folder that was never approved has no guards in force, and cannot stop anything.
        self.written.mistake.take_if(|it| it.is_untrusted() && !self.is_edited);
        self
    }

    pub(super) fn adjust(&mut self, upper: Self) {
        overlay_fields(&mut self.written.fields, upper.written.fields);
        self.written.mistake = self.written.mistake.take().or(upper.written.mistake);
        self.is_edited |= upper.is_edited;
    }
}

pub fn says_what_to_run(fields: &Map<String, Value>) -> bool {
    ["command", "url", "registry"].iter().any(|key| fields.contains_key(*key))
}

/// Objects such as `env` merge key by key, and denials add up. Anything else is replaced.
pub fn overlay_fields(lower: &mut Map<String, Value>, upper: Map<String, Value>) {
    for (key, value) in upper {
        match (lower.get_mut(&key), value) {
            (Some(Value::Object(below)), Value::Object(mut above)) => {
                // The upper layer's keys come first, because the first pattern to match wins.
                below.retain(|name, _| !above.contains_key(name));
                above.append(below);
                *below = above;
            }
            (Some(Value::Array(below)), Value::Array(above)) if key == "denyTools" => {
                below.extend(above)
            }
            (Some(_), Value::Null) if key == "denyTools" => {}
            (_, value) => drop(lower.insert(key, value)),
        }
    }
}

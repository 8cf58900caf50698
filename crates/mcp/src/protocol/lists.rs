//! The lists that a server can offer. Everything that handles one is driven by this table.

use serde::{Deserialize, Serialize};

use super::extension;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ListKind {
    Tools,
    Prompts,
    Resources,
    Templates,
    Skills,
}

pub struct ListFacts {
    pub method: &'static str,
    /// The member of the result that holds the items.
    pub items: &'static str,
    /// The member of an item that identifies it.
    pub identifier: &'static str,
    /// Where a server declares the list among its capabilities.
    pub capability: &'static [&'static str],
    /// The notification of a change, and the flag that asks a modern server for it.
    pub change: Option<(&'static str, &'static str)>,
}

impl ListKind {
    pub const ALL: [Self; 5] =
        [Self::Tools, Self::Prompts, Self::Resources, Self::Templates, Self::Skills];

    pub fn of_method(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.facts().method == method)
    }

    pub fn facts(self) -> ListFacts {
        let resources = Some(("notifications/resources/list_changed", "resourcesListChanged"));
        let (method, items, identifier, capability, change): (_, _, _, &[_], _) = match self {
            Self::Tools => {
                let change = Some(("notifications/tools/list_changed", "toolsListChanged"));
                ("tools/list", "tools", "name", &["tools"], change)
            }
            Self::Prompts => {
                let change = Some(("notifications/prompts/list_changed", "promptsListChanged"));
                ("prompts/list", "prompts", "name", &["prompts"], change)
            }
            Self::Resources => ("resources/list", "resources", "uri", &["resources"], resources),
            Self::Templates => {
                let method = "resources/templates/list";
                (method, "resourceTemplates", "uriTemplate", &["resources"], resources)
            }
            Self::Skills => {
                ("skills/list", "skills", "uri", &["extensions", extension::SKILLS], None)
            }
        };
        ListFacts { method, items, identifier, capability, change }
    }
}

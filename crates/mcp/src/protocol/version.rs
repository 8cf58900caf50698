//! MCP's revisions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum Version {
    #[serde(rename = "2024-11-05")]
    Nov2024,
    #[serde(rename = "2025-03-26")]
    Mar2025,
    #[serde(rename = "2025-06-18")]
    Jun2025,
    #[serde(rename = "2025-11-25")]
    Nov2025,
    #[serde(rename = "2026-07-28")]
    Jul2026,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Generation {
    /// Opens a session with `initialize`, and either side may send requests.
    Legacy,
    /// Stateless: each request says who is asking, and only clients send requests.
    Modern,
}

impl Version {
    /// Newest first.
    pub const ALL: [Self; 5] =
        [Self::Jul2026, Self::Nov2025, Self::Jun2025, Self::Mar2025, Self::Nov2024];

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|version| version.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Nov2024 => "2024-11-05",
            Self::Mar2025 => "2025-03-26",
            Self::Jun2025 => "2025-06-18",
            Self::Nov2025 => "2025-11-25",
            Self::Jul2026 => "2026-07-28",
        }
    }

    pub fn generation(self) -> Generation {
        if self.is_modern() { Generation::Modern } else { Generation::Legacy }
    }

    pub fn is_modern(self) -> bool {
        self >= Self::Jul2026
    }
}

impl Generation {
    pub fn latest(self) -> Version {
        match self {
            Self::Legacy => Version::Nov2025,
            Self::Modern => Version::Jul2026,
        }
    }

    #[must_use]
    pub fn other(self) -> Self {
        match self {
            Self::Legacy => Self::Modern,
            Self::Modern => Self::Legacy,
        }
    }
}

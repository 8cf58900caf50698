//! The journal's entry for one worker, or one pass of the checks, in one visit to a step.

use std::ops::Add;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    pub visit: u32,
    pub step: String,
    /// Tells apart the records of one visit.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub label: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub state: StepState,
    /// What it is doing, or how it ended.
    pub detail: String,
    /// In milliseconds since 1970.
    pub started_at: u64,
    pub ended_at: Option<u64>,
    pub usage: Usage,
    /// What the engine needs so as not to do it again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Value>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepState {
    #[default]
    Running,
    Passed,
    Failed,
    Skipped,
}

/// As its worker reports it, which some do only in part.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Usage {
    pub turns: u32,
    /// All tokens but those of the output, cached or not.
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub cost: f64,
    /// In percent. Of a sum, the highest.
    pub context_fill: u64,
}

impl Record {
    pub fn name(&self) -> String {
        format!("{} {}", self.step, self.label).trim_end().into()
    }
}

impl Usage {
    pub fn total<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        records.into_iter().fold(Self::default(), |sum, record| sum + record.usage)
    }

    pub fn tokens(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            turns: self.turns.saturating_add(other.turns),
            input: self.input.saturating_add(other.input),
            output: self.output.saturating_add(other.output),
            cache_read: self.cache_read.saturating_add(other.cache_read),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            cost: self.cost + other.cost,
            context_fill: self.context_fill.max(other.context_fill),
        }
    }
}

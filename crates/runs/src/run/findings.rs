//! What reviewers found, merged and ranked by how many of them agree.

use std::cmp::Reverse;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Findings this close in one file are about the same thing, as are those worded this much alike.
const NEARBY_LINES: u32 = 3;
const SIMILAR_WORDING: f64 = 0.6;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub file: String,
    /// In the file as it is now.
    #[serde(default)]
    pub line: u32,
    pub severity: Severity,
    pub issue: String,
    /// The input or state, and the wrong result that it gives.
    #[serde(default)]
    pub failure: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Minor,
    Major,
    Blocker,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Merged {
    #[serde(flatten)]
    pub finding: Finding,
    pub agreement: usize,
}

/// Of several reviewers' findings, one that stands alone is kept only if it names a failure.
pub fn merge(reviews: &[&[Finding]]) -> Vec<Merged> {
    let mut groups: Vec<Vec<(usize, &Finding)>> = Vec::new();
    for (reviewer, findings) in reviews.iter().enumerate() {
        for finding in *findings {
            let fits = |group: &&mut Vec<(usize, &Finding)>| {
                group.iter().all(|it| it.0 != reviewer) && group[0].1.resembles(finding)
            };
            match groups.iter_mut().find(fits) {
                Some(group) => group.push((reviewer, finding)),
                None => groups.push(vec![(reviewer, finding)]),
            }
        }
    }
    let merge_group = |group: Vec<(usize, &Finding)>| {
        let mut finding =
            group.iter().map(|it| it.1).max_by_key(|it| (it.severity, it.failure.len()))?.clone();
        // Two faults can share a line, so no wording is dropped.
        let wordings: indexmap::IndexSet<_> = group.iter().map(|it| it.1.issue.as_str()).collect();
        finding.issue = Vec::from_iter(wordings).join(" / ");
        let is_kept = reviews.len() == 1 || group.len() > 1 || !finding.failure.trim().is_empty();
        is_kept.then_some(Merged { finding, agreement: group.len() })
    };
    let mut merged: Vec<_> = groups.into_iter().filter_map(merge_group).collect();
    merged.sort_by_key(|it| Reverse((it.agreement, it.finding.severity)));
    merged
}

impl Finding {
    fn resembles(&self, other: &Self) -> bool {
        let is_nearby =
            self.line != 0 && other.line != 0 && self.line.abs_diff(other.line) <= NEARBY_LINES;
        self.file.trim_start_matches("./") == other.file.trim_start_matches("./")
            && (is_nearby || strsim::sorensen_dice(&self.issue, &other.issue) >= SIMILAR_WORDING)
    }
}

impl fmt::Display for Merged {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Finding { file, line, severity, issue, failure } = &self.finding;
        severity.serialize(&mut *out)?;
        let line = if *line == 0 { String::new() } else { format!(":{line}") };
        let agreement =
            if self.agreement > 1 { format!(", {} agree", self.agreement) } else { String::new() };
        write!(out, "{agreement}, {file}{line}: {}", format!("{issue} {failure}").trim())
    }
}

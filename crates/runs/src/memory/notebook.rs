//! What is remembered of a project outside it, in the state folder. This is a stored format.

use std::collections::VecDeque;
use std::time::Duration;

use gateway_base::clock;
use serde::{Deserialize, Serialize};

use super::Claim;

pub const FORMAT_VERSION: u32 = 1;
const MAX_NOTES: usize = 200;
/// Each is verified again at every consolidation.
const MAX_PROVISIONAL: usize = 50;
const SUMMARY_LIFE: Duration = Duration::from_hours(7 * 24);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notebook {
    pub version: u32,
    /// Kept after their promotion too: a command is never taken from a file that came with the project.
    pub claims: Vec<Filed>,
    /// Notable results of tools, oldest first.
    pub observations: VecDeque<String>,
    /// For `AGENTS.md`.
    pub suggestions: VecDeque<String>,
    pub summary: Option<Summary>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Filed {
    #[serde(flatten)]
    pub claim: Claim,
    pub standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Provisional,
    Promoted,
}

/// Of the last run.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    /// In milliseconds since 1970.
    pub at: u64,
    pub text: String,
}

impl Notebook {
    pub fn file(&mut self, claim: Claim) {
        if claim.verify.is_some()
            && !self
                .claims
                .iter()
                .any(|it| it.claim.text == claim.text && it.claim.verify == claim.verify)
        {
            self.claims.retain(|it| it.claim.text != claim.text);
            self.claims.push(Filed { claim, standing: Standing::Provisional });
            let is_provisional = |it: &Filed| it.standing == Standing::Provisional;
            let mut left = self.claims.iter().filter(|it| is_provisional(it)).count();
            self.claims.retain(|it| {
                let is_dropped = is_provisional(it) && left > MAX_PROVISIONAL;
                left -= usize::from(is_dropped);
                !is_dropped
            });
        }
    }

    pub fn fresh_summary(&self) -> Option<String> {
        let is_fresh = |summary: &&Summary| {
            u128::from(clock::now().saturating_sub(summary.at)) < SUMMARY_LIFE.as_millis()
        };
        self.summary.as_ref().filter(is_fresh).map(|summary| summary.text.clone())
    }
}

/// Adds to a list that forgets its oldest.
pub fn note(list: &mut VecDeque<String>, text: String) {
    list.retain(|old| *old != text);
    list.push_back(text);
    list.drain(..list.len().saturating_sub(MAX_NOTES));
}

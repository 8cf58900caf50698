//! Giving each tool a category: the config's, else the registry's, else the likeliest.

use std::sync::Arc;

use gateway_config::data::{CATEGORIES, OTHER_CATEGORY};

use super::Tool;
use super::words::Vocabulary;

/// What a keyword counts for in a server's name, a tool's name and a tool's description.
const SERVER_WEIGHT: f32 = 4.0;
const NAME_WEIGHT: f32 = 3.0;
const DESCRIPTION_WEIGHT: f32 = 1.0;
/// How far a tool follows the others of its server, which usually share its subject.
const SIBLING_WEIGHT: f32 = 2.0;
/// Evidence below this is chance.
const MIN_SCORE: f32 = 1.5;

/// One category for each tool. The tools of a server are next to each other.
pub fn assign(tools: &[Tool]) -> Vec<String> {
    let mut keywords = None;
    let mut assigned = Vec::with_capacity(tools.len());
    for siblings in tools.chunk_by(|a, b| Arc::ptr_eq(&a.item.source, &b.item.source)) {
        let mut inferred = None;
        let mut infer = || keywords.get_or_insert_with(Keywords::new).infer(siblings);
        assigned.extend(siblings.iter().enumerate().map(|(position, tool)| {
            let given = tool.item.source.config.tools.category_of(&tool.item.own_name);
            given.unwrap_or_else(|| inferred.get_or_insert_with(&mut infer)[position]).to_owned()
        }));
    }
    assigned
}

struct Keywords {
    /// The keywords, and then the other words that were met, so that each is stemmed only once.
    vocabulary: Vocabulary,
    /// For each keyword, the category that it suggests.
    categories: Vec<usize>,
}

impl Keywords {
    fn new() -> Self {
        let (mut vocabulary, mut categories) = (Vocabulary::new(), Vec::new());
        for (position, category) in CATEGORIES.values().enumerate() {
            vocabulary.learn(&category.keywords);
            categories.resize(vocabulary.len(), position);
        }
        Self { vocabulary, categories }
    }

    fn infer(&mut self, siblings: &[Tool]) -> Vec<&'static str> {
        let mut evidence = |texts: &[(&str, f32)]| {
            let mut scores = vec![0.0; CATEGORIES.len()];
            for &(text, weight) in texts {
                let mut terms = self.vocabulary.learn(text);
                terms.retain(|&term| (term as usize) < self.categories.len());
                terms.sort_unstable();
                terms.dedup();
                terms.iter().for_each(|&term| scores[self.categories[term as usize]] += weight);
            }
            scores
        };
        let own: Vec<_> = (siblings.iter().map(|tool| &tool.item))
            .map(|it| {
                evidence(&[(&it.own_name, NAME_WEIGHT), (&it.description(), DESCRIPTION_WEIGHT)])
            })
            .collect();
        let mut shared = evidence(&[(&siblings[0].item.source.server.name, SERVER_WEIGHT)]);
        for scores in &own {
            let share = SIBLING_WEIGHT / siblings.len() as f32;
            shared.iter_mut().zip(scores).for_each(|(shared, score)| *shared += share * score);
        }
        let likeliest = |scores: &Vec<f32>| {
            let totals = scores.iter().zip(&shared).map(|(own, shared)| own + shared);
            let best = totals.zip(CATEGORIES.keys()).rev().max_by(|a, b| a.0.total_cmp(&b.0));
            best.filter(|&(score, _)| score >= MIN_SCORE).map_or(OTHER_CATEGORY, |(_, name)| name)
        };
        own.iter().map(likeliest).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::words::FILLERS;

    #[test]
    fn no_filler_suggests_a_category() {
        let Keywords { mut vocabulary, categories } = Keywords::new();
        assert!(vocabulary.learn(FILLERS).iter().all(|&term| term as usize >= categories.len()));
    }
}

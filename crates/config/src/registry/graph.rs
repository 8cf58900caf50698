//! The knowledge graph of the `memory` server: one entity or relation on each line.

use serde::{Deserialize, Serialize};

#[derive(Default)]
pub struct Graph {
    records: Vec<Record>,
    /// Lines that are no record, such as one that a crash cut short.
    pub other_lines: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub enum Record {
    Entity {
        name: String,
        #[serde(default)]
        entity_type: String,
        #[serde(default)]
        observations: Vec<String>,
    },
    Relation {
        from: String,
        to: String,
        relation_type: String,
    },
}

impl Graph {
    pub fn parse(bytes: &[u8]) -> Self {
        let mut graph = Self::default();
        let text = String::from_utf8_lossy(bytes);
        for line in text.trim_start_matches('\u{feff}').lines() {
            match serde_json::from_str(line) {
                Ok(record) => graph.records.push(record),
                Err(_) if line.trim().is_empty() => {}
                Err(_) => graph.other_lines.push(line.into()),
            }
        }
        graph
    }

    /// The smallest records that add up to it, each of which a user can delete by itself.
    pub fn facts(&self) -> Vec<Record> {
        let mut facts = Vec::new();
        for record in &self.records {
            let Record::Entity { name, entity_type, observations } = record else {
                facts.push(record.clone());
                continue;
            };
            let entity = |observations| Record::Entity {
                name: name.clone(),
                entity_type: entity_type.clone(),
                observations,
            };
            facts.push(entity(Vec::new()));
            facts.extend(observations.iter().map(|it| entity(vec![it.clone()])));
        }
        facts
    }

    /// The server knows an entity by its name alone, so namesakes become one.
    pub fn add(&mut self, new: Record) {
        if let Record::Entity { name: new_name, entity_type: new_type, observations: more } = &new {
            for record in &mut self.records {
                if let Record::Entity { name, entity_type, observations } = record
                    && name == new_name
                {
                    let mut more = more.clone();
                    if new_type != entity_type && !new_type.is_empty() {
                        more.push(format!("Also recorded with the type {new_type}"));
                    }
                    more.retain(|observation| !observations.contains(observation));
                    observations.extend(more);
                    return;
                }
            }
        }
        if !self.records.contains(&new) {
            self.records.push(new);
        }
    }

    pub fn text(&self) -> String {
        let records = self.records.iter().map(Record::line);
        Vec::from_iter(records.chain(self.other_lines.iter().cloned())).join("\n")
    }
}

impl Record {
    pub fn line(&self) -> String {
        serde_json::to_string(self).expect("it holds only text")
    }
}

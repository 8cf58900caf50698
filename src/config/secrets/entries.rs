//! Finding, masking and replacing the secrets that are written out in a config.

use serde_json::{Map, Value};

use super::{Certainty, Redactor, is_distinctive, is_secret};
use crate::editor::each_text;

/// The redactor for the literal values of an entry as it is written.
pub fn written_in(entry: &Value) -> Redactor {
    let mut redactor = Redactor::default();
    let is_literal = |text: &&str| !text.contains("${") && !text.contains("{env:");
    let texts = entry["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
    texts.clone().for_each(|text| redactor.note_parts(text));
    redactor.note_arguments(texts.map(|text| Some(text).filter(is_literal).unwrap_or_default()));
    redactor.note_parts(entry["url"].as_str().unwrap_or_default());
    for (name, value) in
        ["env", "headers", "oauth"].iter().filter_map(|key| entry[key].as_object()).flatten()
    {
        match value.as_str() {
            Some(value) if is_literal(&value) && is_secret(name, value) => {
                redactor.note(name, value)
            }
            value => redactor.note_parts(value.unwrap_or_default()),
        }
    }
    let hooks = entry["hooks"]
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(_, groups)| groups.as_array());
    let hooks = hooks.flatten().filter_map(|group| group["hooks"].as_array()).flatten();
    let profiles = entry["profiles"].as_object().into_iter().flat_map(|profiles| profiles.values());
    for part in hooks.chain(profiles) {
        redactor.values.extend(written_in(part).values);
        ["token", "apiKey"]
            .iter()
            .for_each(|key| redactor.note(key, part[key].as_str().unwrap_or_default()));
    }
    redactor.values.retain(|(value, _)| is_literal(&value.expose()));
    redactor
}

/// An entry or the settings, without the secrets that are written out in it.
pub fn masked(written: &Value) -> Value {
    let mut masked = written.as_object().cloned().unwrap_or_default();
    let redactor = written_in(written);
    masked
        .values_mut()
        .for_each(|value| each_text(value, "", &mut |_, text| *text = redactor.redact(text)));
    masked.into()
}

/// Replaces each credential that is written out in an entry with what `replace` gives for its
/// label and its value.
pub fn replace_in(entry: &mut Map<String, Value>, mut replace: impl FnMut(&str, &str) -> String) {
    let found = written_in(&entry.clone().into());
    let mut secrets: Vec<_> = found
        .values
        .iter()
        .filter(|(_, as_)| *as_ == Certainty::Secret)
        .map(|(it, _)| it.expose())
        .collect();
    // `Bearer` stays in the header, where people expect to see it.
    secrets.retain(|secret| {
        !["bearer ", "basic ", "token "]
            .iter()
            .any(|scheme| secret.to_lowercase().starts_with(scheme))
    });
    for (key, value) in entry
        .iter_mut()
        .filter(|(key, _)| ["args", "env", "url", "headers", "oauth"].contains(&key.as_str()))
    {
        each_text(value, "secret", &mut |label, text| {
            // A short password may also be a word in a package's name.
            let is_meant = |secret: &str, text: &str| {
                is_distinctive(secret)
                    || text == secret
                    || text.contains(&format!("={secret}"))
                    || text.contains(&format!(":{secret}@"))
            };
            for secret in &secrets {
                if text.contains(secret) && is_meant(secret, text) {
                    let in_url = format!(":{secret}@");
                    let label = if key == "headers" && label.eq_ignore_ascii_case("authorization") {
                        "token"
                    } else {
                        label
                    };
                    let placeholder = replace(label, secret);
                    *text = if text.contains(&in_url) {
                        text.replace(&in_url, &format!(":{placeholder}@"))
                    } else {
                        text.replace(secret, &placeholder)
                    };
                }
            }
        });
    }
}

/// An entry on one line, for a person to approve.
///
/// Only single words are masked, so that a command cannot hide behind a secret-looking name.
pub fn outline(entry: &Value) -> String {
    let mut redactor = written_in(entry);
    let is_word = |text: &str| !text.contains([' ', ';', '|', '&', '$', '`', '(']);
    redactor.values.retain(|(value, _)| is_word(value.expose()));
    let fields = entry.as_object().into_iter().flatten().map(|(key, value)| {
        let shown = value.to_string();
        format!("{key} {}", if key == "command" { shown } else { redactor.redact(&shown) })
    });
    fields.collect::<Vec<_>>().join(", ")
}

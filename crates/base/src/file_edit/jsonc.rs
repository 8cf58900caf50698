//! JSON with comments and trailing commas: read with located errors, and edited in place.

use std::path::Path;

use jsonc_parser::common::Ranged;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use serde_json::Value;

use super::Change;
use crate::problem::{Problem, Result};

/// The parser's defaults would also accept missing commas and quotes, which no host does.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// The text of a file, which can say where in it something is.
pub struct Source<'a> {
    path: &'a Path,
    text: &'a str,
    line_starts: Vec<usize>,
}

impl<'a> Source<'a> {
    pub fn new(path: &'a Path, text: &'a str) -> Self {
        let breaks = memchr::memchr_iter(b'\n', text.as_bytes()).map(|index| index + 1);
        Self { path, text, line_starts: std::iter::once(0).chain(breaks).collect() }
    }

    /// The members of the top-level object. An empty file has none.
    pub fn members(&self) -> Result<Vec<ast::ObjectProp<'a>>> {
        let refuse = |place: String, reason: &dyn std::fmt::Display| {
            Problem::invalid(format!("{place}: {reason}"), "Correct the JSON at that place.")
        };
        let parsed = jsonc_parser::parse_to_ast(self.text, &CollectOptions::default(), &SYNTAX)
            .map_err(|error| refuse(self.place_at(error.range().start), error.kind()))?;
        match parsed.value {
            None => Ok(Vec::new()),
            Some(ast::Value::Object(object)) => Ok(object.properties),
            Some(other) => Err(refuse(self.place(&other), &"expected an object, in braces")),
        }
    }

    /// `file:line:column`
    pub fn place(&self, node: &impl Ranged) -> String {
        self.place_at(node.start())
    }

    pub(super) fn place_at(&self, offset: usize) -> String {
        let line = self.line_starts.partition_point(|&start| start <= offset);
        let column = self.text[self.line_starts[line - 1]..offset].chars().count() + 1;
        format!("{}:{line}:{column}", self.path.display())
    }
}

pub fn parse(path: &Path, text: &str) -> Result<Value> {
    let members = Source::new(path, text).members()?.into_iter();
    Ok(members.map(|member| (member.name.into_string(), Value::from(member.value))).collect())
}

/// Sets or removes members of the object that `parents` lead to.
pub fn edit(text: &str, parents: &[&str], changes: &[Change]) -> Option<String> {
    let root = CstRootNode::parse(text, &SYNTAX).ok()?;
    let object = parents
        .iter()
        .try_fold(root.object_value_or_set(), |it, key| it.object_value_or_create(key))?;
    for &(key, value) in changes {
        match (object.get(key), value) {
            (Some(member), Some(value)) => member.set_value(input(value)),
            (None, Some(value)) => drop(object.append(key, input(value))),
            (member, None) => member?.remove(),
        }
    }
    Some(root.to_string())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => CstInputValue::Object(
            members.iter().map(|(key, value)| (key.clone(), input(value))).collect(),
        ),
    }
}

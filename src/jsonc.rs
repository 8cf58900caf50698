//! JSON with comments and trailing commas: located errors, and edits that spare other bytes.

use std::path::{Path, PathBuf};

use jsonc_parser::common::Ranged;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use serde_json::Value;

use crate::files;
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

    fn place_at(&self, offset: usize) -> String {
        let line = self.line_starts.partition_point(|&start| start <= offset);
        let column = self.text[self.line_starts[line - 1]..offset].chars().count() + 1;
        format!("{}:{line}:{column}", self.path.display())
    }
}

/// A file that is being changed.
pub struct Editor {
    path: PathBuf,
    original: String,
    root: CstRootNode,
}

impl Editor {
    /// Opens a file, or an empty one if it does not exist. A broken one is refused.
    pub fn open(path: &Path) -> Result<Self> {
        let text = String::from_utf8(files::read(path)?.unwrap_or_default()).map_err(|_| {
            Problem::invalid(format!("{} is not UTF-8", path.display()), "Save it as UTF-8.")
        })?;
        Self::new(path, text)
    }

    pub fn new(path: &Path, original: String) -> Result<Self> {
        let text = original.trim_start_matches(BOM);
        Source::new(path, text).members()?;
        let root = CstRootNode::parse(text, &SYNTAX).expect("it has just been parsed");
        Ok(Self { path: path.to_owned(), original, root })
    }

    pub fn get(&self, keys: &[&str]) -> Option<Value> {
        let mut node = self.root.value()?;
        for key in keys {
            node = node.as_object()?.get(key)?.value()?;
        }
        node.to_serde_value()
    }

    /// Sets the member that `keys` lead to, making the objects on the way.
    pub fn set(&self, keys: &[&str], value: &Value) -> Result<()> {
        let (last, parents) = keys.split_last().expect("a member has a name");
        let mut object = self.root.object_value_or_set();
        for key in parents {
            self.refuse_repeats(&object, key)?;
            object = object.object_value_or_create(key).ok_or_else(|| {
                self.refusal(key, "is not an object", "Make it an object, in braces.")
            })?;
        }
        self.refuse_repeats(&object, last)?;
        match object.get(last) {
            Some(member) if member.to_serde_value().as_ref() == Some(value) => {}
            Some(member) => member.set_value(input(value)),
            None => drop(object.append(last, input(value))),
        }
        Ok(())
    }

    pub fn text(&self) -> String {
        let mark = if self.original.starts_with(BOM) { BOM } else { "" };
        format!("{mark}{}", self.root)
    }

    pub fn is_changed(&self) -> bool {
        self.text() != self.original
    }

    pub fn save(&self) -> Result<()> {
        if self.is_changed() { files::replace(&self.path, self.text().as_bytes()) } else { Ok(()) }
    }

    /// Programs disagree on which of two equal keys counts, so an edit to either may be lost.
    fn refuse_repeats(&self, object: &CstObject, key: &str) -> Result<()> {
        let members = object.properties().into_iter();
        match members.filter(|member| member.decoded_name().as_deref() == Some(key)).count() {
            0 | 1 => Ok(()),
            _ => Err(self.refusal(key, "appears twice", "Merge the two.")),
        }
    }

    fn refusal(&self, key: &str, fault: &str, hint: &str) -> Problem {
        Problem::invalid(format!("{}: `{key}` {fault}", self.path.display()), hint)
    }
}

const BOM: &str = "\u{feff}";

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

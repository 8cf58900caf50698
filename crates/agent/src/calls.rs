//! Putting streamed tool calls together, in OpenAI's two formats.
//!
//! genai goes by each piece's index alone, but compatible servers leave it out, repeat it or count
//! from 1, and some do the same with the id. So a piece is placed by all that it says.

use gateway_mcp::protocol;
use genai::chat::{ContentPart, MessageContent, StreamEnd, ToolCall};
use serde::de::IgnoredAny;
use serde_json::Value;

/// Mistral takes ids of this length only.
const ID_LENGTH: usize = 9;

/// The calls of one answer.
#[derive(Default)]
pub struct StreamedCalls(Vec<Call>);

/// A call, or a piece of one. What the stream has not said is empty.
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
}

impl StreamedCalls {
    /// Takes one event of the stream. Those of other formats have no effect.
    pub fn read(&mut self, event: &Value) {
        let pieces = event["choices"][0]["delta"]["tool_calls"].as_array();
        for piece in pieces.into_iter().flatten() {
            self.add(Call::new(piece["index"].as_u64(), &piece["id"], &piece["function"]));
        }
        let item = &event["item"];
        if event["type"] == "response.output_item.done" && item["type"] == "function_call" {
            self.add(Call::new(event["output_index"].as_u64(), &item["call_id"], item));
        }
    }

    /// Puts the calls into the answer, unless genai has found as many.
    pub fn complete(self, end: &mut StreamEnd) {
        let calls = self.into_calls();
        let found = end.captured_content.as_ref().map_or(0, |it| it.tool_calls().len());
        if calls.len() > found {
            let mut parts = end.captured_content.take().unwrap_or_default().into_parts();
            parts.retain(|part| !matches!(part, ContentPart::ToolCall(_)));
            parts.extend(calls.into_iter().map(ContentPart::ToolCall));
            end.captured_content = Some(MessageContent::from_parts(parts));
        }
    }

    fn add(&mut self, piece: Call) {
        let Some(position) = self.continued_by(&piece) else { return self.0.push(piece) };
        let call = &mut self.0[position];
        if call.id.is_empty() {
            call.id = piece.id;
        }
        if call.name.is_empty() {
            call.name = piece.name;
        }
        call.arguments += &piece.arguments;
    }

    /// The position of the call that a piece belongs to, or `None` if it begins one.
    fn continued_by(&self, piece: &Call) -> Option<usize> {
        let latest = |fits: &dyn Fn(&Call) -> bool| self.0.iter().rposition(fits);
        let by_index = latest(&|call| call.may_have_index_of(piece));
        let by_both = latest(&|call| call.may_have_index_of(piece) && call.has_id_of(piece));
        if piece.name.is_empty() {
            let by_id = by_both.or_else(|| latest(&|call| call.has_id_of(piece)));
            // Alone, a new id announces a call. Some servers make one up for each piece of arguments.
            if piece.arguments.is_empty() && !piece.id.is_empty() {
                return by_id;
            }
            return by_id.or(by_index).or(self.0.len().checked_sub(1));
        }
        let position = by_both.or(by_index)?;
        let call = &self.0[position];
        let has_other_id = !call.id.is_empty() && !piece.id.is_empty() && call.id != piece.id;
        // Some servers repeat the name in each piece.
        let is_open = call.name.is_empty() || (call.name == piece.name && !call.is_whole());
        if is_open && !has_other_id { Some(position) } else { None }
    }

    fn into_calls(self) -> Vec<ToolCall> {
        let mut calls: Vec<ToolCall> = Vec::new();
        for (position, call) in self.0.iter().enumerate() {
            let is_blank = call.name.is_empty() && call.arguments.is_empty();
            if is_blank || self.0[..position].iter().any(|earlier| call.repeats(earlier)) {
                continue;
            }
            // Each result names its call by this.
            let mut call_id = call.id.clone();
            if call_id.is_empty() || calls.iter().any(|other| other.call_id == call_id) {
                call_id = protocol::unguessable()[..ID_LENGTH].to_owned();
            }
            // Arguments that are no JSON stay text, and the model is told so.
            let fn_arguments = serde_json::from_str(&call.arguments)
                .unwrap_or_else(|_| call.arguments.as_str().into());
            let fn_name = call.name.clone();
            calls.push(ToolCall { call_id, fn_name, fn_arguments, thought_signatures: None });
        }
        calls
    }
}

impl Call {
    fn new(index: Option<u64>, id: &Value, function: &Value) -> Self {
        let text = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        Self {
            index,
            id: text(id),
            name: text(&function["name"]),
            arguments: text(&function["arguments"]),
        }
    }

    fn has_id_of(&self, other: &Self) -> bool {
        !self.id.is_empty() && self.id == other.id
    }

    fn may_have_index_of(&self, other: &Self) -> bool {
        self.index.is_none() || other.index.is_none() || self.index == other.index
    }

    fn is_whole(&self) -> bool {
        self.arguments.trim_end().ends_with('}')
            && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok()
    }

    /// Some servers end a call by sending its name again, or the whole of it.
    fn repeats(&self, earlier: &Self) -> bool {
        let says_nothing_new = if self.arguments.is_empty() {
            self.id.is_empty() || self.has_id_of(earlier)
        } else {
            self.has_id_of(earlier) && self.arguments == earlier.arguments
        };
        says_nothing_new && self.name == earlier.name && self.may_have_index_of(earlier)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use serde_json::json;

    use super::*;

    /// Each piece is `index|id|name|arguments`.
    #[track_caller]
    fn check(pieces: &[&str], expected: &[&str]) {
        let mut streamed = StreamedCalls::default();
        for piece in pieces {
            let fields: Vec<_> = piece.split('|').collect();
            let function = json!({"name": fields[2], "arguments": fields[3]});
            let index = fields[0].parse::<u64>().ok();
            let piece = json!({"index": index, "id": fields[1], "function": function});
            streamed.read(&json!({"choices": [{"delta": {"tool_calls": [piece]}}]}));
        }
        let calls = streamed.into_calls();
        let found = calls.iter().map(|call| format!("{}{}", call.fn_name, call.fn_arguments));
        assert_eq!(found.collect::<Vec<_>>(), expected, "{pieces:?}");
        let ids: HashSet<_> = calls.iter().map(|call| call.call_id.as_str()).collect();
        assert!(ids.len() == calls.len() && !ids.contains(""), "{ids:?}");
    }

    const BOTH: &[&str] = &[r#"f{"n":1}"#, r#"f{"n":2}"#];

    #[test]
    fn calls_are_told_apart_whatever_their_indexes_and_ids() {
        for [i, j] in [["0", "1"], ["1", "2"], ["0", "0"], ["", ""], ["4000000000", "7"]] {
            for [a, b] in [["a", "b"], ["a", "a"], ["", ""]] {
                let whole = [format!(r#"{i}|{a}|f|{{"n":1}}"#), format!(r#"{j}|{b}|f|{{"n":2}}"#)];
                check(&[&whole[0], &whole[1]], BOTH);
                // What the later pieces of a call say again.
                for (first, second) in [
                    ("||".to_owned(), "||".to_owned()),
                    (format!("{i}||"), format!("{j}||")),
                    (format!("{i}|{a}|"), format!("{j}|{b}|")),
                    (format!("{i}|{a}|f"), format!("{j}|{b}|f")),
                ] {
                    let pieces = [
                        format!("{i}|{a}|f|"),
                        format!(r#"{first}|{{"n""#),
                        format!("{first}|:1}}"),
                        format!("{j}|{b}|f|"),
                        format!(r#"{second}|{{"n":2}}"#),
                    ];
                    check(&pieces.each_ref().map(String::as_str), BOTH);
                }
            }
        }
    }

    #[test]
    fn interleaved_calls_are_told_apart_by_either() {
        check(&["1|a|f|", "2|b|f|", r#"1|||{"n":1}"#, r#"2|||{"n":2}"#], BOTH);
        check(&["0|a|f|", "0|b|f|", r#"0|a||{"n":1}"#, r#"0|b||{"n":2}"#], BOTH);
        check(&["|a|f|", "|b|f|", r#"|a|f|{"n":1}"#, r#"|b|f|{"n":2}"#], BOTH);
    }

    #[test]
    fn one_call_stays_one() {
        let one = &BOTH[..1];
        check(&["0|a|f|", r#"0|b||{"n""#, "0|c||:1}", "0|d||"], one);
        check(&["0|a|f|", r#"1|||{"n""#, "2|||:1}"], one);
        check(&["0|a||", "0||f|", r#"0|||{"n":1}"#], one);
        check(&[r#"0|a|f|{"n":1}"#, "0|a|f|"], one);
        check(&["0|a|f|", r#"0|||{"n":1}"#, r#"0|a|f|{"n":1}"#], one);
    }

    #[test]
    fn calls_that_are_alike_or_cut_off_are_kept() {
        check(&["0|a|f|{}", "0|b|f|{}", "0|c|g|", "0|d|g|"], &["f{}", "f{}", r#"g"""#, r#"g"""#]);
        check(&["0|a|f|{", "0|b|f|{}"], &[r#"f"{""#, "f{}"]);
    }

    #[test]
    fn responses_with_one_output_index_keep_each_call() {
        let mut streamed = StreamedCalls::default();
        for id in ["a", "b"] {
            let item =
                json!({"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"});
            streamed.read(
                &json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
            );
        }
        let ids: Vec<_> = streamed.into_calls().into_iter().map(|call| call.call_id).collect();
        assert_eq!(ids, ["a", "b"]);
    }
}

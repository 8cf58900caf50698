//! Rewriting a message for a peer on another revision. Between equals, nothing valid is touched.

use super::{Client, ListKind, LogLevel, Version, extension, meta, text_block};
use crate::wire::{Json, Object, Reply, RpcError, code};

/// Turns the parameters of a request from `client` into those for a server on `server`.
pub fn request(params: &mut Object, client: &Client, level: Option<LogLevel>, server: Version) {
    match (client.version.is_modern(), server.is_modern()) {
        (false, true) => {
            // The two generations' tasks share only their name.
            params.remove("task");
            stamp(params, client, server);
            if let Some(level) = level {
                params.edit_child("_meta", |own| own.set(meta::LOG_LEVEL, Json::of(level)));
            }
        }
        (true, false) => {
            params.remove("inputResponses");
            params.remove("requestState");
            params.edit_child("_meta", |own| {
                for key in [meta::VERSION, meta::CAPABILITIES, meta::CLIENT_INFO, meta::LOG_LEVEL] {
                    own.remove(key);
                }
            });
        }
        _ => {}
    }
}

/// Adds what every modern request must say about its sender.
pub fn stamp(params: &mut Object, client: &Client, server: Version) {
    params.edit_child("_meta", |own| {
        own.set(meta::VERSION, server.as_str());
        own.set(meta::CLIENT_INFO, client.info_for_server());
        own.set(meta::CAPABILITIES, capabilities(client, server));
    });
}

/// The client's capabilities, less those that cannot cross to the server's generation.
pub fn capabilities(client: &Client, server: Version) -> Json {
    if client.version.generation() == server.generation() {
        return client.capabilities.clone();
    }
    client.capabilities.edited(|declared| {
        declared.remove("tasks");
        declared.edit_child("extensions", |extensions| drop(extensions.remove(extension::TASKS)));
    })
}

/// Turns a server's final reply to `method` into one for a host on `host`.
pub fn reply(reply: Reply, method: &str, server: Version, host: Version) -> Reply {
    match (reply, server.is_modern(), host.is_modern()) {
        (Ok(result), false, true) => Ok(result.edited(|result| modernise(result, method))),
        // Its absence means `complete`, but some hosts reject that.
        (Ok(result), true, true) if !result.mentions("resultType") => {
            Ok(result.edited(|result| modernise(result, method)))
        }
        (Ok(result), true, false) => Ok(downgrade(result.edited(strip_modern), host)),
        (Ok(result), false, false) if host < server => Ok(downgrade(result, host)),
        (Err(error), false, true) if error.code() == code::RESOURCE_NOT_FOUND => {
            Err(error.with("code", Json::of(code::INVALID_PARAMS)))
        }
        // These are about the server's hop. A host would take them to mean that its own request
        // was never read, and send it again.
        (Err(error), _, true)
            if matches!(error.code(), code::HEADER_MISMATCH | code::UNSUPPORTED_VERSION) =>
        {
            Err(error.with("code", Json::of(code::INTERNAL_ERROR)))
        }
        (reply, ..) => reply,
    }
}

/// Adds what a modern host requires of a result. A legacy server promised no freshness.
pub fn modernise(result: &mut Object, method: &str) {
    let mut supply = |key, value: Json| {
        if result.get(key).is_none() {
            result.set(key, value);
        }
    };
    supply("resultType", "complete".into());
    if ListKind::of_method(method).is_some()
        || matches!(method, "resources/read" | "server/discover" | "skills/get")
    {
        supply("ttlMs", 0_u64.into());
        supply("cacheScope", "private".into());
    }
}

fn strip_modern(result: &mut Object) {
    for key in ["resultType", "ttlMs", "cacheScope"] {
        result.remove(key);
    }
    if result.child("_meta").get(meta::SERVER_INFO).is_some() {
        result.edit_child("_meta", |own| drop(own.remove(meta::SERVER_INFO)));
    }
    if result.get("structuredContent").is_some_and(|value| !value.is_object()) {
        let value = result.remove("structuredContent").unwrap_or(Json::NULL);
        let mut content: Vec<_> = result.get("content").into_iter().flat_map(Json::items).collect();
        // Servers are asked to repeat structured content as text, and most do.
        if !content.iter().any(|block| block.get("text").is_some()) {
            content.push(text_block(value.raw()));
        }
        result.set("content", Json::array_of(content));
    }
}

/// Replaces the kinds of content that an older host would reject the whole result for.
fn downgrade(result: Json, host: Version) -> Json {
    if host >= Version::Jun2025 || !(result.mentions("resource_link") || result.mentions("audio")) {
        return result;
    }
    map_content(&result, |block| {
        let fields = block.object().unwrap_or_default();
        let field = |key| fields.get(key).cloned();
        match fields.text("type").as_deref() {
            Some("resource_link") => text_block(block.raw()),
            Some("audio") if host < Version::Mar2025 => {
                let resource = Object::new()
                    .with("uri", "audio:content")
                    .with_some("mimeType", field("mimeType"))
                    .with_some("blob", field("data"));
                Object::new().with("type", "resource").with("resource", resource).into()
            }
            _ => block.clone(),
        }
    })
}

/// Applies `change` to each content block of a tool's or a prompt's result. A result in which
/// nothing changes keeps its exact bytes.
pub fn map_content(result: &Json, change: impl Fn(&Json) -> Json) -> Json {
    let changed = std::cell::Cell::new(false);
    let change = |block: &Json| {
        let new = change(block);
        changed.set(changed.get() || new != *block);
        new
    };
    let edited = result.edited(|result| {
        result.update("content", |blocks| Json::array_of(blocks.items().map(|b| change(&b))));
        result.update("messages", |messages| {
            let edit = |message: Json| message.edited(|message| message.update("content", change));
            Json::array_of(messages.items().map(edit))
        });
    });
    if changed.get() { edited } else { result.clone() }
}

/// The questions of an `input_required` result, or `None` for any other result.
pub fn questions_in(result: &Json) -> Option<(Object, Option<Json>)> {
    let mut result = result.mentions("input_required").then(|| result.object())??;
    (result.text("resultType")? == "input_required")
        .then(|| (result.child("inputRequests"), result.remove("requestState")))
}

/// A legacy server's questions as the result that puts them to a modern host.
pub fn input_required<'a>(
    questions: impl IntoIterator<Item = (&'a str, Object)>,
    state: Option<&str>,
) -> Json {
    let mut requests = Object::new();
    for (index, (method, mut params)) in questions.into_iter().enumerate() {
        params.remove("elicitationId");
        params.remove("task");
        let request = Object::new().with("method", method).with("params", params);
        requests = requests.with(&question_key(index), request);
    }
    let result = Object::new().with("resultType", "input_required");
    result.with("inputRequests", requests).with_some("requestState", state).into()
}

pub fn question_key(index: usize) -> String {
    format!("question-{}", index + 1)
}

/// The pages that a legacy server wants the user to visit first, as a modern result.
pub fn required_visits(error: &RpcError) -> Option<Json> {
    let visits = error.0.at(&["data", "elicitations"])?;
    let questions =
        visits.items().filter_map(|visit| Some(("elicitation/create", visit.object()?)));
    (error.code() == code::URL_ELICITATION_REQUIRED).then(|| input_required(questions, None))
}

/// Turns a modern server's question into the parameters of a request to a legacy host.
pub fn legacy_question(mut params: Object) -> Object {
    if params.text("mode").as_deref() == Some("url") && params.get("elicitationId").is_none() {
        params.set("elicitationId", super::unguessable());
    }
    params
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::protocol::Generation;

    fn crossing(result: Value, method: &str, server: Version, host: Version) -> Value {
        let translated = reply(Ok(result.into()), method, server, host);
        translated.unwrap().decode().unwrap()
    }

    #[test]
    fn between_equals_not_a_byte_changes() {
        let raw = r#"{ "content":[], "n":1.0e400, "resultType":"complete" }"#;
        for version in [Generation::Legacy.latest(), Generation::Modern.latest()] {
            let result = Json::parse(raw.into()).unwrap();
            assert_eq!(reply(Ok(result), "tools/call", version, version).unwrap().raw(), raw);
        }
    }

    #[test]
    fn a_legacy_list_promises_a_modern_host_nothing_and_loses_that_on_the_way_back() {
        let legacy = Generation::Legacy.latest();
        let modern = Generation::Modern.latest();
        let listed = crossing(json!({"tools": []}), "tools/list", legacy, modern);
        let expected =
            json!({"tools": [], "resultType": "complete", "ttlMs": 0, "cacheScope": "private"});
        assert_eq!(listed, expected);
        assert_eq!(crossing(listed, "tools/list", modern, legacy), json!({"tools": []}));
    }

    #[test]
    fn structured_content_that_is_no_object_reaches_a_legacy_host_as_text() {
        let result = json!({"content": [], "structuredContent": [1, 2]});
        assert_eq!(
            crossing(
                result,
                "tools/call",
                Generation::Modern.latest(),
                Generation::Legacy.latest()
            ),
            json!({"content": [{"type": "text", "text": "[1,2]"}]})
        );
    }
}

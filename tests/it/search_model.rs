//! Search by meaning, with a model of a few words.

use serde_json::json;

use crate::assert_contains;
use crate::support::*;

/// `[UNK]` is close to every word, so that a search goes wrong unless it is left out.
const WORDS: [(&str, [f32; 2]); 8] = [
    ("##s", [0.0, 0.0]),
    ("[UNK]", [1.0, 1.0]),
    ("[CLS]", [0.0, 0.0]),
    ("[SEP]", [0.0, 0.0]),
    ("car", [1.0, 0.0]),
    ("automobile", [1.0, 0.0]),
    ("dog", [0.0, 1.0]),
    ("puppy", [0.0, 1.0]),
];

/// A length-delimited field of a protocol buffer.
fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let (content, length) = (content.as_ref(), content.as_ref().len());
    [&[number << 3 | 2, length as u8 | 0x80, (length >> 7) as u8], content].concat()
}

/// An ONNX graph that looks each token up in a table.
fn write_model(sandbox: &Sandbox) {
    let values: Vec<_> = WORDS.iter().flat_map(|it| it.1).flat_map(f32::to_le_bytes).collect();
    let shape_and_type = vec![8, WORDS.len() as u8, 8, 2, 16, 1];
    let table = [shape_and_type, field(8, "table"), field(9, values)].concat();
    let node = [field(1, "table"), field(1, "input_ids"), field(2, "out"), field(4, "Gather")];
    let graph = [
        field(1, node.concat()),
        field(5, table),
        field(11, field(1, "input_ids")),
        field(12, field(1, "out")),
    ];
    sandbox.write("home/model/model.onnx", [vec![8, 8], field(7, graph.concat())].concat());
    let vocabulary: serde_json::Value = WORDS.iter().zip(0..).map(|(it, id)| (it.0, id)).collect();
    let tokenizer = json!({
        "normalizer": {"type": "BertNormalizer", "lowercase": true},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", "vocab": vocabulary},
    });
    sandbox.write("home/model/tokenizer.json", tokenizer.to_string());
}

fn with_model() -> Sandbox {
    let sandbox = Sandbox::new();
    let mock = sandbox.mock("mock", json!({"tools": [tool("walk_dog"), tool("wash_car")]}));
    let servers = json!({"mock": mock.entry(), "gateway": {"enabled": false}, "orchestrator": {"enabled": false}});
    sandbox.config(json!({"searchModel": "~/model", "mcpServers": servers}));
    write_model(&sandbox);
    sandbox
}

#[test]
fn a_tool_is_found_by_meaning_and_its_vector_is_kept() {
    let sandbox = with_model();
    assert_eq!(sandbox.json(&["refresh"])["indexed"], 2);
    let vectors = sandbox.contents("home/.cache/gateway/vectors");
    let mut host = sandbox.host();
    for (query, found) in [("Automobilesss", "mock__wash_car"), ("puppy", "mock__walk_dog")] {
        assert_eq!(pluck(&host.find(json!({"query": query}))["tools"], "name"), [found]);
    }
    assert!(host.find(json!({"query": "zebra"}))["categories"].is_array());
    assert_eq!(sandbox.contents("home/.cache/gateway/vectors"), vectors);

    std::fs::write(vectors.keys().next().unwrap(), "damaged").unwrap();
    assert_eq!(pluck(&sandbox.json(&["tools", "search", "puppy"]), "name"), ["mock__walk_dog"]);
}

#[test]
fn a_tool_is_found_by_what_its_parameters_say_even_after_they_change() {
    let (sandbox, mock) = Sandbox::with_mock(json!({}));
    sandbox.config(json!({"searchModel": "~/model", "mcpServers": {"mock": mock.entry()}}));
    write_model(&sandbox);
    // The model does not know the last, which is found by words alone.
    for (description, query) in [("A dog", "puppy"), ("A car", "automobile"), ("A yak", "yaks")] {
        let schema = json!({"properties": {"subject": {"description": description}}});
        mock.rewrite(json!({"tools": [tool("other"), {"name": "wash", "inputSchema": schema}]}));
        sandbox.succeed(&["refresh"]);
        assert_eq!(pluck(&sandbox.json(&["tools", "search", query]), "name"), ["mock__wash"]);
    }
}

#[test]
fn a_broken_model_is_named_by_doctor_and_costs_only_the_search_by_meaning() {
    let sandbox = with_model();
    sandbox.write("home/model/model.onnx", "not a model");
    assert_contains!(sandbox.check_of("model"), "fail", "the search model failed");
    assert_eq!(sandbox.host().find(json!({"query": "car"}))["tools"][0]["name"], "mock__wash_car");
    std::fs::remove_file(sandbox.path("home/model/model.onnx")).unwrap();
    assert_contains!(sandbox.check_of("model"), "there is no model in");
}

#[test]
fn a_download_that_is_not_the_pinned_model_is_not_kept() {
    use std::io::{BufRead, BufReader, Write};
    let hub = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut sandbox = Sandbox::new();
    sandbox.servers(json!({}));
    sandbox.set("HF_ENDPOINT", format!("http://{}", hub.local_addr().unwrap()));
    std::thread::spawn(move || {
        let (mut stream, _) = hub.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nother").unwrap();
    });
    assert_contains!(sandbox.run(&["refresh", "--fetch-model"]).stderr, "checksum is wrong");
    assert!(sandbox.contents("home/.cache/gateway/models").is_empty());
}

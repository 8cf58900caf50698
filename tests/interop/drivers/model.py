"""A scripted model behind four vendors' APIs: it searches, calls the best hit, and then stops.

Usage: model.py PORT QUERY ARGUMENTS TRANSCRIPT. Each tool result that a host sends for the first
time is appended to TRANSCRIPT, as a line of JSON, and the names of the latest request's tools go
beside it. With the QUERY `load:CATEGORY` it loads that
category, and reads a file with the tool that the host then lists. With the QUERY `roles` it plays
a run's workers: ARGUMENTS gives each role's calls, as the end of a tool's name and its arguments.
"""

import json
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
PORT, QUERY, ARGUMENTS, TRANSCRIPT = sys.argv[1:]
LAST_WORDS = "All done."
seen: list[str] = []


@dataclass
class Call:
    id: str
    name: str
    arguments: Json


def objects(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from objects(item)


def text(value: Any) -> str:
    if isinstance(value, str):
        return value
    values = (part.get(key) for part in objects(value) for key in ["text", "output", "content"])
    return "".join(it for it in values if isinstance(it, str))


def decide(request: Json, results: list[Any]) -> Call | None:
    """Uses only what the host has sent: its names for the tools, and the search's reply."""
    with Path(TRANSCRIPT).open("a") as transcript:
        for result in results[-1:] if QUERY == "roles" else results[len(seen) :]:
            seen.append(text(result))
            print(json.dumps(seen[-1]), file=transcript)
    names = [it["name"] for it in objects(request.get("tools")) if isinstance(it.get("name"), str)]
    Path(TRANSCRIPT).with_suffix(".tools").write_text(json.dumps(names))
    if QUERY == "roles":
        role = re.search(r"# Role: ([\w-]+)", json.dumps(request))
        left = json.loads(ARGUMENTS)[role[1]][len(results) :] if role else []
        if not left:
            return None
        wanted, arguments = left[0]
    elif category := QUERY.partition("load:")[2]:
        steps = [
            ("load_category", {"category": category}),
            ("__read_text_file", json.loads(ARGUMENTS)),
        ]
        if len(results) == len(steps):
            return None
        wanted, arguments = steps[len(results)]
    elif not results:
        wanted, arguments = "find_tools", dict[str, Any](query=QUERY)
    elif len(results) == 1 and (hit := re.search(r'"name":"(\w+__[\w-]+)"', text(results[0]))):
        wanted, arguments = "call_tool", {"tool": hit[1], "arguments": json.loads(ARGUMENTS)}
    else:
        return None
    name = min((it for it in names if it.endswith(wanted)), key=len, default=None)
    return Call(f"call_{len(results)}", name, arguments) if name else None


def anthropic(request: Json) -> list[Json]:
    blocks = objects(request["messages"])
    call = decide(request, [it["content"] for it in blocks if it.get("type") == "tool_result"])
    block: Json = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": LAST_WORDS}
    if call:
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(seen)}", "role": "assistant", "content": [], "usage": usage}
    ending = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": {**message, "model": request["model"]}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    ]


def chat_completions(request: Json) -> list[Json]:
    call = decide(request, [it["content"] for it in request["messages"] if it["role"] == "tool"])
    delta: Json = {"content": LAST_WORDS}
    if call:
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        delta = {"tool_calls": [{"index": 0, "id": call.id, "function": function}]}
    return [
        {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}]},
        {"choices": [], "usage": {"prompt_tokens": 90, "completion_tokens": 10}},
    ]


def responses(request: Json) -> list[Json]:
    outputs = [it["output"] for it in request["input"] if it.get("type") == "function_call_output"]
    content = [{"type": "output_text", "text": LAST_WORDS}]
    item: Json = {"type": "message", "role": "assistant", "content": content}
    if call := decide(request, outputs):
        item = {"type": "function_call", "call_id": call.id, "name": call.name}
        item["arguments"] = json.dumps(call.arguments)
        for group in request["tools"]:
            if any(tool["name"] == call.name for tool in group.get("tools", [])):
                item["namespace"] = group["name"]
    response = {"id": f"response_{len(seen)}", "status": "completed", "model": "scripted"}
    return [
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response},
    ]


def gemini(request: Json) -> list[Json]:
    parts = [it for it in objects(request["contents"]) if "functionResponse" in it]
    call = decide(request, [it["functionResponse"]["response"] for it in parts])
    part: Json = {"text": LAST_WORDS}
    if call:
        part = {"functionCall": {"name": call.name, "args": call.arguments}}
    return [
        {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    ]


APIS: dict[str, Callable[[Json], list[Json]]] = {
    "/messages": anthropic,
    "/chat/completions": chat_completions,
    "/responses": responses,
    ":streamGenerateContent": gemini,
}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        path = self.path.partition("?")[0]
        api = next((api for suffix, api in APIS.items() if path.endswith(suffix)), None)
        if api is None:
            return self.send_error(404)
        events = api(json.loads(body))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        if api is chat_completions:
            self.wfile.write(b"data: [DONE]\n\n")


ThreadingHTTPServer(("127.0.0.1", int(PORT)), Handler).serve_forever()

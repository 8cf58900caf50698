"""The built-in agent with a real server and language servers, and OpenCode held to its tools."""

import json
import sys
from pathlib import Path
from typing import Any

import pytest

import agents
from conftest import HERE, NODE_PROGRAMS, World
from test_runs import GOAL, MENDED, PROJECT, Call, assert_ready, report


def listen(world: World, roles: dict[str, list[Call]]) -> tuple[str, Path]:
    """Gives the model's address, and the file of the tool results that it is sent."""
    transcript = world.home / "transcript.jsonl"
    script = ["roles", json.dumps(roles), transcript]
    port = world.listen(sys.executable, HERE / "drivers/model.py", "{port}", *script)
    return f"http://127.0.0.1:{port}", transcript


def configure(
    world: World, provider: str, url: str, servers: dict[str, Any], *languages: str
) -> None:
    worker = {"provider": provider, "model": "scripted", "baseUrl": url, "apiKey": agents.KEY}
    world.configure(
        servers, orchestrator={"workers": {"own": worker}, "languageServers": languages}
    )
    world.env["PATH"] += f":{agents.PINNED / '.bin'}"


def edit(path: str, old: str, new: str) -> Call:
    return "edit_file", {"path": path, "old_string": old, "new_string": new}


@pytest.mark.parametrize(
    "provider", ["anthropic", "openai", "openai-responses", "gemini", "openrouter"]
)
def test_it_builds_a_change_with_a_servers_help(world: World, provider: str) -> None:
    claim = {"text": "Slugs are in lower case", "verify": "grep -q lower slug.py"}
    coder: list[Call] = [
        ("find_tools", {"query": "sum of two numbers"}),
        ("call_tool", {"tool": "everything__get-sum", "arguments": {"a": 40, "b": 2}}),
        ("read_file", {"path": "slug.py"}),
        edit("slug.py", "title.replace", "title.lower().replace"),
        ("shell", {"command": "python3 -m pytest -q"}),
        report(claims=[claim]),
    ]
    url, transcript = listen(world, {"coder": coder, "reviewer": [report()]})
    configure(
        world, provider, url, {"everything": {"command": f"{NODE_PROGRAMS}/mcp-server-everything"}}
    )
    world.commit(PROJECT)

    run = world.gateway("run", "--apply", GOAL)

    assert (run["state"], run["verified"]) == ("applied", True), run
    assert (world.project / "slug.py").read_text() == MENDED
    assert all(it in transcript.read_text() for it in ["everything__get-sum", "is 42", "1 passed"])
    world.gateway("memory", "consolidate")
    memory = world.project / ".agent-memory"
    assert "Slugs are in lower case" in (memory / "project_decisions.md").read_text()

    world.run("git", "checkout", "slug.py")
    assert world.gateway("memory", "consolidate")["archived"] == 1
    assert "no longer passes" in (memory / "archive/project_decisions.md").read_text()


def test_a_claim_is_verified_where_it_cannot_write(world: World) -> None:
    world.commit(PROJECT)

    assert not world.gateway("memory", "remember", "It writes", "--verify", "rm slug.py")["durable"]
    assert world.gateway("memory", "remember", "It is there", "--verify", "ls slug.py")["durable"]


@pytest.mark.parametrize(
    ("server", "path", "source", "complaint"),
    [
        ("pyright", "a.py", "count: int = 1\n", "is not assignable to declared type"),
        ("typescript", "a.ts", "export const count: number = 1;\n", "is not assignable to type"),
    ],
)
def test_a_language_server_reports_what_an_edit_broke(
    world: World, server: str, path: str, source: str, complaint: str
) -> None:
    edits = [edit(path, "1", '"one"'), edit(path, '"one"', "2")]
    url, transcript = listen(world, {"coder": [("read_file", {"path": path}), *edits, report()]})
    configure(world, "openai", url, {}, server)
    world.commit({path: source})

    assert world.gateway("run", "--workflow", "task", "Go")["state"] == "ready"

    _, broken, mended = map(json.loads, transcript.read_text().splitlines())
    assert f"{server} finds 1 in the file:\n1:" in broken and complaint in broken, broken
    assert mended == f"Replaced 1.\n{server} finds nothing wrong in the file."


def test_strict_opencode_has_only_the_gateways_tools(world: World) -> None:
    write = ("worker__write_file", {"path": "slug.py", "content": MENDED})
    coder = [("worker__read_file", {"path": "slug.py"}), write, report()]
    url, transcript = listen(world, {"coder": coder, "reviewer": [report()]})
    agents.set_up_opencode(world, url)
    worker = {"command": str(agents.OPENCODE), "strict": True}
    world.configure({}, orchestrator={"workers": {"opencode": worker}, "languageServers": []})
    world.commit(PROJECT)

    assert_ready(world, world.gateway("run", GOAL))

    offered = json.loads(transcript.with_suffix(".tools").read_text())
    assert offered and all(name.startswith("gateway_") for name in offered), offered

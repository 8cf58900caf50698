"""The official clients find and call tools of real servers through the exported entry."""

import json
from typing import Any

import pytest

from conftest import CLIENTS, GATEWAY, NODE_PROGRAMS, PYTHON_PROGRAMS, World

THOUGHT = {"thought": "x", "thoughtNumber": 1, "totalThoughts": 1, "nextThoughtNeeded": False}


def configure(world: World) -> None:
    world.configure(
        {
            "everything": {"command": f"{NODE_PROGRAMS}/mcp-server-everything"},
            "files": {
                "command": f"{NODE_PROGRAMS}/mcp-server-filesystem",
                "args": ["${workspaceFolder}"],
            },
            "thinking": {"command": f"{NODE_PROGRAMS}/mcp-server-sequential-thinking"},
            "git": {"command": f"{PYTHON_PROGRAMS}/mcp-server-git"},
        }
    )


@pytest.mark.parametrize("modern", [False, True], ids=["legacy", "modern"])
@pytest.mark.parametrize("sdk", CLIENTS)
def test_each_server_is_searched_and_called(world: World, sdk: str, modern: bool) -> None:
    configure(world)
    world.run("git", "init", "--quiet")
    (world.project / "note.txt").write_text("héllo")
    jobs: list[tuple[str, str, dict[str, Any], str]] = [
        ("sum of two numbers", "everything__get-sum", {"a": 2, "b": 40}, "42"),
        ("read text file", "files__read_text_file", {"path": f"{world.project}/note.txt"}, "héllo"),
        ("think step by step", "thinking__sequentialthinking", THOUGHT, "thoughtNumber"),
        ("working tree status", "git__git_status", {"repo_path": str(world.project)}, "note.txt"),
    ]
    calls = []
    for query, tool, arguments, _ in jobs:
        calls.append({"name": "find_tools", "arguments": {"query": query}})
        calls.append({"name": "call_tool", "arguments": {"tool": tool, "arguments": arguments}})

    driven = world.drive(sdk, world.exported_entry(), modern, calls)

    assert driven["tools"][:3] == ["find_tools", "call_tool", "call_read_tool"]
    outcomes = driven["outcomes"]
    for (_, tool, _, expected), found, called in zip(
        jobs, outcomes[::2], outcomes[1::2], strict=True
    ):
        assert json.loads(found["text"])["tools"][0]["name"] == tool
        assert not called["isError"] and expected in called["text"]


@pytest.mark.parametrize("sdk", CLIENTS)
def test_a_direct_listing_is_accepted_whole(world: World, sdk: str) -> None:
    configure(world)
    checks = json.loads(world.run(GATEWAY, "doctor", "--json"))["checks"]
    assert {check["status"] for check in checks} == {"ok"}
    names = [tool["name"] for tool in json.loads(world.run(GATEWAY, "tools", "list", "--json"))]
    entry = world.exported_entry()
    entry["args"] += ["--expose", "direct"]

    assert world.drive(sdk, entry, False, [])["tools"] == names

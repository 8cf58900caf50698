"""Real hosts mount the entry that `export-mcp` wrote, and reach a real server through it."""

import json
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import pytest

import agents
from agents import CLAUDE, CODEX, GEMINI, OPENCODE
from conftest import GATEWAY, HERE, NODE_PROGRAMS, World, write

PROMPT = "Read the note."


def mount(world: World, host: str, *options: str) -> None:
    files = {"command": f"{NODE_PROGRAMS}/mcp-server-filesystem", "args": ["${workspaceFolder}"]}
    world.configure({"files": files})
    # With the schemas cached, the search's reply does not depend on how fast the server starts.
    world.run(GATEWAY, "refresh")
    world.run(GATEWAY, "export-mcp", "--host", host, *options)


# Each of these mounts the gateway in a host, and returns the command that holds a conversation.


def claude_code(world: World, model: str) -> list[Any]:
    write(world.home / ".claude/settings.json", {"enabledMcpjsonServers": ["gateway"]})
    agents.set_up_claude(world, model)
    mount(world, "claude-code")
    return [CLAUDE, "--print", PROMPT, "--allowedTools", "mcp__gateway"]


def codex(world: World, model: str) -> list[Any]:
    agents.set_up_codex(world, model)
    mount(world, "codex", "--user")
    # Codex leaves a server that is not required out of the first request, unless it starts quickly.
    overrides = ["required=true", 'default_tools_approval_mode="approve"']
    options = [f"--config=mcp_servers.gateway.{it}" for it in overrides]
    return [CODEX, "exec", "--skip-git-repo-check", *options, PROMPT]


def gemini(world: World, model: str) -> list[Any]:
    agents.set_up_gemini(world, model)
    write(world.home / ".gemini/trustedFolders.json", {str(world.project): "TRUST_FOLDER"})
    policy = '[[rule]]\nmcpName = "gateway"\ntoolName = "*"\ndecision = "allow"\npriority = 100\n'
    write(world.home / ".gemini/policies/gateway.toml", policy)
    mount(world, "gemini")
    return [GEMINI, "--model", "gemini-2.5-flash", "--prompt", PROMPT]


def opencode(world: World, model: str) -> list[Any]:
    agents.set_up_opencode(world, model)
    mount(world, "opencode")
    return [OPENCODE, "run", "--pure", PROMPT]


Host = Callable[[World, str], list[Any]]
NO_MODEL = "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("host", "sign"),
    [
        (claude_code, "✔ Connected"),
        (gemini, "- Connected"),
        (opencode, "gateway \x1b[90mconnected"),
    ],
    ids=["claude_code", "gemini", "opencode"],
)
def test_a_host_reports_the_gateway_as_connected(world: World, host: Host, sign: str) -> None:
    program = host(world, NO_MODEL)[0]

    listed = world.attempt(program, "mcp", "list")

    # These exit with 0 whether they connect or not.
    lines = (listed.stdout + listed.stderr).splitlines()
    assert any("gateway" in line and sign in line for line in lines), lines


def test_codex_lists_the_gateways_tools(world: World) -> None:
    """`codex mcp list` only reads the config, so this asks the server behind its editor plugins."""
    codex(world, NO_MODEL)
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = ["timeout", "600", str(CODEX), "app-server"]
    with subprocess.Popen(command, cwd=world.project, env=world.env, **pipes) as server:

        def ask(method: str, params: dict[str, Any]) -> Any:
            assert server.stdout
            request = {"id": method, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            return next(it for it in map(json.loads, server.stdout) if it.get("id") == method)

        ask("initialize", {"clientInfo": {"name": "interop", "version": "0"}})
        print(json.dumps({"method": "initialized"}), file=server.stdin, flush=True)
        (status,) = ask("mcpServerStatus/list", {})["result"]["data"]

    assert status["name"] == "gateway"
    assert {"find_tools", "call_tool", "call_read_tool"} <= set(status["tools"])


@pytest.mark.parametrize(
    ("host", "query"),
    [(host, "read text file") for host in (claude_code, codex, gemini, opencode)]
    + [(host, "load:filesystem") for host in (gemini, opencode)],
)
def test_a_model_finds_a_tool_and_gets_its_result(world: World, host: Host, query: str) -> None:
    note, transcript = world.project / "note.txt", world.home / "transcript.jsonl"
    note.write_text("The heron lands at noon")
    script = [query, json.dumps({"path": str(note)}), transcript]
    port = world.listen(sys.executable, HERE / "drivers/model.py", "{port}", *script)

    said = world.run(*host(world, f"http://127.0.0.1:{port}"))

    found, called = map(json.loads, transcript.read_text().splitlines())
    assert "files__read_text_file" in found
    assert "The heron lands at noon" in called
    assert "All done." in said

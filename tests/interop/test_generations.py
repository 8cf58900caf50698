"""The official SDKs on both sides, in every pairing of generation and transport."""

import itertools
import sys
from typing import Any

import pytest

from conftest import CLIENTS, GATEWAY, HERE, NODE_PROGRAMS, World, free_port

SERVER = [sys.executable, str(HERE / "drivers/server.py")]
REVISIONS = ["2025-11-25", "2026-07-28"]
TRANSPORTS = ["stdio", "http"]


def gateway_entry(world: World, transport: str) -> dict[str, Any]:
    if transport == "stdio":
        return world.exported_entry()
    world.env["GATEWAY_TOKEN"] = "token"
    port = world.listen(GATEWAY, "serve", "--http", "{port}")
    return {"url": f"http://127.0.0.1:{port}/mcp", "headers": {"Authorization": "Bearer token"}}


def both_ways(tool: str, arguments: Any = None, **more: Any) -> list[dict[str, Any]]:
    dispatched = {"tool": tool, "arguments": arguments or {}}
    return [
        {"name": tool, "arguments": arguments or {}, **more},
        {"name": "call_tool", "arguments": dispatched, **more},
    ]


@pytest.mark.parametrize("host_transport", TRANSPORTS)
@pytest.mark.parametrize("server_transport", TRANSPORTS)
@pytest.mark.parametrize("server_revision", REVISIONS)
def test_calls_progress_cancellation_and_elicitation(
    world: World, host_transport: str, server_transport: str, server_revision: str
) -> None:
    entry: dict[str, Any] = {"command": SERVER[0], "args": SERVER[1:]}
    if server_transport == "http":
        entry = {"url": f"http://127.0.0.1:{world.listen(*SERVER, '{port}')}/mcp"}
    world.configure({"sdk": entry | {"protocol": server_revision}})
    gateway = gateway_entry(world, host_transport)
    calls = both_ways("sdk__count") + both_ways("sdk__greet")
    for blocking in both_ways("sdk__block", cancel=True):
        calls += [blocking, {"name": "sdk__await_cancellation", "arguments": {}}]

    for sdk, modern in itertools.product(CLIENTS, [False, True]):
        outcomes = world.drive(sdk, gateway, modern, calls)["outcomes"]
        assert [outcome["text"] for outcome in outcomes] == (
            2 * [f"counted in {server_revision}"]
            + 2 * ["Hello, Ada"]
            + 2 * ["cancelled", "it was cancelled"]
        ), (sdk, modern)
        assert [outcome["progress"] for outcome in outcomes[:2]] == 2 * [[1, 2]]


@pytest.mark.parametrize("transport", ["stdio", "streamableHttp", "sse"])
def test_a_typescript_server_of_the_old_generation_serves_a_new_host(
    world: World, transport: str
) -> None:
    program = f"{NODE_PROGRAMS}/mcp-server-everything"
    entry = {"command": program}
    if transport != "stdio":
        world.env["PORT"] = str(port := free_port())
        world.listen(program, transport, port=port)
        entry = {"url": f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"}
    world.configure({"all": entry})
    calls = [
        *both_ways("trigger-long-running-operation", {"duration": 0.4, "steps": 4}),
        *both_ways("trigger-elicitation-request"),
        {"name": "simulate-research-query", "arguments": {"topic": "gateways"}},
    ]

    outcomes = world.drive("typescript", world.exported_entry(), True, calls)["outcomes"]

    assert all(outcome["progress"][:3] == [1, 2, 3] for outcome in outcomes[:2])
    assert all("Ada" in outcome["text"] for outcome in outcomes[2:4])
    assert "Research Report: gateways" in outcomes[4]["text"]

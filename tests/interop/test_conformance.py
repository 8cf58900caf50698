"""The official conformance suite, against each side of the gateway."""

import os
import re
import sys

import pytest

from conftest import GATEWAY, HERE, NODE_PROGRAMS, World

SUITE = NODE_PROGRAMS / "conformance"


def through_gateway(world: World) -> str:
    """The URL of a gateway in front of the Python SDK's reference server."""
    reference = [sys.executable, os.environ["REFERENCE_SERVER"], "--log-level", "ERROR"]
    port = world.listen(*reference, "--port", "{port}")
    world.configure({"ref": {"url": f"http://127.0.0.1:{port}/mcp"}}, expose="direct")
    port = world.listen(GATEWAY, "serve", "--no-auth", "--http", "{port}")
    return f"http://localhost:{port}/mcp"


def scored(report: str) -> list[str]:
    """The mark of each scenario that counts. Those that do not are repeated, indented."""
    unscored = re.findall(r"^  [✓✗] (\S+) \(", report, re.MULTILINE)
    scenarios = re.findall(r"^([✓✗]) (\S+): \d+ passed", report, re.MULTILINE)
    return [mark for mark, name in scenarios if name not in unscored]


@pytest.mark.parametrize(("revision", "count"), [("2026-07-28", 37), ("2025-11-25", 30)])
def test_the_gateway_as_a_server(world: World, revision: str, count: int) -> None:
    report = world.run(SUITE, "server", "--url", through_gateway(world), "--requirements", revision)

    assert scored(report) == count * ["✓"]
    if revision == "2026-07-28":
        assert "✓ http-header-validation:" in report
        assert "✓ http-custom-header-server-validation:" in report


@pytest.mark.parametrize(("revision", "count"), [("2026-07-28", 32), ("2025-11-25", 18)])
def test_the_gateway_as_a_client(world: World, revision: str, count: int) -> None:
    world.env["GATEWAY"] = GATEWAY
    # The suite starts every scenario at once. On few cores some then fail by chance, since the
    # gateway's waits for a first answer are a few seconds.
    script = f"{HERE}/drivers/conformance_client.py"
    driver = f"flock --close {script} {sys.executable} {script}"
    options = ["--requirements", revision, "--timeout", "240000"]

    assert scored(world.run(SUITE, "client", "--command", driver, *options)) == count * ["✓"]

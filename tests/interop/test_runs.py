"""Real agents, in the default sandbox, take a small project with a failing test through a run."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

import agents
from conftest import GATEWAY, HERE, World

BROKEN = 'def slug(title):\n    return title.replace(" ", "-")\n'
MENDED = 'def slug(title):\n    return title.lower().replace(" ", "-")\n'
TEST = 'from slug import slug\n\n\ndef test_slug():\n    assert slug("A {}") == "a-{}"\n'
PROJECT = {
    "pytest.ini": "[pytest]\npythonpath = .\n",
    "slug.py": BROKEN,
    "tests/test_slug.py": TEST.format("b", "b"),
}
GOAL = "Fix the failing test"
Call = tuple[str, dict[str, Any]]


@dataclass
class Agent:
    program: Path
    set_up: Callable[[World, str], None]
    read: Callable[[str], Call]
    write: Callable[[str, str], Call]
    entry: dict[str, Any] = field(default_factory=dict)


AGENTS = {
    "opencode": Agent(
        agents.OPENCODE,
        agents.set_up_opencode,
        lambda path: ("read", {"filePath": path}),
        lambda path, text: ("write", {"filePath": path, "content": text}),
        {"model": "local/scripted"},
    ),
    "gemini": Agent(
        agents.GEMINI,
        agents.set_up_gemini,
        lambda path: ("read_file", {"file_path": path}),
        lambda path, text: ("write_file", {"file_path": path, "content": text}),
        {"model": "gemini-2.5-flash"},
    ),
    "claude": Agent(
        agents.CLAUDE_ADAPTER,
        agents.set_up_claude,
        lambda path: ("Read", {"file_path": path}),
        lambda path, text: ("Write", {"file_path": path, "content": text}),
        {"env": {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}},
    ),
    "codex": Agent(
        agents.CODEX_ADAPTER,
        agents.set_up_codex,
        lambda path: ("exec_command", {"cmd": f"cat {path}"}),
        lambda path, text: ("exec_command", {"cmd": f"cat >{path} <<'END'\n{text}END"}),
    ),
}


def report(**more: Any) -> Call:
    return "worker__report", {"status": "done", "summary": "Done.", **more}


def prepare(world: World, name: str) -> Path:
    """Gives the file of the tool results that the model is sent."""
    agent, transcript = AGENTS[name], world.home / "transcript.jsonl"
    piece = {"id": "a", "objective": "Lower", "files": ["slug.py"], "steps": ["Lower it"]}
    plan = {"track": "quick", "objective": "Slugs", "slices": [piece | {"verification": ["Test"]}]}
    roles = {
        "lead": [report(spec="1. Slugs are in lower case.")],
        "planner": [report(plan=plan)],
        "coder": [agent.read("slug.py"), agent.write("slug.py", MENDED), report()],
        "reviewer": [agent.read("slug.py"), agent.write("slug.py", "spoilt\n"), report()],
        "qa": [agent.write("tests/test_more.py", TEST.format("C", "c")), report()],
    }
    script = ["roles", json.dumps(roles), transcript]
    port = world.listen(sys.executable, HERE / "drivers/model.py", "{port}", *script)
    agent.set_up(world, f"http://127.0.0.1:{port}")
    worker = {"command": str(agent.program), **agent.entry}
    world.configure({}, orchestrator={"workers": {name: worker}})
    world.commit(PROJECT)
    return transcript


def assert_ready(world: World, run: Any) -> None:
    log = world.gateway("runs", "show", "--view", "log") if run["state"] != "ready" else []
    said = "\n".join(f"{it['kind']}: {it['text'][-300:]}" for it in log if it["kind"] != "prompt")
    assert (run["state"], run["verified"]) == ("ready", True), f"{run['reason']}\n{said}"
    assert run["isolation"] == "bubblewrap"
    assert world.run("git", "status", "--porcelain") == ""


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_builds_a_change(world: World, name: str) -> None:
    transcript = prepare(world, name)
    assert not world.gateway("check", "test")["ok"]
    world.run("git", "clean", "-fdx")

    assert_ready(world, world.gateway("run", GOAL))

    assert "title.lower()" in transcript.read_text(), "the reviewer read the coder's work"
    assert world.gateway("runs", "apply")["state"] == "applied"
    assert (world.project / "slug.py").read_text() == MENDED
    assert world.gateway("check", "test")["ok"]


def test_an_mcp_client_starts_and_follows_the_factory(world: World) -> None:
    prepare(world, "opencode")
    entry = {"command": GATEWAY, "args": ["serve"], "env": world.env}

    def call(name: str, **arguments: Any) -> Any:
        """Each call comes from a client and a gateway of its own."""
        driven = world.drive("python", entry, False, [{"name": name, "arguments": arguments}])
        return json.loads(driven["outcomes"][0]["text"])

    run = call("orchestrator__start", goal=GOAL, workflow="factory", yes=True)
    while run["state"] == "running":
        run = call("orchestrator__status", id=run["id"])

    assert_ready(world, run)
    applied = call("call_tool", tool="orchestrator__apply", arguments={"id": run["id"]})
    assert applied["state"] == "applied"
    assert "2 passed" in world.run(sys.executable, "-m", "pytest")

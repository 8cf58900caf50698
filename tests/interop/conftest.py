"""A scratch home and project for each test, and the programs that tests run in them."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

HERE = Path(__file__).parent
NODE_PROGRAMS = HERE / "node_modules/.bin"
PYTHON_PROGRAMS = Path(sys.executable).parent
GATEWAY = os.environ["GATEWAY"]
CLIENTS: dict[str, list[str | Path]] = {
    "python": [sys.executable, HERE / "drivers/client.py"],
    "typescript": ["node", HERE / "drivers/client.ts"],
}


class World:
    def __init__(self, root: Path) -> None:
        self.home, self.project = root / "home", root / "project"
        self.home.mkdir()
        self.project.mkdir()
        self.env = {"HOME": str(self.home), "PATH": os.environ["PATH"]}
        self.started: list[subprocess.Popen[str]] = []

    def configure(self, servers: dict[str, Any], **settings: Any) -> None:
        write(self.home / ".config/gateway/config.json", {"mcpServers": servers, **settings})

    def commit(self, files: dict[str, str]) -> None:
        """Makes the project a repository with these files."""
        for name, content in files.items():
            write(self.project / name, content)
        self.run("git", "init")
        self.run("git", "add", "--all")
        self.run("git", "-c", "user.name=user", "-c", "user.email=user", "commit", "-m", "Start")

    def gateway(self, *args: Any) -> Any:
        """What a command prints with `--json`, whether it succeeds or not."""
        done = self.attempt(GATEWAY, *args, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def attempt(self, *command: Any) -> subprocess.CompletedProcess[str]:
        options: dict[str, Any] = {
            "cwd": self.project,
            "env": self.env,
            "stdin": subprocess.DEVNULL,
        }
        return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)

    def run(self, *command: Any) -> str:
        done = self.attempt(*command)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def exported_entry(self) -> dict[str, Any]:
        self.run(GATEWAY, "export-mcp", ".mcp.json")
        return dict(json.loads((self.project / ".mcp.json").read_text())["mcpServers"]["gateway"])

    def drive(self, sdk: str, entry: dict[str, Any], modern: bool, calls: list[Any]) -> Any:
        plan = {"entry": entry, "modern": modern, "calls": calls}
        driven = json.loads(self.run(*CLIENTS[sdk], json.dumps(plan)))
        assert driven["version"] == ("2026-07-28" if modern else "2025-11-25")
        return driven

    def listen(self, *command: Any, port: int | None = None) -> int:
        """Starts a server, in whose command `{port}` is a free port, and waits until it is up."""
        port = port or free_port()
        words = [str(word).replace("{port}", str(port)) for word in command]
        process = subprocess.Popen(words, cwd=self.project, env=self.env, text=True)
        self.started.append(process)
        for _ in range(600):
            assert process.poll() is None, f"{words} has exited"
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return port
            time.sleep(0.05)
        raise TimeoutError(words)


def write(path: Path, content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@pytest.fixture
def world(tmp_path: Path) -> Iterator[World]:
    world = World(tmp_path)
    yield world
    for process in reversed(world.started):
        process.terminate()
        process.wait(60)

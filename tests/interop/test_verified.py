"""Checks test the run's copy, though Python's and Node's own links point at the user's files."""

import sys

import pytest

from conftest import World, write
from test_isolation import REPORT, configure

LEVELS = ["bubblewrap", "landlock", "none"]


def assert_judges_the_copy(world: World, level: str, check: str, source: str) -> None:
    for script, is_verified in [(f"echo >>{source}", True), (f"echo ')' >>{source}", False)]:
        configure(world, level, [{"sh": script}, REPORT], check)
        run = world.gateway("run", "--workflow", "task", "Change it")
        assert run["verified"] is is_verified, run["reason"]


@pytest.mark.parametrize("level", LEVELS)
def test_an_editable_install(world: World, level: str) -> None:
    files = {"pyproject.toml": "", "lib/calc/__init__.py": "", ".gitignore": ".venv\n"}
    world.commit(files)
    world.run(sys.executable, "-m", "venv", "--without-pip", ".venv")
    [packages] = world.project.glob(".venv/lib/*/site-packages")
    write(packages / "__editable__.calc.pth", f"{world.project}/lib\n")
    assert_judges_the_copy(world, level, "python3 -c 'import calc'", "lib/calc/__init__.py")


@pytest.mark.parametrize("level", LEVELS)
def test_an_npm_workspace(world: World, level: str) -> None:
    write(world.project / "package.json", {"workspaces": ["packages/*"]})
    write(world.project / "packages/calc/package.json", {"name": "@ours/calc", "version": "1.0.0"})
    world.run("npm", "install", "--offline", "--no-audit")
    world.commit({"packages/calc/index.js": "", ".gitignore": "node_modules\n"})
    check = "node -e 'require(\"@ours/calc\")'"
    assert_judges_the_copy(world, level, check, "packages/calc/index.js")

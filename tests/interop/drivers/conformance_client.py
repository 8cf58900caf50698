"""What the conformance suite runs as "the client": a gateway, with a host and a user around it.

The host uses everything that the server lists. The user logs in whenever the gateway asks.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.shared.exceptions import MCPError

GATEWAY = os.environ["GATEWAY"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
IS_MODERN = os.environ.get("MCP_CONFORMANCE_PROTOCOL_VERSION") == "2026-07-28"
# The address at which the suite expects a client to have published its metadata.
METADATA_URL = "https://conformance-test.local/client-metadata.json"
SAMPLES = {"string": "x", "integer": 1, "number": 1, "boolean": True, "object": {}, "array": []}
MAX_LOGINS = 3
Named = TypeVar("Named", types.Tool, types.Prompt)


async def accept(context: Any, params: Any) -> types.ElicitResult:
    fields = params.requested_schema.get("properties", {})
    content = {name: field.get("default", True) for name, field in fields.items()}
    return types.ElicitResult(action="accept", content=content)


def upstream(items: list[Named]) -> list[Named]:
    """Leaves out the gateway's own, since its doctor would connect as a second, legacy client."""
    return [item for item in items if item.name.startswith("up__")]


def calls_for(tools: list[types.Tool]) -> list[dict[str, Any]]:
    def sample(schema: dict[str, Any]) -> dict[str, Any]:
        fields = schema.get("properties", {})
        required = schema.get("required", [])
        arguments = {name: SAMPLES.get(fields[name].get("type"), "x") for name in required}
        # One scenario wants another tool's schema handed back, to see that it came through whole.
        return arguments | ({"schema": tools[0].input_schema} if "schema" in fields else {})

    made_up = [{"name": tool.name, "arguments": sample(tool.input_schema)} for tool in tools]
    return list(CONTEXT.get("toolCalls", made_up))


async def use_everything(env: dict[str, str]) -> str:
    """Gives all that the gateway said."""
    gateway = StdioServerParameters(command=GATEWAY, args=["serve"], env=env)
    mode = "auto" if IS_MODERN else "legacy"
    async with Client(gateway, mode=mode, elicitation_callback=accept) as client:
        said: list[Any] = [await client.call_tool("find_tools", {})]
        for call in calls_for(upstream((await client.list_tools()).tools)):
            try:
                said.append(await client.call_tool(call["name"], call["arguments"]))
            except MCPError as error:
                said.append(error)
        for resource in (await client.list_resources()).resources:
            said.append(await client.read_resource(resource.uri))
        for prompt in upstream((await client.list_prompts()).prompts):
            said.append(await client.get_prompt(prompt.name))
    return str(said)


def log_in(env: dict[str, str]) -> None:
    pipe = subprocess.PIPE
    command = [GATEWAY, "login", "up"]
    with subprocess.Popen(command, env=env, stdin=pipe, stderr=pipe, text=True) as login:
        assert login.stdin and login.stderr
        for line in login.stderr:
            print(line, end="", file=sys.stderr)
            if line.startswith("  http"):
                print(httpx2.get(line.strip()).headers["location"], file=login.stdin, flush=True)


async def main(home: str) -> int:
    oauth = {
        "clientMetadataUrl": METADATA_URL,
        "clientId": CONTEXT.get("client_id"),
        "clientSecret": CONTEXT.get("client_secret"),
    }
    config = {"expose": "direct", "mcpServers": {"up": {"url": sys.argv[-1], "oauth": oauth}}}
    Path(home, "config.json").write_text(json.dumps(config))
    env = {"GATEWAY_HOME": home, "HOME": home}
    for _ in range(MAX_LOGINS):
        said = await use_everything(env)
        print(said, file=sys.stderr)
        if "gateway login" not in said:
            return 0
        log_in(env)
    return 1


with tempfile.TemporaryDirectory() as scratch:
    sys.exit(anyio.run(main, scratch))

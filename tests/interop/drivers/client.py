"""Runs a plan through the official Python client. `client.ts` describes the plan."""

import json
import sys
from typing import Any

import anyio
import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client


async def accept(context: Any, params: Any) -> types.ElicitResult:
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def run(client: Client, call: dict[str, Any]) -> dict[str, Any]:
    progress: list[float] = []
    with anyio.CancelScope() as scope:

        async def note(progress_so_far: float, total: float | None, message: str | None) -> None:
            progress.append(progress_so_far)
            if call.get("cancel"):
                scope.cancel()

        result = await client.call_tool(call["name"], call["arguments"], progress_callback=note)  # type: ignore[arg-type]
        text = "".join(block.text for block in result.content if block.type == "text")
        return {"text": text, "isError": result.is_error, "progress": progress}
    return {"text": "cancelled", "isError": False, "progress": progress}


async def main(plan: dict[str, Any]) -> None:
    entry = plan["entry"]
    server = (
        streamable_http_client(
            entry["url"], http_client=httpx2.AsyncClient(headers=entry["headers"])
        )
        if "url" in entry
        else StdioServerParameters(**entry)
    )
    mode = "auto" if plan["modern"] else "legacy"
    async with Client(server, mode=mode, elicitation_callback=accept) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        outcomes = [await run(client, call) for call in plan["calls"]]
        print(
            json.dumps({"version": client.protocol_version, "tools": tools, "outcomes": outcomes})
        )


anyio.run(main, json.loads(sys.argv[1]))

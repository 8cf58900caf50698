"""A server on the official Python SDK, which speaks both generations.

`server.py` serves on stdio, and `server.py PORT` over HTTP.
"""

import sys
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("python-sdk", log_level="ERROR")
cancelled = anyio.Semaphore(0)


class Person(BaseModel):
    name: str


def ask_name() -> Elicit[Person]:
    return Elicit("What is your name?", Person)


@server.tool()
async def count(ctx: Context) -> str:
    for step in (1, 2):
        await ctx.report_progress(step, 2)
        # A client may drop progress that arrives together with the result.
        await anyio.sleep(0.1)
    return f"counted in {ctx.protocol_version}"


@server.tool()
async def greet(person: Annotated[Person, Resolve(ask_name)]) -> str:
    return f"Hello, {person.name}"


@server.tool()
async def block(ctx: Context) -> str:
    try:
        await ctx.report_progress(1)
        await anyio.sleep(600)
    finally:
        cancelled.release()
    return "never"


@server.tool()
async def await_cancellation() -> str:
    with anyio.fail_after(30):
        await cancelled.acquire()
    return "it was cancelled"


if len(sys.argv) > 1:
    server.run("streamable-http", port=int(sys.argv[1]))
else:
    server.run()

// Runs a plan through the official TypeScript client. `client.py` does the same in Python.
//
// The plan, the only argument: {"entry": a host's entry, "modern": boolean, "calls": [Call]}.
// Prints the protocol version and, for each call, its text and the progress that it reported.

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

type Entry =
  | { command: string; args: string[]; env?: Record<string, string> }
  | { url: string; headers: Record<string, string> };
/** With `cancel`, the call is cancelled as soon as it reports progress. */
type Call = { name: string; arguments: Record<string, unknown>; cancel?: boolean };
type Outcome = { text: string; isError: boolean; progress: number[] };

const plan: { entry: Entry; modern: boolean; calls: Call[] } = JSON.parse(process.argv[2]);
const client = new Client(
  { name: "typescript-sdk", version: "1" },
  {
    capabilities: { elicitation: { form: {} } },
    versionNegotiation: { mode: plan.modern ? "auto" : "legacy" },
  },
);
client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Ada" } }));

async function run(call: Call): Promise<Outcome> {
  const progress: number[] = [];
  const cancellation = new AbortController();
  const onprogress = (report: { progress: number }): void => {
    progress.push(report.progress);
    if (call.cancel) cancellation.abort();
  };
  try {
    const params = { name: call.name, arguments: call.arguments };
    const result = await client.callTool(params, { onprogress, signal: cancellation.signal });
    const text = result.content.map((block) => (block.type === "text" ? block.text : "")).join("");
    return { text, isError: result.isError ?? false, progress };
  } catch (error) {
    if (!cancellation.signal.aborted) throw error;
    return { text: "cancelled", isError: false, progress };
  }
}

const { entry } = plan;
await client.connect(
  "url" in entry
    ? new StreamableHTTPClientTransport(new URL(entry.url), { requestInit: { headers: entry.headers } })
    : new StdioClientTransport(entry),
);
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const outcomes: Outcome[] = [];
for (const call of plan.calls) outcomes.push(await run(call));
console.log(JSON.stringify({ version: client.getNegotiatedProtocolVersion(), tools, outcomes }));
await client.close();

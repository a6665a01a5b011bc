// A client on the official SDK, which checks every result against its tool's output schema.
// It starts the server in the JSON of `setup`, gives it one task, calls every tool, and prints the replies.

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [registration, task] = process.argv.slice(2).map((text) => JSON.parse(text));
const { command, env } = registration.mcpServers.vibe_bridge;
const variables = Object.keys(env).map((name) => [name, process.env[name] ?? ""]);

const client = new Client({ name: "sdk-client", version: "1.0.0" });
await client.connect(new StdioClientTransport({ command, env: Object.fromEntries(variables) }));
// The SDK learns the schemas from this listing.
const { tools } = await client.listTools();

/** @type {Record<string, unknown>} */
const replies = {};

/**
 * @param {string} name
 * @param {Record<string, unknown>} args
 * @returns {Promise<Record<string, unknown>>}
 */
async function call(name, args) {
  const result = await client.callTool({ name, arguments: args });
  if (result.isError) throw new Error(`${name}: ${JSON.stringify(result.content)}`);
  replies[name] = result.structuredContent;
  return /** @type {Record<string, unknown>} */ (result.structuredContent);
}

await call("agent-config", {});
const { runId } = await call("agent-start", task);
let run;
do run = await call("agent-wait", { runId, until: "done" });
while (run.finishedAtMs === null);
await call("agent-observe", { runId });
await call("agent-control", { runId, action: "cancel" });
await call("agent-context", { runId });
await call("agent-branch", { runId });
await call("agent-recover", {});
await call("agent-close", { runId });
const refusal = await client.callTool({ name: "agent-observe", arguments: { runId: "none" } });
await client.close();

const checked = tools.filter((tool) => tool.outputSchema).map((tool) => tool.name);
console.log(JSON.stringify({ checked, replies, refusal }));

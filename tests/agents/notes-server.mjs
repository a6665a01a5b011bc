// An MCP server on the official SDK: one tool that writes, one that reads, and a resource.
// It keeps its notes in the file $NOTES, and serves stdio or, with --http, a URL that it prints.

import { appendFileSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

const notes = process.env.NOTES ?? "notes.txt";

/** @returns {McpServer} */
function notesServer() {
  const server = new McpServer({ name: "notes", version: "1.0.0" });
  server.registerTool(
    "add_note",
    { description: "Adds a note.", inputSchema: { text: z.string() } },
    ({ text }) => {
      appendFileSync(notes, `${text}\n`);
      return { content: [{ type: "text", text: "added" }] };
    },
  );
  server.registerTool(
    "count_notes",
    { description: "Counts the notes.", annotations: { readOnlyHint: true } },
    () => {
      const count = readFileSync(notes, "utf8").split("\n").length - 1;
      return { content: [{ type: "text", text: `notes: ${count}` }] };
    },
  );
  server.registerResource("motto", "notes://motto", {}, (uri) => ({
    contents: [{ uri: uri.href, text: "Write it down." }],
  }));
  return server;
}

if (process.argv.includes("--http")) {
  const http = createServer(async (request, response) => {
    if (request.headers["x-token"] !== "sesame") {
      response.writeHead(403).end();
      return;
    }
    if (request.url === "/moved") {
      response.writeHead(307, { location: "/mcp" }).end();
      return;
    }
    const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
    await notesServer().connect(transport);
    await transport.handleRequest(request, response);
  });
  http.listen(0, "127.0.0.1", () => {
    const { port } = /** @type {import("node:net").AddressInfo} */ (http.address());
    console.log(`http://127.0.0.1:${port}/mcp`);
  });
} else {
  await notesServer().connect(new StdioServerTransport());
}

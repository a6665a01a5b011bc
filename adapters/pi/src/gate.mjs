// The extension that coder-mcp-bridge loads into Pi. It shows the model this run's tools, adds
// its MCP servers, and lets no tool call through unless the bridge says so.

import { existsSync } from "node:fs";

/**
 * @typedef {import("@earendil-works/pi-coding-agent").ExtensionAPI} Pi
 * @typedef {{added: string[], removed: string[]}} ToolChanges
 */

/**
 * @typedef {object} Settings
 * @property {Record<string, Parameters<Pi["registerMcpServer"]>[1]>} servers Entries of mcp.json.
 * @property {string[]} allowed Tool patterns. Empty: no list.
 * @property {string[]} denied Tool patterns.
 * @property {string[]} added Tools to switch on, if the lists let them be.
 * @property {string[]} useless Tools whose every call would be denied.
 * @property {boolean} maintenance Change nothing in the session.
 */

/** @type {Settings} */
const settings = JSON.parse(process.env.BRIDGE_GATE_SETTINGS ?? "");
// Server entries can hold keys, which no shell command should inherit.
delete process.env.BRIDGE_GATE_SETTINGS;

const TOOL_CHANGES = "bridge.tools";
const MCP_TOOL = /^(mcp__.|list_mcp_resources$|list_mcp_resource_templates$|read_mcp_resource$)/i;
const ARGUMENT_CHARACTERS = 500;
const listed = [...settings.allowed, ...settings.denied];

/** @type {(pattern: string, tool: string) => boolean} */
function matches(pattern, tool) {
  // Pi spells the tool `get-page` of the server `my-docs` as `mcp__my_docs__get_page`.
  const spelled = tool.startsWith("mcp__") ? pattern.replace(/[^\w*]/g, "_") : pattern;
  const source = spelled.replace(/[^\w*]/g, "\\$&").replace(/\*+/g, ".*");
  return new RegExp(`^${source}$`, "is").test(tool);
}

/** @type {(tool: string) => boolean} */
function usable(tool) {
  /** @param {string[]} patterns */
  const among = (patterns) => patterns.some((pattern) => matches(pattern, tool));
  const allowed = settings.allowed.length === 0 || among(settings.allowed);
  return allowed && !among(settings.denied) && !settings.useless.includes(tool);
}

/** @param {Pi} pi */
export default function (pi) {
  /** @type {string[]} */
  const problems = [];
  for (const [name, entry] of Object.entries(settings.servers)) {
    try {
      pi.registerMcpServer(name, entry);
    } catch (error) {
      problems.push(`MCP server ${name} is skipped: ${error}`);
    }
  }

  // A resumed session gets the tools that it last had. So each run notes in the session how it
  // changed them, and the next one undoes that first.
  /** @type {ToolChanges} */
  let changes = { added: [], removed: [] };
  /** @param {string[]} extra */
  const chooseTools = (extra) => {
    const active = pi.getActiveTools();
    const usual = [...new Set([...active, ...changes.removed])].filter(
      (tool) => !changes.added.includes(tool),
    );
    const chosen = [...new Set([...usual, ...extra])].filter(usable);
    if (String([...chosen].sort()) !== String([...active].sort())) pi.setActiveTools(chosen);
    const next = {
      added: chosen.filter((tool) => !usual.includes(tool)).sort(),
      removed: usual.filter((tool) => !chosen.includes(tool)).sort(),
    };
    if (JSON.stringify(next) !== JSON.stringify(changes)) pi.appendEntry(TOOL_CHANGES, next);
    changes = next;
  };

  // This comes after every extension's `session_start`, where some register their tools.
  pi.on("resources_discover", (_event, context) => {
    const tools = pi.getAllTools().map((tool) => tool.name);
    const named = listed.filter((name) => !name.includes("*"));
    // MCP tools appear only once their servers have connected.
    const unknown = named.filter(
      (name) => !MCP_TOOL.test(name) && !tools.some((tool) => matches(name, tool)),
    );
    if (!settings.maintenance && unknown.length === 0) {
      for (const entry of context.sessionManager.getBranch()) {
        if (entry.type === "custom" && entry.customType === TOOL_CHANGES) {
          changes = /** @type {ToolChanges} */ (entry.data);
        }
      }
      const wanted = tools.filter((tool) => named.some((name) => matches(name, tool)));
      chooseTools([...wanted, ...settings.added]);
      pi.on("before_agent_start", () => chooseTools(changes.added));
      pi.on("turn_start", () => chooseTools(changes.added));
    }
    for (const problem of problems) context.ui.notify(problem, "warning");
    context.ui.setStatus("host.gate", JSON.stringify({ tools, unknown }));
  });

  // Pi blocks the call if this throws. There is no timeout: the bridge owns the deadline.
  pi.on("tool_call", async ({ toolCallId, toolName, input: typedInput }, context) => {
    const input = /** @type {Record<string, unknown>} */ (typedInput);
    const tool = pi.getAllTools().find(({ name }) => name === toolName);
    const request = JSON.stringify({
      id: toolCallId,
      tool: toolName,
      aliases: listed.filter((pattern) => matches(pattern, toolName)),
      input: { path: input.path, command: input.command },
      arguments: JSON.stringify(input).slice(0, ARGUMENT_CHARACTERS),
      cwd: context.cwd,
      source: tool?.sourceInfo?.path,
      annotations: tool?.annotations,
    });
    const reply = await context.ui.input("host.permission", request, { signal: context.signal });
    const answer = JSON.parse(reply ?? "{}");
    if (answer.allow !== true) {
      return { block: true, reason: answer.reason ?? "The bridge gave no permission." };
    }
    if (typeof answer.path === "string") {
      // For a missing file Pi would try similar names, and one could be a link to anywhere.
      // The bridge cannot tell what is missing, as a sandbox has a /tmp of its own.
      const file = answer.path.startsWith("file://") ? new URL(answer.path) : answer.path;
      if (toolName === "read" && !existsSync(file)) {
        return { block: true, reason: `No such file: ${input.path}` };
      }
      input.path = answer.path;
    }
    // Otherwise an extension loaded later could change what was approved.
    Object.freeze(input);
  });
}

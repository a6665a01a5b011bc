// Runs inside OpenCode 2, once for each directory.

import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { askable, wrapped } from "../commands.mjs";

/**
 * The parts of OpenCode's types that are used here.
 * @import {Options, Variables} from "../commands.mjs"
 * @typedef {{id: string, options?: {namespace?: string, permission?: string}}} Tool
 * @typedef {{list(): Tool[], remove(id: string): void}} Tools
 * @typedef {{providerID: string, id: string, variants: {id: string}[]} & Record<string, unknown>} Model
 * @typedef {object} Call
 * @property {string} tool
 * @property {string} id
 * @property {string} messageID
 * @property {{command?: unknown, background?: unknown}} [input]
 * @property {{content?: object[], metadata?: {exit?: number}}} [result]
 * @typedef {object} OpenCode
 * @property {Options} options
 * @property {{project: {directory: string}}} location
 * @property {Hooks<{effect: string}>} permission
 * @property {Hooks<{shell?: string, env: Variables}>} shell
 * @property {Hooks<Call> & {list(): Promise<Tool[]>, transform(change: (tools: Tools) => void): Promise<void>}} tool
 * @property {{list(): Promise<{data: Model[]}>, default(): Promise<{data?: Model}>}} model
 * @property {{list(): Promise<{data: {name: string, status: {status: string}}[]}>}} mcp
 * @property {{register(definition: object, methods: object): Promise<void>}} rpc
 */

/**
 * @template Subject
 * @typedef {{hook(name: string, change: (subject: Subject) => void): Promise<void>}} Hooks
 */

// These move a session, run git's hooks outside the wrapper, or start work after the run.
const WAYS_OUT = /^(opencode_)?(session_|worktree_|schedule)/;
const ANYTHING = { input: {}, output: {} };
const LOOK_INTERVAL_MS = 50;
// Twice OpenCode's own usual limit on an MCP server's start.
const MAX_LOOKS_AT_SERVERS = 1200;
// OpenCode takes up a server's tools 100 ms after it has connected, and a server may have none.
const MAX_LOOKS_AT_TOOLS = 20;

/** @param {Tool} tool */
function isWayOut({ id, options }) {
  return /^(opencode|schedule)/.test(options?.namespace ?? "") && WAYS_OUT.test(id);
}

/**
 * A model without its settings and headers, which hold keys.
 * @param {Model} model
 */
function withoutKeys({ providerID, id, name, capabilities, variants, cost, limit }) {
  const names = variants.map((variant) => variant.id);
  return { providerID, id, name, capabilities, cost, limit, variants: names };
}

/**
 * A job of OpenCode's wakes its session when it ends, even after the run. A shell's own does not.
 * @param {OpenCode} opencode
 */
async function keepJobsInTheirRuns(opencode) {
  /** @type {Map<string, string>} */
  const logs = new Map();
  await opencode.tool.hook("execute.before", (call) => {
    if (call.tool === "subagent") call.input = { ...call.input, background: false };
    if (call.tool !== "shell" || typeof call.input?.command !== "string") return;
    let command = askable(call.input.command);
    if (call.input.background && process.platform !== "win32") {
      const log = join(mkdtempSync(join(tmpdir(), "opencode-job-")), "output");
      logs.set(call.messageID + call.id, log);
      command = `{ ${command}\n} >'${log.replaceAll("'", "'\\''")}' 2>&1 &`;
    }
    call.input = { ...call.input, command, background: false };
  });
  await opencode.tool.hook("execute.after", (call) => {
    const log = logs.get(call.messageID + call.id);
    if (!logs.delete(call.messageID + call.id) || call.result?.metadata?.exit !== 0) return;
    const text =
      "The command runs in the background. You will NOT be notified when it ends, and it is " +
      `stopped when your work is over. Use the shell to read its output in ${log}`;
    call.result = { ...call.result, content: [{ type: "text", text }] };
  });
}

/**
 * @param {number} maxLooks
 * @param {() => Promise<boolean>} holds
 */
async function until(maxLooks, holds) {
  for (let look = 0; look < maxLooks && !(await holds()); look++) await sleep(LOOK_INTERVAL_MS);
}

/**
 * OpenCode would prompt the model while its MCP servers still start, and so without their tools.
 * No event says that those are there.
 * @param {OpenCode} opencode
 */
async function awaitMcpTools(opencode) {
  /** @param {string} wanted */
  const servers = async (wanted) =>
    (await opencode.mcp.list()).data.filter(({ status }) => status.status === wanted);
  await until(MAX_LOOKS_AT_SERVERS, async () => (await servers("pending")).length === 0);
  const connected = (await servers("connected")).map(({ name }) => name.replace(/[^\w-]/g, "_"));
  await until(MAX_LOOKS_AT_TOOLS, async () => {
    const namespaces = (await opencode.tool.list()).map(({ options }) => options?.namespace);
    return connected.every((name) => namespaces.includes(name));
  });
}

/** @param {OpenCode} opencode */
async function setup(opencode) {
  // The server has read them, and its MCP servers would inherit them.
  delete process.env.OPENCODE_PASSWORD;
  delete process.env.OPENCODE_SERVER_PASSWORD;

  // This outranks every rule that allows, and what the user has approved for good.
  await opencode.permission.hook("evaluate", (request) => {
    if (request.effect === "allow") request.effect = "ask";
  });

  await opencode.tool.transform((tools) => {
    for (const tool of tools.list().filter(isWayOut)) tools.remove(tool.id);
  });

  await opencode.shell.hook("create.before", (command) => {
    const { shell, variables } = wrapped(opencode.options, command.shell);
    command.shell = shell;
    Object.assign(command.env, variables);
  });

  await keepJobsInTheirRuns(opencode);

  // This comes last, as the adapter takes its answer for proof that the rest is in force.
  await opencode.rpc.register(
    { id: "coder-mcp-bridge", methods: { survey: ANYTHING, tools: ANYTHING }, events: {} },
    {
      async survey() {
        const [models, { data: usual }] = await Promise.all([
          opencode.model.list(),
          opencode.model.default(),
        ]);
        return {
          root: opencode.location.project.directory,
          models: models.data.map(withoutKeys),
          defaultModel: usual ? { providerID: usual.providerID, id: usual.id } : null,
        };
      },
      async tools() {
        await awaitMcpTools(opencode);
        const tools = await opencode.tool.list();
        return tools.map(({ id, options }) => ({ id, permission: options?.permission ?? id }));
      },
    },
  );
}

export default { id: "coder-mcp-bridge", setup };

// Runs inside OpenCode 1, once for each directory.

import { askable, wrapped } from "../commands.mjs";

/**
 * The parts of OpenCode's types that are used here.
 * @import {Options, Variables} from "../commands.mjs"
 * @typedef {{shell?: string, experimental?: object, agent?: Record<string, {permission?: object}>}} Config
 * @typedef {{id: string, role: string, summary?: unknown, finish?: string, time: {created: number}}} Message
 * @typedef {{type: string, messageID: string}} Part
 * @typedef {{type: string, properties?: {sessionID?: string, info?: Message, part?: Part}}} Event
 * @typedef {{sessionID: string}} InSession
 */

// OpenCode's retry event has no HTTP status, so the adapter is told on standard output.
const plainFetch = globalThis.fetch;
/** @type {typeof fetch} */
const tellingFetch = async (resource, request) => {
  const response = await plainFetch(resource, request);
  if (response.status >= 400) {
    const headers = new Headers(request?.headers);
    const session = headers.get("x-session-id") ?? headers.get("x-opencode-session");
    if (session) console.log(JSON.stringify({ refusedSession: session, status: response.status }));
  }
  return response;
};
globalThis.fetch = Object.assign(tellingFetch, plainFetch);

/**
 * @param {unknown} _opencode
 * @param {Options & {overlay: Record<string, [string, string][]>}} options
 */
async function server(_opencode, options) {
  /** @type {Config} */
  let settings = {};
  let commands = wrapped(options, undefined);
  /**
   * For each session at work: when it was last prompted, and the latest step that is no summary.
   * @type {Map<string, {promptAt: number, step?: Message, stepWithTools?: string}>}
   */
  const turns = new Map();

  return {
    /**
     * What is nested here is shared between directories, so it is replaced and not changed.
     * @param {Config} config
     */
    async config(config) {
      settings = config;
      commands = wrapped(options, config.shell);
      config.shell = commands.shell;
      // One refusal rejects all of a session's open requests, which would otherwise end its turn.
      config.experimental = { ...config.experimental, continue_loop_on_deny: true };
      // This comes last, as the adapter takes it for proof that the rest is in force.
      config.agent = { ...config.agent };
      for (const [name, rules] of Object.entries(options.overlay)) {
        const agent = config.agent[name];
        const permission = { ...agent?.permission, ...Object.fromEntries(rules) };
        config.agent[name] = { ...agent, permission };
      }
    },

    /** @type {(call: {tool: string}, output: {args: {command?: unknown}}) => Promise<void>} */
    "tool.execute.before": async ({ tool }, { args }) => {
      if (tool === "bash" && typeof args.command === "string") args.command = askable(args.command);
    },

    /** @type {(call: Partial<InSession>, output: {env: Variables}) => Promise<void>} */
    "shell.env": async ({ sessionID }, { env }) => {
      if (settings.shell !== commands.shell) {
        throw new Error("Another plugin has replaced the bridge's shell.");
      }
      Object.assign(env, commands.variables, { OPENCODE_SESSION_ID: sessionID });
    },

    /** @type {(call: InSession, output: {message: Message}) => Promise<void>} */
    "chat.message": async ({ sessionID }, { message }) => {
      turns.set(sessionID, { promptAt: message.time.created });
    },

    /** @param {{event: Event}} call */
    async event({ event: { type, properties } }) {
      const { sessionID = "", info, part } = properties ?? {};
      const turn = turns.get(sessionID);
      if (!turn) return;
      if (type === "session.idle") turns.delete(sessionID);
      if (type === "message.part.updated" && part?.type === "tool") {
        turn.stepWithTools = part.messageID;
      }
      if (type === "message.updated" && info?.role === "assistant" && !info.summary) {
        turn.step = info;
      }
    },

    /**
     * After a final answer that fills the context, OpenCode would compact and tell the model to go on.
     * @type {(call: InSession, choice: {enabled: boolean}) => Promise<void>}
     */
    "experimental.compaction.autocontinue": async ({ sessionID }, choice) => {
      const { step, stepWithTools, promptAt = 0 } = turns.get(sessionID) ?? {};
      if (step?.finish === "stop" && step.id !== stepWithTools && step.time.created >= promptAt) {
        choice.enabled = false;
      }
    },
  };
}

export default { id: "coder-mcp-bridge", server };

// What the plugins of both major versions do to a shell command.

import { basename, join } from "node:path";

/**
 * What the adapter tells both plugins.
 * @typedef {{wrapper: {path: string, directory: string} | null, withheld: string[]}} Options
 * @typedef {Record<string, string | undefined>} Variables
 */

/** @type {{which(name: string): string | null}} */
const bun = Reflect.get(globalThis, "Bun");
const POSIX_SHELL = /^(ba|z|da|k|a)?sh$/;
// The first command's name, past any plain assignments and changes of directory.
const FIRST_WORD =
  /^\s*(?:cd +(?:[\w./~@+-]+|"[^"\\$`]*"|'[^']*') *(?:&&|;)\s*)*(?:\w+=[\w./:,-]* +)*([\w./~-]+)(?![^\s;&|])(?!\s*\()/;
// OpenCode's parser does not take these for commands, or does not ask about them.
const UNASKED = new Set(
  `cd chdir pushd popd push-location set-location export declare typeset readonly local unset unsetenv
   if for while until case select function time coproc`.split(/\s+/),
);

/**
 * OpenCode runs a line unasked if it finds no command in it, as in `> file`. Such a line gets one.
 * @param {string} line
 * @returns {string}
 */
export function askable(line) {
  const word = FIRST_WORD.exec(line)?.[1];
  const hasCommand = word !== undefined && !UNASKED.has(word.toLowerCase());
  return hasCommand || process.platform === "win32" ? line : `:; ${line}`;
}

/**
 * What stands in for the user's shell, and the variables that a command gets or loses.
 * @param {Options} options
 * @param {string | undefined} shell
 * @returns {{shell: string | undefined, variables: Variables}}
 */
export function wrapped({ wrapper, withheld }, shell) {
  /** @type {Variables} */
  const variables = Object.fromEntries(withheld.map((name) => [name, undefined]));
  if (!wrapper) return { shell, variables };
  const name = basename(shell ?? "");
  const real = shell && POSIX_SHELL.test(name) ? bun.which(shell) : null;
  if (real) variables.AGENT_MCP_SHELL = real;
  // The model is told the file's name as its shell.
  const hasAlias = real && ["bash", "zsh", "sh"].includes(name);
  return { shell: hasAlias ? join(wrapper.directory, name) : wrapper.path, variables };
}

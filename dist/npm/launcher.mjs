#!/usr/bin/env node
// Starts the binary from the optional dependency that npm chose for this machine.

import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { constants } from "node:os";
import { isatty } from "node:tty";

const NAME = "coder-mcp-bridge";
/** A shell adds the number of the signal that ended a command to this. */
const SIGNALLED = 128;
const isWindows = process.platform === "win32";

/**
 * @param {string} message
 * @returns {never}
 */
function fail(message) {
  console.error(`${NAME}: ${message}`);
  process.exit(1);
}

/** @returns {string} */
function findBinary() {
  const dependency = `${NAME}-${process.platform}-${process.arch}`;
  try {
    return createRequire(import.meta.url).resolve(
      `${dependency}/${NAME}${isWindows ? ".exe" : ""}`,
    );
  } catch {
    return fail(
      `the package ${dependency} is missing. Install again without --omit=optional or, ` +
        "if there is none for this system (as with musl), build from source with Cargo.",
    );
  }
}

const [binary, words] = [findBinary(), process.argv.slice(2)];
// From Node 22.15 the binary takes this process's place, so no Node stays in memory.
if (!isWindows) process.execve?.(binary, [binary, ...words], process.env);

const child = spawn(binary, words, { stdio: "inherit" });
for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM", "SIGHUP"])) {
  // Ctrl-C reaches the child by itself, and on Windows passing a signal on would kill it outright.
  const arrives = isWindows || (signal === "SIGINT" && isatty(0));
  process.on(signal, () => arrives || child.kill(signal));
}
child.on("error", (error) => fail(`cannot run ${binary}: ${error.message}`));
child.on("exit", (code, signal) => {
  process.exit(signal ? SIGNALLED + constants.signals[signal] : code);
});

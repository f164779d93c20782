// A link to an engine in a child process, where an assertion or a hung driver can do no harm to the caller.
import { spawn } from "node:child_process";
import type { Socket } from "node:net";
import { fileURLToPath } from "node:url";
import { gatherWrites } from "../system/gather-writes.js";
import { addonPath } from "./addon-build.js";
import type { Link } from "./link.js";

const RELAY = fileURLToPath(new URL("./relay.js", import.meta.url));
const NODE_FLAGS = [
  "--max-semi-space-size=1",
  "--max-old-space-size=32",
  "--no-opt",
  "--v8-pool-size=1",
  "--expose-gc",
];

// One heap for all threads, and large blocks straight from the kernel. Left alone, glibc raises that
// threshold as it sees large blocks freed, and then keeps them.
const MALLOC_SETTINGS = { MALLOC_ARENA_MAX: "1", MALLOC_MMAP_THRESHOLD_: String(256 * 2 ** 10) };

/** Enough for the last line of what the engine writes to its standard error. */
const LAST_WORDS_CHARS = 1000;

/** The engine's standard error passes through, unless it is `quiet`. */
export async function openChildLink({ quiet = false } = {}): Promise<Link> {
  const child = spawn(process.execPath, [...NODE_FLAGS, RELAY, await addonPath()], {
    stdio: ["pipe", "ignore", "pipe", "pipe"],
    // The caller's preloaded modules have no place in the engine's ceiling.
    env: { ...process.env, ...MALLOC_SETTINGS, NODE_OPTIONS: "" },
  });
  await new Promise((resolve, reject) => child.once("spawn", resolve).on("error", reject));
  const input = child.stdin as Socket;
  const output = child.stdio[3] as Socket;
  let lastWords = "";
  (child.stderr as Socket).setEncoding("utf8").on("data", (text: string) => {
    if (!quiet) process.stderr.write(text);
    lastWords = (lastWords + text).slice(-LAST_WORDS_CHARS);
  });
  const ended = new Promise<string>((resolve) => {
    child.once("close", (code, signal) => {
      // An engine that aborts has just written why, such as a CUDA error.
      const reason = signal === "SIGABRT" && lastWords.trim().split("\n").at(-1);
      const how = signal ? `on ${signal}` : `with code ${code}`;
      resolve(`The engine process ended ${how}.${reason ? ` It said: ${reason}` : ""}`);
    });
  });
  // A pipe breaks only because the child ended, which `ended` reports.
  for (const pipe of [input, output]) pipe.on("error", () => {});
  output.on("data", (bytes) => link.onBytes(bytes));

  const link: Link = {
    pid: child.pid as number,
    ended,
    onBytes() {},
    write(bytes) {
      gatherWrites(input);
      input.write(bytes);
    },
    // The engine has nothing to save, so a kill is also the way to close it.
    kill() {
      child.kill("SIGKILL");
    },
    async close() {
      link.kill();
      await ended;
    },
  };
  return link;
}

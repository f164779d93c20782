// Child processes that a test can watch, pause, kill and start again.
import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

const KEPT_OUTPUT_CHARACTERS = 1_000_000;
const running = new Set();

function killAll() {
  for (const child of running) child.kill("SIGKILL");
}

process.on("exit", killAll);
// A signal that nobody handles ends the process with no "exit" event.
for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, () => {
    if (process.listenerCount(signal) > 0) return;
    killAll();
    process.kill(process.pid, signal);
  });
}

/** Polls until `probe` gives something truthy, and returns that. */
export async function until(probe, what = String(probe), timeoutMs = 60_000) {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    const value = await probe();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`Timed out waiting for ${what}`);
    await sleep(25);
  }
}

export function isAlive(pid) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

/** A free port below the range that the kernel hands out, so that no connection takes it before its server does. */
export async function freePort() {
  // fetch refuses port 10080.
  const port = randomInt(11_000, 32_768);
  const server = createServer().listen(port, "127.0.0.1");
  try {
    await once(server, "listening");
  } catch (error) {
    if (error.code === "EADDRINUSE") return freePort();
    throw error;
  }
  await once(server.close(), "close");
  return port;
}

export function launch(command, args, { env, cwd } = {}) {
  const child = spawn(command, args, {
    env: { ...process.env, ...env },
    cwd,
    stdio: ["ignore", "pipe", "pipe"],
  });
  running.add(child);
  let output = "";
  const record = (text) => {
    output = (output + text).slice(-KEPT_OUTPUT_CHARACTERS);
  };
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding("utf8").on("data", record);
  /** The exit code, or the name of the signal. */
  const exited = new Promise((resolve) => {
    const end = (how) => {
      running.delete(child);
      resolve(how);
    };
    child.on("error", (error) => {
      record(error.message);
      end(error.code);
    });
    // The pause lets the last output arrive; "close" would wait for grandchildren too.
    child.on("exit", (code, signal) => setTimeout(end, 20, code ?? signal));
  });
  const kill = (signal = "SIGKILL") => {
    child.kill(signal);
    return exited;
  };
  return {
    pid: child.pid,
    exited,
    kill,
    output: () => output,
    pause: () => child.kill("SIGSTOP"),
    resume: () => child.kill("SIGCONT"),
    /** The first match in the output. Throws with the output if the process ends first. */
    printed: (pattern, timeoutMs = 600_000) =>
      until(
        () => {
          const match = pattern.exec(output);
          if (!match && !running.has(child)) throw new Error(`${command} ended early:\n${output}`);
          return match;
        },
        `${pattern} from ${command}`,
        timeoutMs,
      ),
    async stop() {
      child.kill("SIGCONT");
      const timer = setTimeout(kill, 15_000);
      const how = await kill("SIGTERM");
      clearTimeout(timer);
      return how;
    },
  };
}

/** One handle for a process and its successors. `start` resolves to a launched process that is ready. */
export async function restartable(start) {
  const handle = {
    async restart(...settings) {
      await handle.kill();
      Object.assign(handle, await start(...settings));
    },
  };
  return Object.assign(handle, await start());
}

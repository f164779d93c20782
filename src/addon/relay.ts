// The engine process. It only moves bytes between its parent and the addon, through two fixed buffers.
import { writeSync } from "node:fs";
import { Socket, type SocketConstructorOpts } from "node:net";
import { startNativeEngine } from "./addon.js";

const OUTPUT_FD = 3;
const WRITES_PER_COLLECTION = 128;

const collect = gc as NodeJS.GCFunction;
let writes = 0;

/** Not `exit`, which would wait for a step that may never return. */
function end(): void {
  process.kill(process.pid, "SIGKILL");
}

function relayOut(window: Buffer, length: number): void {
  try {
    for (let sent = 0; sent < length; ) sent += writeSync(OUTPUT_FD, window, sent, length - sent);
  } catch {
    end();
  }
  // Node leaves a few hundred bytes of garbage for each write. V8 would let that creep over 2 MiB of fresh pages,
  // give them back, and start again, which from outside looks like a leak.
  if (++writes % WRITES_PER_COLLECTION === 0) collect({ type: "minor" });
}

const engine = startNativeEngine(process.argv[2] as string, relayOut, end);
const buffer = Buffer.alloc(64 * 2 ** 10);
const onread = { buffer, callback: (length: number) => engine.write(buffer, length) };
new Socket({ fd: 0, writable: false, onread } as SocketConstructorOpts).on("close", end).on("error", end);

// Ctrl-C and service managers signal the whole group. The parent decides when its jobs have drained.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => {});

// The garbage from starting Node. Kept, it would be copied into fresh pages by the first collection above.
collect();

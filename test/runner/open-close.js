// Opens an engine, generates and closes it, again and again, and prints what the process holds each time.
// It is a program of its own so that a test runner's memory is not counted.
import { getHeapStatistics } from "node:v8";
import { Engine } from "../../dist/runner/engine.js";
import { readProcessMemory } from "../../dist/system/process-memory.js";
import { DEVICE } from "../support/device.js";

const [model, rounds] = process.argv.slice(2);
const readings = [];
for (let round = 0; round < Number(rounds); round++) {
  const engine = await Engine.open({ model, device: DEVICE, threads: 1, slots: 4, context: 2048 });
  await engine.chat({ messages: [{ role: "user", content: `Count to ${round}.` }], max_tokens: 4 });
  const open = readProcessMemory(process.pid).rssBytes;
  await engine.close();
  const closed = readProcessMemory(process.pid).rssBytes;
  readings.push({ open, closed, native: closed - getHeapStatistics().total_physical_size });
}
console.log(JSON.stringify(readings));

// The limits that a service process sets on V8's heap.
import { expect, test } from "vitest";
import { launch } from "../support/processes.js";

/** Prints the young generation's size before and after allocations that survive, which is what makes V8 enlarge it. */
const PROGRAM = `
  import { once } from "node:events";
  import { getHeapSpaceStatistics } from "node:v8";
  import { Worker } from "node:worker_threads";
  import { boundHeap } from "${new URL("../../dist/cli/heap.js", import.meta.url)}";

  const youngBytes = () => getHeapSpaceStatistics().find((space) => space.space_name === "new_space").space_size;
  boundHeap();
  const thread = new Worker("setInterval(() => {}, 1000)", { eval: true, execArgv: [] });
  await once(thread, "online");
  const before = youngBytes();
  const survivors = Array.from({ length: 500_000 }, (_, at) => ({ at }));
  console.log(JSON.stringify({ before, after: youngBytes(), count: survivors.length }));
  await thread.terminate();
`;

test("the young generation does not grow after a side thread has started", async () => {
  const child = launch(process.execPath, ["--input-type=module", "--eval", PROGRAM]);
  expect(await child.exited, child.output()).toBe(0);
  const { before, after } = JSON.parse(child.output());
  // At first only one of its two halves may be in use.
  expect(after).toBeLessThanOrEqual(2 * before);
});

// No schema costs memory for good. This has a file of its own, so that no other test's garbage hides a leak.

import { setImmediate } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { readProcessMemory } from "../../dist/system/process-memory.js";
import { checkStructuredOutput, StructuredOutput } from "../../dist/tools/structured-output.js";
import { MIB, openSupervisor, requestOf } from "../support/engines.js";
import { variedSchema } from "../support/schemas.js";
import { responseFormat } from "./machine.js";

setFlagsFromString("--expose-gc");
const collect = runInNewContext("gc");

test("a schema that repeats is compiled once, under the same limits, and is not kept", async () => {
  const output = new StructuredOutput(null, null, DEFAULT_LIMITS);
  const fieldsOf = (seed) => ({ response_format: responseFormat(variedSchema(seed)) });
  const grammarOf = async (seed) => (await output.structureOf(fieldsOf(seed))).grammar;
  const first = await grammarOf(1);
  expect(await grammarOf(1)).toBe(first);
  checkStructuredOutput(fieldsOf(1), DEFAULT_LIMITS, "full");
  const stricter = { ...DEFAULT_LIMITS, maxSchemaBytes: 10 };
  expect(() => checkStructuredOutput(fieldsOf(1), stricter, "full")).toThrow("--max-schema-bytes");
  await setImmediate();
  collect();
  expect((await grammarOf(1)) === first).toBe(false);
  expect(await grammarOf(2)).not.toEqual(first);
});

test("thousands of different schemas leave the engine and the heap as they were", async () => {
  const { runner } = await openSupervisor();
  let seed = 0;
  const memoryAfter = async (jobs) => {
    const end = seed + jobs;
    const lane = async () => {
      while (seed < end) {
        const response_format = responseFormat(variedSchema(seed++, 1));
        const outcome = await runner.run(
          requestOf({ prompt: "JSON:", response_format, max_tokens: 1 + (seed % 12) }),
        );
        if (outcome.status !== "completed" || outcome.memory.retained_bytes !== 0)
          expect.fail(JSON.stringify(outcome));
      }
    };
    await Promise.all(Array.from({ length: 4 }, lane));
    collect();
    const { heapUsed, arrayBuffers } = process.memoryUsage();
    return {
      engine: readProcessMemory(runner.status().enginePid).rssAnonBytes,
      heap: heapUsed + arrayBuffers,
    };
  };
  const before = await memoryAfter(500);
  const after = await memoryAfter(2000);
  expect(after.engine - before.engine).toBeLessThan(2 * MIB);
  expect(after.heap - before.heap).toBeLessThan(2 * MIB);
});

// `plateau plan`, and budgets on the host.
import { describe, expect, test } from "vitest";
import { budgetBytes, hostFreeBytes, WORKER_BYTES } from "../../dist/plan/budget.js";
import { plan, planJson } from "./plan-command.js";
import { MIB } from "./sessions.js";

const CPU = ["--device", "cpu"];

describe("on the host", () => {
  test("the KV pool gets what a budget leaves", async () => {
    const planned = await planJson([...CPU, "--max-memory", "300MiB"]);
    expect(planned.ceiling_bytes).toBeLessThanOrEqual(300 * MIB);
    // The pool grows in blocks of 256 tokens, which are 8 MiB here.
    expect(planned.ceiling_bytes).toBeGreaterThan(290 * MIB);
    expect(planned.kv_bytes).toBe(planned.kv_tokens * 32 * 1024);
    expect(planned.container_bytes).toBe(planned.ceiling_bytes + WORKER_BYTES);
  });

  test("serve_bytes is the sum of every process's plan, and follows --max-stored", async () => {
    const [small, large] = [await planJson([...CPU, "--max-stored", "64MiB"]), await planJson(CPU)];
    const { ceiling_bytes, worker, api, redis } = small;
    expect(small.serve_bytes).toBe(ceiling_bytes + worker.total_bytes + api.total_bytes + redis.total_bytes);
    expect(worker.total_bytes).toBe(WORKER_BYTES);
    expect([redis.stored_bytes, large.redis.stored_bytes]).toEqual([64 * MIB, 1024 * MIB]);
  });

  test("the table says how many jobs fit", async () => {
    const { output } = await plan([...CPU, "--kv-tokens", 4096]);
    expect(output).toMatch(/KV pool +128\.0 MiB/);
    expect(output).toMatch(/4 of 1,024 tokens\n +8 of 512 tokens\n +16 of 256 tokens/);
  });

  test("a budget that cannot work is refused with the shortfall, and each fix that it names works", async () => {
    const flags = [...CPU, "--max-memory", "200MiB", "--kv-tokens", 8192];
    const { code, output } = await plan(flags);
    expect(code).toBe(1);
    expect(output).toMatch(
      /^plateau: The engine needs .* which is [\d.]+ MiB over its budget of 200.0 MiB.*\n$/,
    );
    const fixes = /Use (.*)\.\n/.exec(output)[1].split(", or ");
    expect(fixes).toHaveLength(2);
    for (const fix of fixes) await planJson([...flags, ...fix.split(" ")]);
  });

  test("the default budget stays inside a container's limit, with room for the worker", () => {
    const free = hostFreeBytes({ freeBytes: 64 * 1024 * MIB, limitBytes: 1024 * MIB });
    expect(budgetBytes(undefined, free, "--max-memory") + WORKER_BYTES).toBeLessThan(1024 * MIB);
    expect(budgetBytes("1.0", free, "--max-memory") + WORKER_BYTES).toBe(1024 * MIB);
  });

  test.each([
    [["--max-memory", "lots"], /"lots" is not a size/],
    [["--max-memory", "6"], /--max-memory is 6/],
    [["--context", 2048], /trained for 1024/],
    [["--context", 512, "--kv-tokens", 256], /cannot hold/],
    [["--tensor-split", "1,1"], /2 shares, but 0 GPUs/],
  ])("%j is refused", async (flags, message) => {
    expect(await plan([...CPU, ...flags])).toEqual({ code: 1, output: expect.stringMatching(message) });
  });
});

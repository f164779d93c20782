// `plateau plan`, and budgets on the host.
import { describe, expect, test } from "vitest";
import { budgetBytes, hostFreeBytes, workerBytes } from "../../dist/plan/budget.js";
import { generatedModel, hybridModel } from "../support/models.js";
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
    expect(planned.container_bytes).toBe(planned.ceiling_bytes + workerBytes());
  });

  test("serve_bytes is the sum of every process's plan, and follows --max-stored", async () => {
    const [small, large] = [await planJson([...CPU, "--max-stored", "64MiB"]), await planJson(CPU)];
    const { ceiling_bytes, worker, api, redis } = small;
    expect(small.serve_bytes).toBe(ceiling_bytes + worker.total_bytes + api.total_bytes + redis.total_bytes);
    expect(worker.total_bytes).toBe(workerBytes());
    expect([redis.stored_bytes, large.redis.stored_bytes]).toEqual([64 * MIB, 1024 * MIB]);
    expect(large.redis).toMatchObject({ records_bytes: 128 * MIB, rewrite_bytes: 1152 * MIB });
  });

  test("the default context is as long as the pool allows, up to 32,768, and does not enlarge the pool", async () => {
    const model = await generatedModel({ name: "long", context: 65_536 });
    const planWith = (...flags) => planJson([...CPU, "--model", model, ...flags]);
    expect(await planWith()).toMatchObject({ context: 32_768, kv_tokens: 32_768 });
    expect(await planWith("--slots", 2)).toMatchObject({ context: 16_384, kv_tokens: 16_384 });
    expect(await planWith("--max-memory", "4GiB")).toMatchObject({ context: 32_768, kv_tokens: 16 * 8192 });
    expect(await planWith("--context", 65_536)).toMatchObject({ context: 65_536, kv_tokens: 65_536 });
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

  test("a hybrid's states are counted, and its slots give way to a budget unless they are set", async () => {
    const model = await hybridModel("qwen35", {
      width: 512,
      heads: 8,
      layers: 8,
      stateSize: 128,
      context: 1024,
      sparse: true,
    });
    const flags = [...CPU, "--model", model];
    // Four layers, each with eight matrices of 128 x 128, and the last three inputs of 2,048 convolutions.
    const stateBytes = 4 * (8 * 128 * 128 + 3 * 2048) * 4;
    const roomy = await planJson(flags);
    expect(roomy).toMatchObject({ slots: 16, state_bytes: (16 + 12) * stateBytes });

    flags.push("--max-memory", roomy.ceiling_bytes - roomy.kv_bytes - roomy.state_bytes / 2);
    const tight = await planJson(flags);
    expect(tight.ceiling_bytes).toBeLessThanOrEqual(flags.at(-1));
    expect(tight).toMatchObject({ slots: expect.toBeOneOf([4, 5, 6, 7, 8]), context: 1024 });
    expect((await plan(flags)).output).toMatch(/\nStates +\d+\.\d MiB\n/);
    expect((await plan([...flags, "--slots", 16])).output).toMatch(/MiB of states, .* over its budget/);
  });

  test("the default budget stays inside a container's limit, with room for the worker", () => {
    const free = hostFreeBytes({ freeBytes: 64 * 1024 * MIB, limitBytes: 1024 * MIB });
    expect(budgetBytes(undefined, free, "--max-memory") + workerBytes()).toBeLessThan(1024 * MIB);
    expect(budgetBytes("1.0", free, "--max-memory") + workerBytes()).toBe(1024 * MIB);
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

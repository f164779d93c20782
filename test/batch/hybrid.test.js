// A hybrid model shares a prefix only where it has saved a state, and a batch's first rows do not show where that is.
import { expect, onTestFinished, test } from "vitest";
import { hybridModel } from "../support/models.js";
import { startService } from "../support/service.js";
import { SMALL_ENGINE, workspace } from "./command.js";
import { batchesAt } from "./hosted.js";

const model = await hybridModel("qwen35", { type: "Q8_0" });
const PREFIX = Array.from({ length: 100 }, (_, at) => 100 + at);
// The first 40 rows have 102 tokens in common, and the first 80 have 101.
const ROWS = Array.from({ length: 160 }, (_, row) => {
  const own = [Math.floor(row / 80), Math.floor(row / 40), row, row].map((token) => 300 + token);
  const body = { prompt: [...PREFIX, ...own], max_tokens: 2, temperature: 0 };
  return { custom_id: `row-${row}`, method: "POST", url: "/v1/completions", body };
});

function expectPrefixOnce(results) {
  const shared = results.map(({ response }) => response.body.usage.prompt_tokens_details.cached_tokens);
  expect(shared).toHaveLength(ROWS.length);
  expect(shared.filter((tokens) => tokens < PREFIX.length)).toEqual([0]);
  for (const { memory } of results) expect(memory.state_bytes_reserved).toBeGreaterThan(0);
}

test("`plateau batch` computes the prefix of all its rows once", async () => {
  const space = workspace();
  space.write("in.jsonl", ROWS);
  const { code, output } = await space.run(["in.jsonl", "-o", "out.jsonl", "--model", model]);
  expect(code, output).toBe(0);
  expectPrefixOnce(space.results("out.jsonl"));
});

test("so does a hosted batch, and no state outlasts it", async () => {
  const service = await startService({ model, flags: SMALL_ENGINE });
  onTestFinished(() => service.stop());
  const batches = batchesAt(service.url);
  const { id } = await batches.create(ROWS);
  expectPrefixOnce(await batches.download((await batches.ended(id)).output_file_id));

  const metrics = async () => (await fetch(`${service.url}/metrics`)).text();
  expect(await metrics()).toMatch(/^plateau_state_pool_bytes\{.*\} [1-9]/m);
  await expect.poll(metrics, { timeout: 60_000 }).toMatch(/^plateau_state_used_bytes\{.*\} 0$/m);
});

// Today's commands go on from the files that release 1 left: a batch's progress file, and the model cache.
import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { parseJsonl, workspace } from "../batch/command.js";
import { startHub } from "../model/mock-hub.js";
import { tinyModel } from "../support/models.js";
import { plateau } from "../support/service.js";
import { HUB_REPOSITORY, OFFLINE_FLAGS, OFFLINE_INPUT, OFFLINE_ROWS, ROW_TOKENS } from "./scenario.js";
import { readFixture, writeWithFolders } from "./snapshot.js";

// The progress file holds a digest of the weights, so this also needs `tinyModel` to keep its bytes.
test("a killed batch keeps its saved rows, and runs only the rest", async () => {
  const space = workspace();
  const progress = readFixture("out.jsonl.progress");
  space.write("in.csv", OFFLINE_INPUT);
  space.write("out.jsonl.progress", progress);
  const saved = parseJsonl(progress).slice(1);

  const { code, output } = await space.run(OFFLINE_FLAGS);
  expect(code, output).toBe(0);
  expect(output).toContain(`${saved.length} of ${OFFLINE_ROWS} rows are saved already.`);
  const results = space.results("out.jsonl");
  for (const { row, result } of saved) expect(results[row]).toEqual(result);
  const generated = results.map(({ response }) => response.body.usage.completion_tokens);
  expect(generated).toEqual(Array(OFFLINE_ROWS).fill(ROW_TOKENS));
});

test("a model in the cache is used, and the hub is not asked", async () => {
  const space = workspace();
  const weights = readFileSync(await tinyModel());
  for (const [name, text] of Object.entries(JSON.parse(readFixture("model-cache.json")))) {
    writeWithFolders(space.path(name), text ?? weights);
  }
  const hub = await startHub({});
  onTestFinished(hub.close);

  const flags = ["--model", `hf:${HUB_REPOSITORY}`, "--cache-dir", space.folder, "--device", "cpu"];
  const plan = plateau(["plan", ...flags], { env: { HF_ENDPOINT: hub.url } });
  expect(await plan.exited, plan.output()).toBe(0);
  expect(hub.requests).toEqual([]);
});

// A batch's answers do not depend on where it was interrupted.
import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { realModel } from "../support/models.js";
import { until } from "../support/processes.js";
import { chatRow, workspace } from "./command.js";

const ROWS = 40;

test("a batch that is killed and resumed gives the same bytes as one that is not", async () => {
  const space = workspace();
  const fields = (seed) => ({ max_tokens: 4 + (seed % 9), logprobs: true, seed, temperature: seed % 2 });
  space.write(
    "in.jsonl",
    Array.from({ length: ROWS }, (_, row) => chatRow(`row-${row}`, `Name ${row} rivers.`, fields(row))),
  );
  const model = await realModel();
  const args = (output) => ["in.jsonl", "-o", output, "--model", model];
  const answers = (output) =>
    space.results(output).map(({ response }) => JSON.stringify(response.body.choices));
  const progress = "killed.jsonl.progress";
  const savedRows = () =>
    existsSync(space.path(progress)) ? space.read(progress).split("\n").length - 2 : 0;

  for (const rows of [5, 20]) {
    const run = space.start(args("killed.jsonl"));
    await until(() => savedRows() >= rows);
    await run.kill();
    expect(savedRows()).toBeLessThan(ROWS);
  }
  expect((await space.run(args("killed.jsonl"))).code).toBe(0);
  expect((await space.run([...args("whole.jsonl"), "--slots", 7])).code).toBe(0);
  expect(answers("killed.jsonl")).toHaveLength(ROWS);
  expect(answers("killed.jsonl")).toEqual(answers("whole.jsonl"));
});

// The first pass, the plan and the driver together, on an executor that answers in a seeded order and can be killed.
import { Readable } from "node:stream";
import fc from "fast-check";
import { expect, test } from "vitest";
import { drive } from "../../dist/batch/driver.js";
import { firstPass } from "../../dist/batch/first-pass.js";
import { Plan } from "../../dist/batch/plan.js";
import { ProgressFile } from "../../dist/batch/progress-file.js";
import { isRejected, unrunResult } from "../../dist/batch/row.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { Dice } from "../support/dice.js";
import { workspace } from "./command.js";

const LONG = "x".repeat(70_000);
/** Some look like the plan's own syntax, or are longer than a block of its file. A null prompt is rejected. */
const TEXTS = ["a", "b", "é\n", ',"request":{', LONG];
const ROWS = fc.array(fc.record({ id: fc.constantFrom(...TEXTS), prompt: fc.constantFrom(null, ...TEXTS) }), {
  minLength: 1,
  maxLength: 12,
});

async function planOf(rows, scratchFolder, keepOrder) {
  const entries = rows.map(({ id, prompt }, index) => ({
    line: index + 1,
    custom_id: id + index,
    url: "/v1/completions",
    body: { prompt },
  }));
  const plan = await Plan.temporary(scratchFolder);
  for await (const line of firstPass(entries, { limits: DEFAULT_LIMITS, scratchFolder, keepOrder }))
    await plan.append(line);
  return plan;
}

test("a plan has every row, sorted or in the input's order, and names its last row if that is short", async () => {
  const { folder } = workspace();
  const property = fc.asyncProperty(ROWS, fc.boolean(), async (rows, keepOrder) => {
    const plan = await planOf(rows, folder, keepOrder);
    const planned = await Readable.from(plan.rows()).toArray();
    const prompts = planned.map((row) => (isRejected(row) ? null : plan.read(row).request.body.prompt));
    expect(prompts).toEqual(planned.map(({ index }) => rows[index].prompt));
    const inInputOrder = keepOrder ? planned : planned.toSorted((a, b) => a.index - b.index);
    expect(inInputOrder.map((row) => row.custom_id)).toEqual(rows.map(({ id }, index) => id + index));
    const keys = prompts.map((prompt) => prompt ?? "");
    if (!keepOrder) expect(keys).toEqual(keys.toSorted());

    const { start, end, index } = planned.at(-1);
    const isUsable = rows[index].prompt !== null && !Object.values(rows[index]).includes(LONG);
    expect(await plan.lastRow()).toEqual(isUsable ? { start, end } : undefined);
    await plan[Symbol.asyncDispose]();
  });
  await fc.assert(property, { seed: 5, numRuns: 40 });
});

/** Groups rows in pairs. A kill loses the rows in flight. */
function executorOf({ progress }, dice, kill, answered) {
  const inFlight = [];
  return {
    async *group(rows) {
      const all = await Readable.from(rows).toArray();
      while (all.length > 0) yield { rows: all.splice(0, 2) };
    },
    async send({ rows }) {
      return inFlight.length < 3 && inFlight.push(...rows) > 0;
    },
    async collect() {
      if (dice.int(1, 4) === 1) return kill();
      const [row] = inFlight.splice(dice.int(0, inFlight.length - 1), 1);
      answered.push(row.index);
      progress.save(row.index, unrunResult(row, "answered", ""));
    },
    get hasRowsInFlight() {
      return inFlight.length > 0;
    },
  };
}

test("however often a batch is killed and driven again, each row gets one result", async () => {
  const space = workspace();
  const path = space.path("progress");
  const property = fc.asyncProperty(ROWS, fc.boolean(), fc.nat(), async (rows, keepOrder, seed) => {
    const [dice, answered] = [new Dice(seed), []];
    const plan = await planOf(rows, space.folder, keepOrder);
    await ProgressFile.create(path, {});
    for (let killed = true; killed; ) {
      const life = new AbortController();
      const batch = { plan, progress: await ProgressFile.open(path, rows.length), signal: life.signal };
      await drive(
        batch,
        executorOf(batch, dice, () => life.abort(), answered),
      );
      await batch.progress[Symbol.asyncDispose]();
      killed = life.signal.aborted;
    }
    await plan[Symbol.asyncDispose]();
    const ascending = (indexes) => indexes.toSorted((a, b) => a - b);
    expect(ascending(answered)).toEqual([...rows.keys()].filter((index) => rows[index].prompt !== null));
    const [_header, ...lines] = space.results("progress");
    expect(ascending(lines.map(({ row }) => row))).toEqual([...rows.keys()]);
  });
  await fc.assert(property, { seed: 6, numRuns: 30 });
});

// A batch's log and output files, against a plain model of them.
import { text } from "node:stream/consumers";
import fc from "fast-check";
import { expect, test } from "vitest";
import { LogReaders } from "../../dist/hosted/log-readers.js";
import { mergeOutputFiles } from "../../dist/hosted/output-files.js";
import { ResultLog } from "../../dist/hosted/result-log.js";
import { RANGE_BYTES } from "../../dist/protocol/process-plan.js";
import { newId } from "../../dist/queue/ids.js";
import { openFileStore } from "../../dist/store/backends/open.js";
import { jsonl, parseJsonl, workspace } from "../batch/command.js";

const ROWS = 24;
const resultOf = (row, writer) => ({
  line: row + 1,
  custom_id: writer,
  response: null,
  error: { code: "é", message: "It never ran." },
});

async function openContext() {
  return { store: await openFileStore(workspace().folder), dataDir: workspace().folder };
}

async function readLog(readers, batch) {
  const reader = await readers.open(batch);
  return parseJsonl(await text(reader.blocks).finally(() => reader[Symbol.asyncDispose]()));
}

test("two writers whose writes fail, or lose their answers, never change or repeat a stored result", async () => {
  const context = await openContext();
  const readers = new LogReaders(context);
  const step = fc.record({
    writer: fc.constantFrom("a", "a", "b"),
    rows: fc.uniqueArray(fc.nat(ROWS - 1), { maxLength: 2 }),
    fault: fc.constantFrom("none", "none", "before", "after"),
  });
  const property = fc.asyncProperty(fc.array(step, { minLength: 20, maxLength: 40 }), async (steps) => {
    const batch = { id: newId("batch"), rows: ROWS };
    const stored = [];
    let fault;
    const store = {
      read: (key) => context.store.read(key),
      async write(key, blocks, options) {
        if (fault === "before") throw new Error("away");
        const content = await text(blocks);
        await context.store.write(key, content, options);
        stored.push(...parseJsonl(content));
        if (fault === "after") throw new Error("away");
      },
    };
    const logs = {};
    for (const { writer, rows, ...rest } of steps) {
      fault = rest.fault;
      logs[writer] ??= await ResultLog.open({ ...context, store }, batch);
      const log = logs[writer];
      await log.saveJson(
        rows.map((index) => ({ index, json: Buffer.from(JSON.stringify(resultOf(index, writer))) })),
      );
      const error = await log.sync().catch((thrown) => thrown);
      if (!error) for (const row of rows) expect(stored.map((line) => line.row)).toContain(row);
      if (error?.code !== "file_exists") continue;
      await log[Symbol.asyncDispose]();
      logs[writer] = undefined;
    }
    for (const log of Object.values(logs)) await log?.[Symbol.asyncDispose]();
    const expected = stored.toSorted((a, b) => a.row - b.row).map(({ result }) => result);
    expect(await Promise.all([readLog(readers, batch), readLog(readers, batch)])).toEqual([
      expected,
      expected,
    ]);
  });
  await fc.assert(property, { seed: 31, numRuns: 15 });
});

test("an earlier release's progress file that is cut at any byte keeps its whole rows, and the log goes on", async () => {
  const context = await openContext();
  const lines = [0, 1].map((row) => ({ row, result: resultOf(row, "old") }));
  const bytes = Buffer.from(jsonl([{ format: "plateau-batch-progress" }, ...lines]));
  const property = fc.asyncProperty(fc.nat(bytes.length), async (length) => {
    const batch = { id: newId("batch"), rows: 3 };
    await context.store.write(`batches/${batch.id}/progress.jsonl`, bytes.subarray(0, length));
    const log = await ResultLog.open(context, batch);
    await log.save(2, resultOf(2, "new"));
    await log.sync();
    await log[Symbol.asyncDispose]();
    const whole = lines.filter((line) => bytes.subarray(0, length).includes(JSON.stringify(line)));
    const expected = [...whole.map(({ result }) => result), resultOf(2, "new")];
    expect(await readLog(new LogReaders(context), batch)).toEqual(expected);
  });
  await fc.assert(property, {
    seed: 31,
    numRuns: 30,
    examples: [[bytes.length], [bytes.length - 1], [bytes.length - 2]],
  });
});

test("the two output files merge in the input's order, with rows of any length around a range's", async () => {
  const { store } = await openContext();
  const files = { find: async (_owner, id) => ({ id }), open: ({ id }) => store.read(`files/${id}/content`) };
  const length = fc.oneof(
    fc.nat(9),
    fc.integer({ min: RANGE_BYTES - 30, max: RANGE_BYTES }),
    fc.constant(1e5),
  );
  const property = fc.asyncProperty(fc.array(fc.tuple(fc.boolean(), length)), async (kinds) => {
    const rows = kinds.map(([, bytes], at) => ({ body: [`é${"x".repeat(bytes)}`], line: at + 1 }));
    const [answered, failed] = [true, false].map((kind) => rows.filter((_, at) => kinds[at][0] === kind));
    await store.write("files/out/content", jsonl(answered));
    await store.write("files/errors/content", jsonl(failed));
    const tally = { completed: answered.length, failed: failed.length };
    const merged = await text(
      mergeOutputFiles({ store, files }, { outputFileId: "out", errorFileId: "errors", tally }),
    );
    expect(merged === rows.map((row) => `${JSON.stringify(row)}\n`).join("")).toBe(true);
  });
  await fc.assert(property, { seed: 31, numRuns: 40 });
});

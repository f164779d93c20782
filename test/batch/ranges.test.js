// Long results are outlined and copied without being parsed or held.
import { mkdtemp, open, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { copyLines } from "../../dist/batch/lines.js";
import { Outline } from "../../dist/batch/outline.js";
import { RANGE_BYTES } from "../../dist/protocol/process-plan.js";

const SEEDED = { seed: 1, numRuns: 300 };

test("an outline is the value with its lists empty, wherever the blocks end", () => {
  const awkward = fc.string({ unit: fc.constantFrom(...'[]"\\é🙂\n') });
  const value = fc.object({ key: awkward, values: [awkward, fc.integer()] });
  const property = fc.property(value, fc.integer({ min: 1, max: 9 }), (object, step) => {
    const json = Buffer.from(JSON.stringify(object));
    const outline = new Outline();
    for (let at = 0; at < json.length; at += step) outline.add(json.subarray(at, at + step));
    expect(outline.text).toBe(JSON.stringify(object, (_, item) => (Array.isArray(item) ? [] : item)));
  });
  fc.assert(property, SEEDED);
});

test("a list that a power cut filled with zeros has no outline", () => {
  expect(new Outline().add(Buffer.from('{"choices":[1,\0\0\0,2]}')).text).toBe("");
});

test("ranges are copied as lines, at any length around a block's", async () => {
  const folder = await mkdtemp(join(tmpdir(), "plateau-ranges-"));
  const file = await open(join(folder, "text"), "w+");
  onTestFinished(() => file.close().then(() => rm(folder, { recursive: true })));
  const text = Array.from({ length: RANGE_BYTES }, (_, index) => index).join();
  await file.writeFile(text);
  const length = fc.constantFrom(1, 2, RANGE_BYTES - 2, RANGE_BYTES - 1, RANGE_BYTES, 2 * RANGE_BYTES + 1);
  const property = fc.asyncProperty(
    fc.array(fc.tuple(fc.nat(99), length), { maxLength: 5 }),
    async (places) => {
      const ranges = places.map(([start, bytes]) => ({ descriptor: file.fd, start, end: start + bytes }));
      const expected = ranges.map(({ start, end }) => `${text.slice(start, end)}\n`).join("");
      expect((await buffer(copyLines(ranges))).toString() === expected).toBe(true);
    },
  );
  await fc.assert(property, SEEDED);
});

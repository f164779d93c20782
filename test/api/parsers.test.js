import fc from "fast-check";
import { expect, test } from "vitest";
import { readServerEvents } from "../../dist/client/server-events.js";
import { measureJson } from "../../dist/protocol/json-body.js";
import { parseBytes, parseMilliseconds } from "../../dist/protocol/units.js";
import { isId, newId } from "../../dist/queue/ids.js";

const SEEDED = { seed: 1, numRuns: 500 };

function depthOf(value) {
  if (typeof value !== "object" || value === null) return 0;
  return 1 + Math.max(0, ...Object.values(value).map(depthOf));
}

function partsOf(value) {
  if (typeof value !== "object" || value === null) return 0;
  const own = 1 + (Array.isArray(value) ? 0 : Object.keys(value).length);
  return Object.values(value).reduce((sum, child) => sum + partsOf(child), own);
}

test("the depth and parts read from bytes are those of the value, whatever its strings hold", () => {
  const values = fc.jsonValue({ stringUnit: fc.constantFrom(...'[]{}:"\\é'), depthSize: "large" });
  const property = fc.property(values, (value) => {
    const bytes = Buffer.from(JSON.stringify([value]));
    expect(measureJson(bytes)).toEqual({ depth: depthOf([value]), parts: partsOf([value]) });
  });
  fc.assert(property, SEEDED);
});

test("server-sent events are read the same however their bytes are cut", async () => {
  const data = fc.string({ unit: fc.constantFrom(..."a: 🙂é\u2028") });
  const events = fc.array(fc.record({ id: fc.nat().map(String), event: fc.constant("chunk"), data }));
  const newlines = fc.constantFrom("\n", "\r\n");
  const property = fc.asyncProperty(
    events,
    newlines,
    fc.integer({ min: 1, max: 9 }),
    async (sent, newline, size) => {
      const text = sent
        .map(({ id, event, data }) => `:\n\nid: ${id}\nevent: ${event}\ndata: ${data}\n\n`)
        .join("");
      const bytes = Buffer.from(text.replaceAll("\n", newline));
      const pieces = [];
      for (let at = 0; at < bytes.length; at += size) pieces.push(bytes.subarray(at, at + size));
      const read = [];
      for await (const event of readServerEvents(pieces)) read.push(event);
      expect(read).toEqual(sent);
    },
  );
  await fc.assert(property, SEEDED);
});

test("sizes and times are read in their units", () => {
  expect(["512MiB", "6GB", "1.5 kib", "7"].map(parseBytes)).toEqual([2 ** 29, 6e9, 1536, 7]);
  expect(["30s", "5m", "4d", "250ms", "2"].map(parseMilliseconds)).toEqual([3e4, 3e5, 3456e5, 250, 2000]);
  for (const text of ["", "-1MB", "6G", "1,5GB", "1e3", "1constructor", "99999999TB"]) {
    expect(() => parseBytes(text)).toThrow(/not a size/);
  }
});

test("any text is a whole size or is refused", () => {
  const texts = fc.string({ unit: fc.constantFrom(..."0199. -eKMiB") });
  const property = fc.property(texts, (text) => {
    try {
      const bytes = parseBytes(text);
      return Number.isSafeInteger(bytes) && bytes >= 0;
    } catch (error) {
      return error.message.includes("not a size");
    }
  });
  fc.assert(property, SEEDED);
});

test("ids sort in the order they were made, and nothing can be added to one", () => {
  const ids = Array.from({ length: 5000 }, () => newId("job"));
  expect([...new Set(ids)].sort()).toEqual(ids);
  expect(ids.every((id) => isId("job", id))).toBe(true);
  const property = fc.property(
    fc.string({ minLength: 1, unit: "binary-ascii" }),
    (tail) => !isId("job", ids[0] + tail),
  );
  fc.assert(property, SEEDED);
});

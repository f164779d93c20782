// The buffers that an import uses again.
import fc from "fast-check";
import { expect, test } from "vitest";
import { Scratch } from "../../dist/model/gguf/scratch.js";

const KINDS = ["bytes", "floats", "words"];
const take = fc.record({ user: fc.nat(3), kind: fc.constantFrom(...KINDS), length: fc.nat(300) });

test("no two arrays that are in use share memory", () => {
  const property = fc.property(
    fc.array(fc.oneof(take, fc.record({ user: fc.nat(3) })), { maxLength: 100 }),
    (steps) => {
      const users = Array.from({ length: 4 }, () => ({ scratch: new Scratch(), arrays: [] }));
      for (const { user, kind, length } of steps) {
        const { scratch, arrays } = users[user];
        if (kind) {
          arrays.push(scratch[kind](length));
          expect(arrays.at(-1)).toHaveLength(length);
        } else {
          scratch[Symbol.dispose]();
          arrays.length = 0;
        }
        const buffers = users.flatMap((each) => each.arrays.map(({ buffer }) => buffer));
        expect(new Set(buffers).size).toBe(buffers.length);
      }
    },
  );
  fc.assert(property, { seed: 1 });
});

test("layers of the same sizes stop allocating", () => {
  const matrices = fc.array(fc.array(fc.nat(5000), { maxLength: 6 }), { maxLength: 7 });
  const property = fc.property(matrices, (layer) => {
    const seen = new Set();
    function importLayers(count) {
      for (const sizes of Array(count).fill(layer).flat()) {
        const scratch = new Scratch();
        for (const bytes of sizes) seen.add(scratch.bytes(bytes).buffer);
        scratch[Symbol.dispose]();
      }
      return seen.size;
    }
    expect(importLayers(8)).toBe(importLayers(50));
  });
  fc.assert(property, { seed: 1 });
});

// The streaming changes of a tensor's order, against plain indexing, on any shape and any cuts between pieces.
import fc from "fast-check";
import { expect, test } from "vitest";
import { bytesOf, elementCount } from "../../dist/model/gguf/format.js";
import { half, range, selected, transposed } from "../../dist/model/import/description/rearrange.js";

const shapes = fc.array(fc.integer({ min: 1, max: 6 }), { minLength: 2, maxLength: 3 });
const cuts = fc.integer({ min: 1, max: 50 });

/** Each value is its own index. */
function numbered(shape, cutBytes) {
  const bytes = bytesOf(Float32Array.from(range(0, elementCount(shape))));
  const pieces = () =>
    range(0, Math.ceil(bytes.length / cutBytes)).map((at) =>
      bytes.subarray(at * cutBytes, (at + 1) * cutBytes),
    );
  return { type: "F32", shape, pieces };
}

async function valuesOf(tensor, pieceBytes) {
  const pieces = [];
  for await (const piece of tensor.pieces(pieceBytes)) pieces.push(Buffer.from(piece));
  expect(pieces.slice(0, -1).filter(({ length }) => length !== pieceBytes)).toEqual([]);
  return [...new Float32Array(Uint8Array.from(Buffer.concat(pieces)).buffer)];
}

/** Every position in a tensor of this shape, in the order of its storage. */
const positions = (shape) =>
  shape.reduce((all, length) => all.flatMap((outer) => range(0, length).map((at) => [...outer, at])), [[]]);
const indexOf = (position, shape) => position.reduce((index, at, axis) => index * shape[axis] + at, 0);

test("a selection takes the same indices from each period of its axis", async () => {
  const picks = fc.array(fc.nat(), { minLength: 1, maxLength: 6 });
  const property = fc.asyncProperty(
    shapes,
    fc.nat(),
    fc.integer({ min: 1, max: 3 }),
    picks,
    cuts,
    cuts,
    async (unit, anyAxis, periods, picked, cutIn, cutOut) => {
      const axis = anyAxis % unit.length;
      const period = unit[axis];
      const shape = unit.with(axis, period * periods);
      const order = picked.map((index) => index % period);
      const result = selected(numbered(shape, cutIn), axis, { period, order: () => order }, "t");
      expect(result.shape).toEqual(shape.with(axis, periods * order.length));
      const source = (at) => Math.floor(at / order.length) * period + order[at % order.length];
      expect(await valuesOf(result, cutOut)).toEqual(
        positions(result.shape).map((position) =>
          indexOf(position.with(axis, source(position[axis])), shape),
        ),
      );
    },
  );
  await fc.assert(property, { seed: 1 });
});

test("transposing swaps the last two axes", async () => {
  const swapped = (list) => [...list.slice(0, -2), list.at(-1), list.at(-2)];
  const property = fc.asyncProperty(shapes, cuts, cuts, async (shape, cutIn, cutOut) => {
    const result = transposed(numbered(shape, cutIn));
    expect(result.shape).toEqual(swapped(shape));
    expect(await valuesOf(result, cutOut)).toEqual(
      positions(result.shape).map((position) => indexOf(swapped(position), shape)),
    );
  });
  await fc.assert(property, { seed: 1 });
});

test("a selection that does not fit its axis, or would cut a quantized block, is refused", () => {
  expect(() => selected(numbered([6, 2], 8), 0, { period: 4, order: () => [0] }, "q")).toThrow(
    /^q is \[6, 2\], and does not fit/,
  );
  expect(() => selected({ type: "Q8_0", shape: [2, 32] }, 1, half(1), "q")).toThrow(
    /not whole blocks of Q8_0/,
  );
});

// Any value that a file can store gives a cell, and comes back from it. So no table fails after the model's work.
import fc from "fast-check";
import { expect, test } from "vitest";
import { ArrowType, decodeArrowSchema, encodeArrowSchema } from "../../../dist/batch/parquet/arrow.js";
import { conversionOf } from "../../../dist/batch/parquet/leaf.js";

const INT32 = fc.integer();
const INT64 = fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n);
const INT96 = fc
  .tuple(INT32, fc.bigInt(0n, 86_400n * 10n ** 9n - 1n))
  .map(([day, time]) => (BigInt(day) << 64n) | time);
const bytes = (length) => fc.uint8Array({ minLength: length ?? 0, maxLength: length });
const fixed = (type_length, annotation) => [
  bytes(type_length),
  { type: "FIXED_LEN_BYTE_ARRAY", type_length, ...annotation },
];
const timestamp = (unit, timezone) => [
  INT64,
  { type: "INT64", logical_type: { type: "TIMESTAMP", unit, isAdjustedToUTC: timezone !== undefined } },
  timezone && { type: { timezone } },
];
const period = (freq) => {
  const extension = { name: "pandas.period", metadata: JSON.stringify({ freq }) };
  const metadata = Object.entries(extension).map(([part, value]) => ({
    key: `ARROW:extension:${part}`,
    value,
  }));
  return [`a period of ${freq}`, INT64, { type: "INT64" }, { metadata }];
};

test.each([
  ["a date", INT32, { type: "INT32", converted_type: "DATE" }],
  ["a time", INT32, { type: "INT32", logical_type: { type: "TIME", unit: "MILLIS" } }],
  ["a timestamp", ...timestamp("MILLIS")],
  ["a timestamp in a zone", ...timestamp("MICROS", "America/St_Johns")],
  ["a timestamp at an offset", ...timestamp("NANOS", "+05:45")],
  ["a timestamp in an unknown zone", ...timestamp("MILLIS", "Mars/Olympus")],
  ["an INT96", INT96, { type: "INT96" }],
  ["a duration", INT64, { type: "INT64" }, { typeId: ArrowType.Duration, type: { unit: 2 } }],
  ...["A-DEC", "Q-MAR", "M", "W-FRI", "B", "D", "h", "ns", "unknown"].map(period),
  ["an unsigned integer", INT64, { type: "INT64", converted_type: "UINT_64" }],
  ["a float", fc.float(), { type: "FLOAT" }],
  ["a double", fc.double(), { type: "DOUBLE" }],
  ["a decimal", ...fixed(9, { converted_type: "DECIMAL", scale: 4 })],
  ["an interval", ...fixed(12, { converted_type: "INTERVAL" })],
  ["a UUID", ...fixed(16, { logical_type: { type: "UUID" } })],
  ["a value whose annotation does not fit", ...fixed(3, { logical_type: { type: "UUID" } })],
  ["any bytes", bytes(), { type: "BYTE_ARRAY" }],
])("%s comes back from its cell", (_, values, element, field) => {
  const { toCell, fromText } = conversionOf(element, field);
  const property = fc.property(values, (stored) => {
    const back = fromText(toCell(stored).text);
    expect(stored instanceof Uint8Array ? Uint8Array.from(back) : back).toEqual(stored);
  });
  fc.assert(property, { seed: 9, numRuns: 300 });
});

test("an Arrow schema comes back, and with any byte changed it gives fields or a RangeError", () => {
  const zoned = { name: "é", typeId: ArrowType.Timestamp, type: { unit: 3, timezone: "UTC" } };
  const fields = [
    { name: "list", typeId: ArrowType.List, children: [zoned], metadata: [{ key: "a", value: "" }] },
  ];
  const original = Buffer.from(encodeArrowSchema(fields, []), "base64");
  expect(decodeArrowSchema(original.toString("base64"))).toMatchObject(fields);
  for (let at = 0; at < original.length; at++) {
    try {
      decodeArrowSchema(
        Buffer.from(original)
          .fill(0x7f, at, at + 1)
          .toString("base64"),
      );
    } catch (error) {
      expect(error.name).toBe("RangeError");
    }
  }
});

// Reads and writes FlatBuffers' tables from a description of their fields. Arrow's own libraries for JavaScript trust
// every length in a buffer, so one damaged byte could exhaust memory there.

export type FlatTable = { [field: string]: unknown };
/** A table's fields, in the order of their ids. */
export type Layout = { [field: string]: Slot };
/** A layout is a function of the parent table, because a union's type is in another of the parent's fields. */
type Child = (parent: FlatTable) => Layout;
type Slot = keyof typeof INTEGER_BYTES | "string" | { table: Child } | { vector: Child };

/** Of a 64-bit integer only the low 48 bits are used. */
const INTEGER_BYTES = { int8: 1, int16: 2, int32: 4, int64: 6 };
const MAX_DEPTH = 128;

/** A field that the buffer leaves at its default is left out. */
export function readFlatBuffer(bytes: Buffer, root: Layout): FlatTable {
  // Many offsets may point at one object, so the work is bounded apart from the buffer's size.
  let budget = 4 * bytes.length;
  function spend(units: number): number {
    budget -= units;
    if (budget < 0) throw new RangeError("it holds more than its size allows");
    return units;
  }
  const follow = (position: number) => position + bytes.readUInt32LE(position);

  function readSlot(position: number, slot: Slot, parent: FlatTable, depth: number): unknown {
    if (typeof slot === "string" && slot !== "string") return bytes.readIntLE(position, INTEGER_BYTES[slot]);
    const start = follow(position);
    if (slot !== "string" && "table" in slot) return readTable(start, slot.table(parent), depth + 1);
    const length = spend(bytes.readUInt32LE(start));
    if (slot === "string") return bytes.toString("utf8", start + 4, start + 4 + length);
    return Array.from({ length }, (_, at) =>
      readTable(follow(start + 4 + 4 * at), slot.vector(parent), depth + 1),
    );
  }

  function readTable(start: number, layout: Layout, depth: number): FlatTable {
    if (depth > MAX_DEPTH) throw new RangeError("it is nested too deeply");
    spend(16);
    const vtable = start - bytes.readInt32LE(start);
    const table: FlatTable = {};
    for (const [id, [name, slot]] of Object.entries(layout).entries()) {
      const entry = 4 + 2 * id;
      const offset = entry < bytes.readUInt16LE(vtable) ? bytes.readUInt16LE(vtable + entry) : 0;
      if (offset > 0) table[name] = readSlot(start + offset, slot, table, depth);
    }
    return table;
  }
  return readTable(follow(0), root, 0);
}

/** Every object, and every field of a table, starts at a multiple of 8 bytes. */
export function writeFlatBuffer(rootTable: FlatTable, root: Layout): Buffer {
  const blocks: Buffer[] = [];
  let size = 0;
  function allocate(bytes: number) {
    const block = Buffer.alloc(8 * Math.ceil(bytes / 8));
    const start = size;
    blocks.push(block);
    size += block.length;
    const point = (at: number, target: number) => block.writeUInt32LE(target - start - at, at);
    return { block, start, point };
  }

  function writeObject(value: unknown, slot: "string" | Exclude<Slot, string>, parent: FlatTable): number {
    if (slot === "string") {
      const { block, start } = allocate(4 + Buffer.byteLength(value as string) + 1);
      block.writeUInt32LE(block.write(value as string, 4));
      return start;
    }
    if ("table" in slot) return writeTable(value as FlatTable, slot.table(parent));
    const items = value as FlatTable[];
    const { block, start, point } = allocate(4 + 4 * items.length);
    block.writeUInt32LE(items.length);
    for (const [at, item] of items.entries()) point(4 + 4 * at, writeTable(item, slot.vector(parent)));
    return start;
  }

  function writeTable(table: FlatTable, layout: Layout): number {
    const slots = Object.entries(layout);
    const vtable = allocate(4 + 2 * slots.length);
    const { block, start, point } = allocate(8 + 8 * slots.length);
    vtable.block.writeUInt16LE(4 + 2 * slots.length);
    vtable.block.writeUInt16LE(block.length, 2);
    block.writeInt32LE(start - vtable.start);
    for (const [id, [name, slot]] of slots.entries()) {
      const value = table[name];
      if (value === undefined) continue;
      const offset = 8 + 8 * id;
      vtable.block.writeUInt16LE(offset, 4 + 2 * id);
      if (typeof slot === "string" && slot !== "string")
        block.writeBigInt64LE(BigInt(value as number), offset);
      else point(offset, writeObject(value, slot, table));
    }
    return start;
  }
  allocate(4).point(0, writeTable(rootTable, root));
  return Buffer.concat(blocks);
}

// Cuts the planned rows into groups, between the neighbours that share the shortest prefix. The cuts are repeatable.
import type { RowGroup } from "../batch/driver.js";
import { type FileRange, readRange } from "../batch/lines.js";
import type { PlannedRow } from "../batch/plan.js";
import type { ReadyRow } from "../batch/row.js";
import { operationOf } from "../operations/registry.js";
import { estimateReplyBytes } from "../operations/reply-size.js";
import { parseJson } from "../protocol/json.js";
import type { Models } from "../queue/models.js";
import { defineTask, LIGHT_BYTES } from "../system/side-thread.js";

const FEWEST_ROWS = 16;
const MOST_ROWS = 32;

/** `bytes` is what the rows and their results may take in Redis. */
type Footprint = { model: string; bytes: number };
type SizedRow = PlannedRow & Footprint;

/** `firstRow` names the group, whichever of its rows have finished. */
export type QueuedGroup = RowGroup & Footprint & { firstRow: number };

export function describeRequest({ descriptor, ...range }: FileRange) {
  const { url, body } = (parseJson(readRange(descriptor, range).toString()) as ReadyRow).request;
  return { model: body.model ?? undefined, reply: operationOf(url).replyExtent(body) };
}

const describeAside = defineTask(import.meta.url, describeRequest);

/** `descriptor` is that of the plan's file. */
export async function* sizeRows(
  rows: AsyncIterable<PlannedRow>,
  descriptor: number,
  models: Models,
): AsyncGenerator<SizedRow> {
  for await (const row of rows) {
    const { start, end } = row;
    const request = await describeAside({ descriptor, start, end }, { heavy: end - start > LIGHT_BYTES });
    const model = await models.resolve(request.model);
    yield { ...row, model: model.name, bytes: end - start + estimateReplyBytes(request.reply, model) };
  }
}

/** A group has one model, and passes `maxBytes` only if a single row does. */
export async function* groupRows(
  rows: AsyncIterable<SizedRow>,
  maxBytes: number,
): AsyncGenerator<QueuedGroup> {
  const waiting: SizedRow[] = [];
  const bytesIn = (some: SizedRow[]) => some.reduce((sum, { bytes }) => sum + bytes, 0);
  const take = (count: number): QueuedGroup => {
    const { index, model } = waiting[0] as SizedRow;
    const taken = waiting.splice(0, count);
    return { firstRow: index, model, rows: taken, bytes: bytesIn(taken) };
  };
  for await (const row of rows) {
    const fits = waiting[0]?.model === row.model && bytesIn(waiting) + row.bytes <= maxBytes;
    if (waiting.length > 0 && !fits) yield take(waiting.length);
    if (waiting.push(row) <= MOST_ROWS) continue;
    const shared = waiting.slice(FEWEST_ROWS).map((each) => each.shared);
    yield take(FEWEST_ROWS + shared.lastIndexOf(Math.min(...shared)));
  }
  if (waiting.length > 0) yield take(waiting.length);
}

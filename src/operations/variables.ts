// Gives an operation `variables`, and `truncate_variables`, which cuts them to fit and never cuts their template.

import { type TObject, Type } from "typebox";
import { contextExceeded } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import type { AnyReply } from "../protocol/reply.js";
import type { RequestBody } from "../protocol/request.js";
import { check } from "../protocol/request-check.js";
import {
  mapTemplates,
  segmentsOf,
  textOfSegment,
  VARIABLE_FIELDS,
  type VariableFields,
  type Variables,
  withVariablesFilled,
} from "../protocol/variables.js";
import type { Operation, WorkContext, Writer } from "./operation.js";
import { CHARACTERS_PER_TOKEN, largestFitting, promptRoom } from "./prompt-room.js";
import type { SamplingBody } from "./sampling-checks.js";

const Truncated = Type.Optional(Type.Literal(true, { description: "Some variable was cut to fit." }));

function checkVariables(body: RequestBody & VariableFields, limits: Limits): void {
  const { variables, truncate_variables: truncates } = body;
  check(!truncates || variables != null, "truncate_variables", "needs variables.");
  if (!variables) return;
  const clash = truncates && body.truncate_prompt_tokens != null;
  check(!clash, "truncate_variables", "cannot be used with truncate_prompt_tokens.");
  for (const field of ["prompt", "input"])
    check(!Array.isArray(body[field]), field, "must be one string when there are variables.");

  // A template can repeat a variable, so a small request could fill the heap.
  let characters = 0;
  mapTemplates(body, (template) => {
    for (const segment of segmentsOf(template, variables)) characters += textOfSegment(segment).length;
    return template;
  });
  const tooMany = `make ${characters} characters of text, over the limit of ${limits.maxRequestBytes} (--max-request-bytes).`;
  check(characters <= limits.maxRequestBytes, "variables", tooMany);
}

/** No variable keeps more than `length` UTF-16 units, or half of a character. */
function cutTo(length: number, variables: Variables): Variables {
  const cut = (value: string) => value.slice(0, length).replace(/[\ud800-\udbff]$/, "");
  return Object.fromEntries(Object.entries(variables).map(([name, value]) => [name, cut(value)]));
}

function sayingTruncated<Result>(writer: Writer<Result>): Writer<Result> {
  const finish = writer.finish.bind(writer);
  return Object.assign(writer, { finish: (cached: number) => ({ ...finish(cached), truncated: true }) });
}

/** `operation.prepare` gets the body that `fill` gives. The default leaves it no variables to know of. */
export function acceptingVariables<
  Url extends string,
  Body extends RequestBody,
  Result extends AnyReply,
  Chunk,
>(
  operation: Operation<Url, Body, Result, Chunk>,
  fill: (body: Body & VariableFields) => Body = withVariablesFilled,
): Operation<Url, Body & VariableFields, Result & { truncated?: true }, Chunk> {
  async function prepareTruncated(body: Body, variables: Variables, work: WorkContext) {
    const { context } = work.plan;
    const room = operation.sampling ? promptRoom(body as Body & SamplingBody, work) : context;
    const longest = Object.values(variables).reduce((most, { length }) => Math.max(most, length), 1);
    const fitting = await largestFitting(longest, room * CHARACTERS_PER_TOKEN, async (length) => {
      const prepared = await operation.prepare(fill({ ...body, variables: cutTo(length, variables) }), work);
      return prepared.jobs.every(({ prompt }) => prompt.length <= room) ? prepared : undefined;
    });
    if (!fitting) {
      const problem =
        "The template and the answer leave no room for the variables. Shorten either, or raise --context.";
      throw contextExceeded(context, problem, "variables");
    }
    const { amount, result } = fitting;
    return amount === longest ? result : { ...result, writer: sayingTruncated(result.writer) };
  }

  return {
    ...operation,
    bodySchema: Type.Object({ ...operation.bodySchema.properties, ...VARIABLE_FIELDS }),
    replySchema: Type.Object({ ...(operation.replySchema as TObject).properties, truncated: Truncated }),
    check(body, limits) {
      operation.check(body, limits);
      checkVariables(body, limits);
    },
    sortKey: (body) => operation.sortKey(withVariablesFilled(body)),
    replyExtent: (body) => operation.replyExtent(withVariablesFilled(body)),
    prepare: (body, work) =>
      body.variables && body.truncate_variables
        ? prepareTruncated(body, body.variables, work)
        : operation.prepare(fill(body), work),
  };
}

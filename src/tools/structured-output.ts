// From a request's response_format and tools to the grammar that its reply must follow.
import { PlateauError } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import type { CallParser } from "./call-parser.js";
import type { StructuredFields } from "./fields.js";

export interface Structure {
  grammar: Uint8Array | null;
  newCallParser: (() => CallParser) | null;
}

export type RenderChat = (chat: {
  messages: object[];
  tools: object[];
  add_generation_prompt: boolean;
}) => string;

export function checkStructuredOutput(_body: StructuredFields, _limits: Limits): void {}

export class StructuredOutput {
  constructor(_render: RenderChat | null, _vocabulary: object, _limits: Limits) {}

  structureOf(body: StructuredFields): Structure {
    if (body.tools?.length || (body.response_format?.type ?? "text") !== "text") {
      throw new PlateauError(501, "not_implemented", "Structured output is not built yet.");
    }
    return { grammar: null, newCallParser: null };
  }
}

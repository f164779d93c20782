// Reads query strings and paths, with errors that name the field at fault.

import type { TObject } from "typebox";
import { stringifyJson } from "../protocol/json.js";
import { checkShape } from "../protocol/request-check.js";
import type { Api } from "./context.js";

/** Cache busters, and what Azure's clients add to every URL. */
const IGNORED = /^(_.*|api-version)$/;

/** A URL holds only text, so numbers are read out of it, and defaults are filled in. */
function fromUrl(schema: TObject, given: Record<string, unknown> | null): unknown {
  const values = Object.fromEntries(Object.entries(given ?? {}).filter(([name]) => !IGNORED.test(name)));
  for (const [name, property] of Object.entries(schema.properties)) {
    const { type, default: fallback } = property as { type?: string; default?: unknown };
    const value = values[name] ?? fallback;
    const numeric = (type === "number" || type === "integer") && /^-?\d+(\.\d+)?$/.test(String(value));
    if (value !== undefined) values[name] = numeric ? Number(value) : value;
  }
  return checkShape(schema, values);
}

export function addInputRules(app: Api): void {
  // Body and response schemas only describe. Each route checks its own body, as the producer and the worker do.
  app.setValidatorCompiler(({ schema, httpPart }) => (value) => {
    if (httpPart === "body" || httpPart === "headers") return true;
    try {
      return { value: fromUrl(schema as TObject, value) };
    } catch (error) {
      return { error: error as Error };
    }
  });
  app.setSerializerCompiler(() => stringifyJson);
}

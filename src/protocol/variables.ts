// `variables`: a request whose text is a template, such as "Good or bad? {{review}}", beside the values that go in it.
import { type Static, type TObject, Type } from "typebox";
import { maybe, record } from "./schema.js";

export const VARIABLE_FIELDS = {
  variables: maybe(record(Type.String()), "The text for each {{name}}. It never spells a control token."),
  truncate_variables: maybe(Type.Boolean(), "Cuts the ends off the longest variables until the prompt fits."),
};
export type VariableFields = Static<TObject<typeof VARIABLE_FIELDS>>;
export type Variables = Record<string, string>;

/** A piece of a template, or a variable's value. */
export type Segment = string | { value: string };

const PLACEHOLDER = /\{\{([^{}]+)\}\}/g;
const TEMPLATE_FIELDS = ["prompt", "input", "state", "messages", "content", "text"];

/** Braces in a value, or around a name that is no variable, stay as they are. */
export function* segmentsOf(template: string, variables: Variables): Generator<Segment> {
  let from = 0;
  for (const { 0: placeholder, 1: name = "", index } of template.matchAll(PLACEHOLDER)) {
    if (!Object.hasOwn(variables, name)) continue;
    yield template.slice(from, index);
    yield { value: variables[name] as string };
    from = index + placeholder.length;
  }
  yield template.slice(from);
}

export const textOfSegment = (segment: Segment) => (typeof segment === "string" ? segment : segment.value);

/** A copy of the body with each template replaced: `prompt`, `input`, `state`, and the text of each message. */
export function mapTemplates<Body extends object>(body: Body, replace: (template: string) => string): Body {
  const mapped = (value: unknown): unknown => {
    if (typeof value === "string") return replace(value);
    if (Array.isArray(value)) return value.map(mapped);
    if (typeof value !== "object" || value === null) return value;
    const fields = Object.entries(value).filter(([name]) => TEMPLATE_FIELDS.includes(name));
    return { ...value, ...Object.fromEntries(fields.map(([name, inner]) => [name, mapped(inner)])) };
  };
  return mapped(body) as Body;
}

/** The same request with no variables. A completion's `prompt` then no longer tells values from the template. */
export function withVariablesFilled<Body extends object>(body: Body & VariableFields): Body {
  const { variables, truncate_variables: _truncates, ...rest } = body;
  if (!variables) return body;
  return mapTemplates(rest as Body, (template) =>
    Array.from(segmentsOf(template, variables), textOfSegment).join(""),
  );
}

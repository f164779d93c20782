// Tools and calls as text, for the templates that do not write them. Values are printed as a template would print them.
import { dumps, repr } from "../jinja/printing.js";
import { fromJson } from "../jinja/values.js";
import { isRecord } from "../protocol/request-check.js";

export interface Call {
  id?: string;
  /** The arguments are an object, or a string where they are not the JSON of one. */
  function: { name: string; arguments: unknown };
}

const STYLE = { asciiOnly: false, indent: null, comma: ", ", colon: ": ", sortsKeys: false };

const toJson = (value: unknown) => dumps(fromJson(value), STYLE);

/** In the words of assets/templates/chatml-tools.jinja. */
export function hermesTools(tools: object[]): string {
  const example = '<tool_call>\n{"name": ..., "arguments": {...}}\n</tool_call>';
  const list = ["<tools>", ...tools.map(toJson), "</tools>"];
  return ["These tools are at hand:", ...list, "Call one like this:", example].join("\n");
}

export function hermesCalls(calls: Call[]): string {
  return calls.map((call) => `<tool_call>\n${toJson(call.function)}\n</tool_call>`).join("\n");
}

export const hermesResult = (result: string) => `<tool_response>\n${result}\n</tool_response>`;

export const PYTHON_CALLS_START = "<|tool_call_start|>";

/** As LFM2 writes them, with strings in double quotes. */
export function pythonCalls(calls: Call[]): string {
  const literal = (value: unknown) =>
    typeof value === "boolean" || value === null ? repr(value) : toJson(value);
  const written = calls.map(({ function: { name, arguments: given } }) => {
    const keywords = Object.entries(isRecord(given) ? given : {}).map(
      ([key, value]) => `${key}=${literal(value)}`,
    );
    return `${name}(${keywords.join(", ")})`;
  });
  return `${PYTHON_CALLS_START}[${written.join(", ")}]<|tool_call_end|>`;
}

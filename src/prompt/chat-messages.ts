// OpenAI's messages and tools, in the shape that Hugging Face chat templates expect.
import { parseJson } from "../protocol/json.js";
import { checkJsonDepth, isRecord } from "../protocol/request-check.js";
import type { Message, Tool, ToolCall } from "../protocol/request-schema.js";

/** Applied to each value that a user wrote freely. Roles and the names of fields are ours. */
export type Filter = <T>(value: T) => T;

export function textOf(content: Message["content"]): string {
  if (!Array.isArray(content)) return content ?? "";
  return content.map((part) => (part.type === "text" ? part.text : part.refusal)).join("\n");
}

/** Templates take an object. What a model once wrote may be cut short, and then it stays a string. */
function argumentsOf(text: string, maxDepth: number): unknown {
  try {
    const parsed = parseJson(text || "{}");
    checkJsonDepth(parsed, maxDepth);
    return isRecord(parsed) ? parsed : text;
  } catch {
    return text;
  }
}

function templateCall({ id, function: call }: ToolCall, filter: Filter, maxDepth: number): object {
  return {
    id: filter(id),
    type: "function",
    function: { name: filter(call.name), arguments: filter(argumentsOf(call.arguments, maxDepth)) },
  };
}

/** Templates ask whether a field is there, so an empty one is left out. `thoughtField` is where this one reads thinking. */
export function templateMessage(
  message: Message,
  filter: Filter,
  maxDepth: number,
  thoughtField: string,
): object {
  const shaped: Record<string, unknown> = { role: message.role, content: filter(textOf(message.content)) };
  for (const field of ["name", "tool_call_id"] as const) {
    if (message[field] != null) shaped[field] = filter(message[field]);
  }
  const thought = message.reasoning_content ?? message.reasoning;
  if (thought != null) shaped[thoughtField] = filter(thought);
  if (message.tool_calls?.length) {
    shaped.tool_calls = message.tool_calls.map((call) => templateCall(call, filter, maxDepth));
  }
  return shaped;
}

const TOOL_FIELDS = ["name", "description", "parameters", "strict"];

/** Keeps the user's order of fields, since templates print a tool as JSON. */
export function templateTool(tool: Tool, filter: Filter): object {
  const given = Object.entries(tool.function).filter(
    ([name, value]) => value != null && TOOL_FIELDS.includes(name),
  );
  return {
    type: "function",
    function: Object.fromEntries(given.map(([name, value]) => [name, filter(value)])),
  };
}

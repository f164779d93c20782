// OpenAI's messages and tools, in the shape that Hugging Face chat templates expect.
import { parseJson } from "../protocol/json.js";
import { checkJsonDepth, isRecord } from "../protocol/request-check.js";
import type { ChatBody, Message, TextPart, Tool, ToolCall } from "../protocol/request-schema.js";
import type { ImageFormat, ImagePart, PromptPicture } from "./image-parts.js";

export type PromptPart = TextPart | ImagePart;
export type PromptMessage = Omit<Message, "content"> & { content?: string | PromptPart[] | null };
/** A chat whose files have been opened. */
export type PromptChat = Omit<ChatBody, "messages"> & {
  messages: PromptMessage[];
  pictures?: PromptPicture[];
};

/** A message's content: its pictures, and the text between them. */
export type Runs = (string | ImagePart)[];

/** Applied to each value that a user wrote freely. Roles and the names of fields are ours. */
export type Filter = <T>(value: T) => T;

export const isInstruction = ({ role }: { role: string }) => role === "system" || role === "developer";

/** Text parts that follow one another are joined by line breaks. */
export function runsOf({ content }: PromptMessage): Runs {
  if (!Array.isArray(content)) return [content ?? ""];
  const runs: Runs = [];
  for (const part of content) {
    const run = part.type === "image" ? part : part.type === "text" ? part.text : part.refusal;
    runs.push(typeof run === "string" && typeof runs.at(-1) === "string" ? `${runs.pop()}\n${run}` : run);
  }
  return runs;
}

/** A list of parts, as transformers gives them, if there are pictures and the template takes those. Otherwise a string. */
export function templateContent(role: string, runs: Runs, images?: ImageFormat): string | object[] {
  if (images?.roles.includes(role) && runs.some((run) => typeof run !== "string"))
    return runs.map((run) => (typeof run === "string" ? { type: "text", text: run } : { type: "image" }));
  return runs.map((run) => (typeof run === "string" ? run : images?.marker)).join("");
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
  message: PromptMessage,
  content: string | object[],
  filter: Filter,
  maxDepth: number,
  thoughtField: string,
): object {
  const shaped: Record<string, unknown> = { role: message.role, content };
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

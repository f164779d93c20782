// Splits one choice's tokens into content and tool calls, as they arrive.
import type { Progress } from "../engine/wire.js";

export interface ToolCall {
  id: string;
  type: "function";
  function: { name: string; arguments: string };
}

/** A call's first delta has its id, type and name. Later ones add to its arguments. */
export interface ToolCallDelta {
  index: number;
  id?: string;
  type?: "function";
  function: { name?: string; arguments: string };
}

export interface CallParser {
  readonly calls: ToolCall[];
  read(progress: Progress): { content: string; toolCalls: ToolCallDelta[] };
}

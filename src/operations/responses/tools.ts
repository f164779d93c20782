// A chat has only functions. A tool in a namespace becomes NAMESPACE.NAME, and a custom tool a function of one string.

import { badRequest } from "../../protocol/errors.js";
import { parseJsonOr } from "../../protocol/json.js";
import { check } from "../../protocol/request-check.js";
import { type ChatBody, MOST_TOOLS, type Tool, type ToolCall } from "../../protocol/request-schema.js";
import type { CallableTool, CallItem, ResponsesBody } from "../../protocol/responses.js";

type OfferedTool = CallableTool & { namespace?: string };

const chatNameOf = ({ namespace, name }: { namespace?: string | null; name: string }) =>
  namespace ? `${namespace}.${name}` : name;

/** A namespace's description goes before that of its first tool. */
function offeredBy({ tools }: ResponsesBody): OfferedTool[] {
  return (tools ?? []).flatMap((tool) => {
    if (tool.type !== "namespace") return tool;
    return tool.tools.map((inner, at) => {
      const descriptions = [at === 0 && tool.description, inner.description].filter(Boolean);
      return { ...inner, namespace: tool.name, description: descriptions.join("\n") || null };
    });
  });
}

export const toolCalled = (body: ResponsesBody, chatName: string) =>
  offeredBy(body).find((tool) => chatNameOf(tool) === chatName) as OfferedTool;

function functionOf(tool: OfferedTool): Tool["function"] {
  const name = chatNameOf(tool);
  if (tool.type === "function") return { ...tool, name };
  const grammar = tool.format?.type === "grammar" ? tool.format : undefined;
  if (grammar?.syntax === "lark") {
    const message = `The tool ${name} has a Lark grammar, which is not supported. Give a regex, or no format.`;
    throw badRequest("unsupported_field", message, "tools");
  }
  const input = { type: "string", ...(grammar && { pattern: `^(?:${grammar.definition})$` }) };
  const parameters = {
    type: "object",
    properties: { input },
    required: ["input"],
    additionalProperties: false,
  };
  return { name, description: tool.description, parameters, strict: true };
}

export function chatToolsOf(body: ResponsesBody): Tool[] | undefined {
  if (!body.tools) return undefined;
  const offered = offeredBy(body);
  check(
    offered.length <= MOST_TOOLS,
    "tools",
    `has ${offered.length} tools, over the limit of ${MOST_TOOLS}.`,
  );
  return offered.map((tool) => ({ type: "function", function: functionOf(tool) }));
}

export function chatToolChoiceOf({ tool_choice: choice }: ResponsesBody): ChatBody["tool_choice"] {
  if (choice == null || typeof choice === "string") return choice;
  const named = (tool: { name: string }) => ({
    type: "function" as const,
    function: { name: chatNameOf(tool) },
  });
  if (choice.type !== "allowed_tools") return named(choice);
  return { type: choice.type, allowed_tools: { mode: choice.mode, tools: choice.tools.map(named) } };
}

export function chatCallOf(item: CallItem): ToolCall {
  const json = item.type === "function_call" ? item.arguments : JSON.stringify({ input: item.input });
  return { id: item.call_id, type: "function", function: { name: chatNameOf(item), arguments: json } };
}

/** A call that the limit on tokens has cut short has no input. */
export const customInputOf = (json: string) => (parseJsonOr(json, { input: "" }) as { input: string }).input;

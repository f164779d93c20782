// `truncate_prompt_tokens` on a chat. Its oldest turns go whole, with their pictures. Its instructions, tools and last turn always stay.
import { isInstruction, type PromptChat, type PromptMessage } from "../prompt/chat-messages.js";
import type { ChatPrompt } from "../prompt/prompter.js";
import { contextExceeded } from "../protocol/errors.js";
import { stringifyJson } from "../protocol/json.js";
import type { WorkContext } from "./operation.js";
import { CHARACTERS_PER_TOKEN, largestFitting, promptRoom } from "./prompt-room.js";

/** With no `max_tokens`, and no turn left to drop, an answer may have as few tokens as this. */
const SHORTEST_ANSWER = 64;

/** The index of each turn's first message. A user's message starts a turn, unless it lies between a call and its result. */
function turnStarts(messages: PromptMessage[]): number[] {
  const starts = [0];
  const callers = new Map<string | null | undefined, number>();
  let lastCaller = Number.POSITIVE_INFINITY;
  for (const [index, { role, tool_calls, tool_call_id }] of messages.entries()) {
    if (role === "user" && index > 0) starts.push(index);
    for (const { id } of tool_calls ?? []) {
      callers.set(id, index);
      lastCaller = index;
    }
    if (role !== "tool") continue;
    const caller = callers.get(tool_call_id) ?? lastCaller;
    while ((starts.at(-1) as number) > caller) starts.pop();
  }
  return starts;
}

/** How many of the last turns it takes to reach so many characters. */
function turnsWithin(characters: number, messages: PromptMessage[], starts: number[]): number {
  let first = messages.length;
  for (let left = characters; first > 0 && left > 0; ) left -= stringifyJson(messages[--first]).length;
  return starts.filter((start) => start >= first).length;
}

/** Throws a 400 if what must stay does not fit. */
export async function truncatedChatPrompt(body: PromptChat, work: WorkContext): Promise<ChatPrompt> {
  const starts = turnStarts(body.messages);
  const promptWith = (turns: number) => {
    const first = starts.at(-turns) as number;
    const messages = body.messages.filter((message, index) => index >= first || isInstruction(message));
    return work.prompter.chatPrompt({ ...body, messages });
  };
  const room = promptRoom(body, work);
  const guess = turnsWithin(room * CHARACTERS_PER_TOKEN, body.messages, starts);
  const fitting = await largestFitting(starts.length, guess, async (turns) => {
    const chat = await promptWith(turns);
    return chat.prompt.length <= room ? chat : undefined;
  });
  if (fitting) return fitting.result;

  const shortest = await promptWith(1);
  const most = promptRoom(body, work, SHORTEST_ANSWER);
  if (shortest.prompt.length <= most) return shortest;
  const limit =
    most === body.truncate_prompt_tokens
      ? `truncate_prompt_tokens is ${most}. Shorten them, or raise it.`
      : `the answer leaves room for ${Math.max(0, most)}. Shorten them, lower max_tokens, or raise --context.`;
  const problem = `The instructions, tools and last turn have ${shortest.prompt.length} tokens, and ${limit}`;
  throw contextExceeded(work.plan.context, problem, "messages");
}

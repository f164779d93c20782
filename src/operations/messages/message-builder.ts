// Builds a message and its stream events from the chunks of a chat.
import { randomUUID } from "node:crypto";
import type { Progress } from "../../addon/wire.js";
import type { Vocabulary } from "../../engine/vocabulary.js";
import { parseJsonOr, stringifyForStorage } from "../../protocol/json.js";
import type { MessageEvent, MessageReply, MessagesBody, OutputBlock } from "../../protocol/messages.js";
import type { ChatChunk, Usage } from "../../protocol/reply.js";
import { SettledText } from "../../tools/settled-text.js";
import { thinks } from "./as-chat.js";

interface Context {
  model: string;
  fingerprint: string;
  vocabulary: Vocabulary;
  defaultMaxTokens: number;
  onChunk?(event: MessageEvent): void;
}

const usageOf = (prompt: number, cached = 0, output = 0): MessageReply["usage"] => ({
  input_tokens: prompt - cached,
  cache_creation_input_tokens: 0,
  cache_read_input_tokens: cached,
  output_tokens: output,
});

/** A call that the limit on tokens has cut short has no input. */
const inputOf = (json: string) => JSON.parse(stringifyForStorage(parseJsonOr(json, {})));

export class MessageBuilder {
  readonly #message: MessageReply;
  /** What it holds back at the end starts with the stop sequence, if one ended the answer. */
  readonly #text: SettledText;
  /** The last block, until it is closed. */
  #open: OutputBlock | undefined;
  #inputJson = "";
  #finishReason: ChatChunk["choices"][number]["finish_reason"] = null;

  constructor(
    private readonly body: MessagesBody,
    private readonly context: Context,
  ) {
    this.#text = new SettledText(context.vocabulary, { spellsOthers: false });
    this.#message = {
      id: `msg_${randomUUID().replaceAll("-", "")}`,
      type: "message",
      role: "assistant",
      model: context.model,
      system_fingerprint: context.fingerprint,
      content: [],
      stop_reason: null,
      stop_sequence: null,
      usage: usageOf(0),
    };
  }

  /** How many of them are cached is known only at the end. */
  begin(promptTokens: number): void {
    this.#message.usage = usageOf(promptTokens);
  }

  addProgress(progress: Progress): void {
    if (this.body.stop_sequences?.length) this.#text.read(progress);
  }

  add({ choices: [choice] }: ChatChunk): void {
    if (!choice) return;
    const { role, reasoning_content: thought, content, tool_calls: calls = [] } = choice.delta;
    if (role) this.#emit("message_start", { message: this.#message });
    // Some models cannot be stopped from thinking. A caller who did not ask for it expects the answer in the first block.
    if (thought && thinks(this.body)) this.#think(thought);
    if (content) this.#say(content);
    for (const { id, function: call } of calls) {
      if (id) this.#start({ type: "tool_use", id, name: call.name ?? "", input: {} });
      this.#inputJson += call.arguments;
      if (call.arguments) this.#emitDelta({ type: "input_json_delta", partial_json: call.arguments });
    }
    this.#finishReason = choice.finish_reason;
  }

  finish({ prompt_tokens, prompt_tokens_details, completion_tokens }: Usage): MessageReply {
    this.#stop();
    const delta = this.#ending(completion_tokens);
    const usage = usageOf(prompt_tokens, prompt_tokens_details.cached_tokens, completion_tokens);
    this.#emit("message_delta", { delta, usage });
    this.#emit("message_stop", {});
    return { ...this.#message, ...delta, usage };
  }

  #ending(outputTokens: number): Pick<MessageReply, "stop_reason" | "stop_sequence"> {
    if (this.#finishReason === "length") {
      const hadMore = outputTokens < (this.body.max_tokens ?? this.context.defaultMaxTokens);
      return { stop_reason: hadMore ? "model_context_window_exceeded" : "max_tokens", stop_sequence: null };
    }
    const { unsettled } = this.#text;
    const stop_sequence = this.body.stop_sequences?.find((stop) => unsettled.startsWith(stop));
    if (stop_sequence) return { stop_reason: "stop_sequence", stop_sequence };
    return {
      stop_reason: this.#finishReason === "tool_calls" ? "tool_use" : "end_turn",
      stop_sequence: null,
    };
  }

  #think(thinking: string): void {
    const block =
      this.#open?.type === "thinking"
        ? this.#open
        : this.#start({ type: "thinking", thinking: "", signature: "" });
    if (this.body.thinking?.display === "omitted") return;
    block.thinking += thinking;
    this.#emitDelta({ type: "thinking_delta", thinking });
  }

  #say(text: string): void {
    const block = this.#open?.type === "text" ? this.#open : this.#start({ type: "text", text: "" });
    block.text += text;
    this.#emitDelta({ type: "text_delta", text });
  }

  #start<Block extends OutputBlock>(block: Block): Block {
    this.#stop();
    this.#open = block;
    this.#emit("content_block_start", { index: this.#message.content.push(block) - 1, content_block: block });
    return block;
  }

  #stop(): void {
    if (!this.#open) return;
    if (this.#open.type === "tool_use") this.#open.input = inputOf(this.#inputJson);
    this.#emit("content_block_stop", { index: this.#message.content.length - 1 });
    this.#open = undefined;
    this.#inputJson = "";
  }

  #emitDelta(delta: object): void {
    this.#emit("content_block_delta", { index: this.#message.content.length - 1, delta });
  }

  /** The API reads `type` without parsing the rest. The event is a copy, as its objects go on changing. */
  #emit(type: string, fields: object): void {
    if (this.body.stream) this.context.onChunk?.({ type, ...structuredClone(fields) });
  }
}

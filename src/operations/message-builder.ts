// Builds a message and its stream events from the pieces of a chat.
import { randomUUID } from "node:crypto";
import type { Progress } from "../addon/wire.js";
import { parseJsonOr, stringifyForStorage } from "../protocol/json.js";
import type { MessageReply, MessagesBody, OutputBlock } from "../protocol/messages.js";
import type { ChatFinish, Usage } from "../protocol/reply.js";
import { SettledText } from "../tools/settled-text.js";
import { thinks } from "./messages/as-chat.js";
import type { WorkContext } from "./operation.js";
import type { ReplyBuilder } from "./through-chat.js";

const usageOf = (prompt: number, cached = 0, output = 0): MessageReply["usage"] => ({
  input_tokens: prompt - cached,
  cache_creation_input_tokens: 0,
  cache_read_input_tokens: cached,
  output_tokens: output,
});

/** A call that the limit on tokens has cut short has no input. */
const inputOf = (json: string) => JSON.parse(stringifyForStorage(parseJsonOr(json, {})));

export class MessageBuilder implements ReplyBuilder<MessageReply> {
  readonly #message: MessageReply;
  /** What it holds back at the end starts with the stop sequence, if one ended the answer. */
  readonly #text: SettledText;
  /** The last block, until it is closed. */
  #open: OutputBlock | undefined;
  #inputJson = "";

  constructor(
    private readonly body: MessagesBody,
    private readonly context: WorkContext,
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
    this.#emit("message_start", { message: this.#message });
  }

  addProgress(progress: Progress): void {
    if (this.body.stop_sequences?.length) this.#text.read(progress);
  }

  think(thinking: string): void {
    // Some models cannot be stopped from thinking. A caller who did not ask for it expects the answer in the first block.
    if (!thinks(this.body)) return;
    const block =
      this.#open?.type === "thinking"
        ? this.#open
        : this.#start({ type: "thinking", thinking: "", signature: "" });
    if (this.body.thinking?.display === "omitted") return;
    block.thinking += thinking;
    this.#emitDelta({ type: "thinking_delta", thinking });
  }

  say(text: string): void {
    const block = this.#open?.type === "text" ? this.#open : this.#start({ type: "text", text: "" });
    block.text += text;
    this.#emitDelta({ type: "text_delta", text });
  }

  beginCall(id: string, name: string): void {
    this.#start({ type: "tool_use", id, name, input: {} });
  }

  addArguments(json: string): void {
    this.#inputJson += json;
    this.#emitDelta({ type: "input_json_delta", partial_json: json });
  }

  finish(
    { prompt_tokens, prompt_tokens_details, completion_tokens }: Usage,
    reason: ChatFinish,
  ): MessageReply {
    this.#stop();
    const delta = this.#ending(reason, completion_tokens);
    const usage = usageOf(prompt_tokens, prompt_tokens_details.cached_tokens, completion_tokens);
    this.#emit("message_delta", { delta, usage });
    this.#emit("message_stop", {});
    return { ...this.#message, ...delta, usage };
  }

  #ending(reason: ChatFinish, outputTokens: number): Pick<MessageReply, "stop_reason" | "stop_sequence"> {
    if (reason === "length") {
      const hadMore = outputTokens < (this.body.max_tokens ?? this.context.defaultMaxTokens);
      return { stop_reason: hadMore ? "model_context_window_exceeded" : "max_tokens", stop_sequence: null };
    }
    const { unsettled } = this.#text;
    const stop_sequence = this.body.stop_sequences?.find((stop) => unsettled.startsWith(stop));
    if (stop_sequence) return { stop_reason: "stop_sequence", stop_sequence };
    return { stop_reason: reason === "tool_calls" ? "tool_use" : "end_turn", stop_sequence: null };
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

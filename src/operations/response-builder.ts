// Builds a response and its stream events from the pieces of a chat.
import type { ChatFinish, Usage } from "../protocol/reply.js";
import type {
  OutputItem,
  OutputText,
  ResponseEvent,
  ResponseReply,
  ResponsesBody,
} from "../protocol/responses.js";
import { secondsOf } from "../protocol/schema.js";
import type { WorkContext } from "./operation.js";
import { itemIdOf, responseIdOf } from "./responses/conversation.js";
import { settingsJson } from "./responses/settings.js";
import { customInputOf, toolCalled } from "./responses/tools.js";
import type { ReplyBuilder } from "./through-chat.js";

type NewItem = {
  [Type in OutputItem["type"]]: Omit<Extract<OutputItem, { type: Type }>, "id" | "status">;
}[OutputItem["type"]];

export class ResponseBuilder implements ReplyBuilder<ResponseReply> {
  readonly #response: ResponseReply;
  /** The last item, until it is closed. */
  #open: OutputItem | undefined;
  /** Of tokens whose text is still held back. */
  #logprobs: unknown[] = [];
  #sequenceNumber = 0;

  /** `send` is absent if nobody listens. */
  constructor(
    private readonly body: ResponsesBody,
    context: WorkContext,
    private readonly send?: (event: ResponseEvent) => void,
  ) {
    this.#response = {
      id: responseIdOf(context.jobId),
      object: "response",
      created_at: secondsOf(Date.now()),
      completed_at: null,
      status: "in_progress",
      model: context.model,
      system_fingerprint: context.fingerprint,
      background: body.background ?? false,
      output: [],
      error: null,
      incomplete_details: null,
      usage: null,
      ...JSON.parse(settingsJson(body, context.samplingDefaults)),
    };
  }

  begin(): void {
    this.#emit("response.created", { response: this.#response });
    this.#emit("response.in_progress", { response: this.#response });
  }

  addLogprobs(entries: unknown[]): void {
    this.#logprobs.push(...entries);
  }

  think(delta: string): void {
    if (this.#open?.type !== "reasoning")
      this.#start({ type: "reasoning", summary: [], content: [] }, { type: "reasoning_text", text: "" });
    this.#logprobs = [];
    (this.#part as { text: string }).text += delta;
    this.#emitOfItem("response.reasoning_text.delta", { content_index: 0, delta });
  }

  say(delta: string): void {
    if (this.#open?.type !== "message") {
      this.#start(
        { type: "message", role: "assistant", content: [] },
        { type: "output_text", text: "", annotations: [], logprobs: [] },
      );
    }
    const part = this.#part as OutputText;
    const logprobs = this.#logprobs.splice(0);
    part.text += delta;
    part.logprobs.push(...logprobs);
    if (delta !== "") this.#emitOfItem("response.output_text.delta", { content_index: 0, delta, logprobs });
  }

  beginCall(call_id: string, chatName: string): void {
    const { type, name, namespace } = toolCalled(this.body, chatName);
    const callee = { call_id, name, ...(namespace && { namespace }) };
    if (type === "custom") this.#start({ type: "custom_tool_call", ...callee, input: "" });
    else this.#start({ type: "function_call", ...callee, arguments: "" });
  }

  addArguments(delta: string): void {
    // Until it is closed, a custom call's input holds the JSON that the model writes.
    if (this.#open?.type === "custom_tool_call") this.#open.input += delta;
    if (this.#open?.type !== "function_call") return;
    this.#open.arguments += delta;
    this.#emitOfItem("response.function_call_arguments.delta", { delta });
  }

  finish(usage: Usage, reason: ChatFinish): ResponseReply {
    const response = this.#response;
    const status = reason === "length" ? "incomplete" : "completed";
    // A whole response ends with a message or a call, even if the model wrote neither.
    if (status === "completed" && (this.#open?.type ?? "reasoning") === "reasoning") this.say("");
    this.#close(status);
    response.status = status;
    if (status === "completed") response.completed_at = secondsOf(Date.now());
    else response.incomplete_details = { reason: "max_output_tokens" };
    response.usage = {
      input_tokens: usage.prompt_tokens,
      input_tokens_details: { ...usage.prompt_tokens_details, cache_write_tokens: 0 },
      output_tokens: usage.completion_tokens,
      output_tokens_details: usage.completion_tokens_details ?? { reasoning_tokens: 0 },
      total_tokens: usage.total_tokens,
    };
    this.#emit(`response.${status}`, { response });
    return response;
  }

  /** The open item's content, which has at most one part. */
  get #part() {
    return this.#open && "content" in this.#open ? this.#open.content[0] : undefined;
  }

  #start(fields: NewItem, part?: OutputText | { type: "reasoning_text"; text: string }): void {
    this.#close("completed");
    const { id, output } = this.#response;
    const item: OutputItem = {
      id: itemIdOf(id, fields.type, output.length),
      status: "in_progress",
      ...fields,
    };
    this.#open = item;
    this.#emit("response.output_item.added", { output_index: output.push(item) - 1, item });
    if (!part) return;
    Object.assign(item, { content: [part] });
    this.#emitOfItem("response.content_part.added", { content_index: 0, part });
  }

  #close(status: OutputItem["status"]): void {
    const item = this.#open;
    if (!item) return;
    const part = this.#part;
    if (part) {
      const { type, ...fields } = part;
      this.#emitOfItem(`response.${type}.done`, { content_index: 0, ...fields, annotations: undefined });
      this.#emitOfItem("response.content_part.done", { content_index: 0, part });
    } else if (item.type === "function_call") {
      this.#emitOfItem("response.function_call_arguments.done", {
        name: item.name,
        arguments: item.arguments,
      });
    } else if (item.type === "custom_tool_call") {
      item.input = customInputOf(item.input);
      this.#emitOfItem("response.custom_tool_call_input.delta", { delta: item.input });
      this.#emitOfItem("response.custom_tool_call_input.done", { input: item.input });
    }
    item.status = status;
    this.#emit("response.output_item.done", { output_index: this.#response.output.length - 1, item });
    this.#open = undefined;
  }

  #emitOfItem(type: string, fields: object): void {
    this.#emit(type, { item_id: this.#open?.id, output_index: this.#response.output.length - 1, ...fields });
  }

  /** The API reads the first two fields without parsing the rest. The event is a copy, as its objects go on changing. */
  #emit(type: string, fields: object): void {
    this.send?.({ type, sequence_number: this.#sequenceNumber++, ...structuredClone(fields) });
  }
}

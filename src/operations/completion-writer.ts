// Engine events to a text completion and its chunks.
import type { Progress } from "../addon/wire.js";
import type { CompletionChunk, CompletionReply, Usage } from "../protocol/reply.js";
import { promptsOf } from "../protocol/request.js";
import type { CompletionBody } from "../protocol/request-schema.js";
import type { ReplyDelta } from "../tools/reply-parser.js";
import { LegacyLogprobs, positionsOf } from "./logprobs.js";
import { type Choice, type ReplySettings, ReplyWriter } from "./reply-writer.js";

export class CompletionWriter extends ReplyWriter<
  CompletionBody,
  CompletionChunk,
  CompletionReply,
  LegacyLogprobs
> {
  constructor(body: CompletionBody, settings: ReplySettings) {
    const isFreshText = settings.facts.encoderDecoder;
    super(body, settings, { idPrefix: "cmpl", chunkKind: "text_completion", isFreshText });
  }

  protected begin(choice: Choice<LegacyLogprobs>): string {
    if (this.body.logprobs != null) choice.logprobs = new LegacyLogprobs(this.settings.vocabulary);
    return this.body.echo ? this.#echo(choice) : "";
  }

  protected write(
    { index, logprobs }: Choice<LegacyLogprobs>,
    { content: text }: ReplyDelta,
    progress: Progress,
  ): void {
    const { tokens, scores, finish } = progress;
    if (scores) logprobs?.addAnswer(positionsOf(tokens, [scores], this.body.logprobs ?? 0));
    if (this.streams && (text !== "" || scores || finish))
      this.send([{ index, text, logprobs: logprobs?.takeNew() ?? null, finish_reason: finish }]);
  }

  protected reply(usage: Usage): CompletionReply {
    const promptFields = this.settings.jobs.map((_, job) => this.promptLogprobsField(job));
    const choices = this.choices.map((choice) => ({
      index: choice.index,
      text: choice.content,
      logprobs: choice.logprobs?.all ?? null,
      finish_reason: choice.finish ?? "length",
      ...promptFields[choice.job],
      ...this.confidenceField(choice),
    }));
    return { ...this.head, object: "text_completion", choices, usage };
  }

  #echo({ job, logprobs }: Choice<LegacyLogprobs>): string {
    const given = promptsOf(this.body)[job] ?? "";
    const isWhole = typeof given === "string" && this.body.truncate_prompt_tokens == null;
    const text = isWhole
      ? Buffer.from(given).toString()
      : this.settings.vocabulary.spell([...this.promptOf(job)]);
    logprobs?.addPrompt(this.promptOf(job), text, this.promptPositions(job, this.body.logprobs ?? 0));
    return text;
  }
}

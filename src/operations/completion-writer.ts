// Engine events to a text completion and its chunks.
import type { FinishReason, Progress } from "../addon/wire.js";
import type { CompletionChunk, CompletionReply, Usage } from "../protocol/reply.js";
import { promptsOf } from "../protocol/request.js";
import type { CompletionBody } from "../protocol/request-schema.js";
import type { ReplyParser } from "../tools/reply-parser.js";
import { LegacyLogprobs, positionsOf } from "./logprobs.js";
import { type ReplySettings, ReplyWriter } from "./reply-writer.js";
import { withoutSpacePrefix } from "./space-prefix.js";

interface Choice {
  parser: ReplyParser;
  trim(run: string): string;
  text: string;
  logprobs: LegacyLogprobs | null;
  finish: FinishReason | null;
}

export class CompletionWriter extends ReplyWriter<CompletionBody, CompletionChunk, CompletionReply> {
  /** Each prompt's `n` choices lie together. */
  readonly #choices: Choice[] = [];

  constructor(body: CompletionBody, settings: ReplySettings) {
    super(body, settings, "cmpl", "text_completion");
  }

  protected write(job: number, progress: Progress): void {
    const index = job * (this.body.n ?? 1) + progress.choice;
    let choice = this.#choices[index];
    let text = "";
    if (!choice) {
      choice = this.#begin();
      this.#choices[index] = choice;
      if (this.body.echo) text = this.#echo(job, choice);
    }
    const { tokens, scores, finish } = progress;
    text += choice.trim(choice.parser.read(progress).content);
    choice.text += text;
    choice.finish = finish;
    if (scores) choice.logprobs?.addAnswer(positionsOf(tokens, [scores], this.body.logprobs ?? 0));
    if (this.streams && (text !== "" || scores || finish)) {
      this.send([{ index, text, logprobs: choice.logprobs?.takeNew() ?? null, finish_reason: finish }]);
    }
  }

  protected reply(usage: Usage): CompletionReply {
    const n = this.body.n ?? 1;
    const promptFields = this.settings.jobs.map((_, job) => this.promptLogprobsField(job));
    const choices = this.#choices.map(({ text, logprobs, finish }, index) => ({
      index,
      text,
      logprobs: logprobs?.all ?? null,
      finish_reason: finish ?? "length",
      ...promptFields[Math.floor(index / n)],
      ...this.confidenceField(Math.floor(index / n), index % n),
    }));
    return { ...this.head, object: "text_completion", choices, usage };
  }

  protected answersOf(job: number): string[] {
    const n = this.body.n ?? 1;
    return this.#choices.slice(job * n, (job + 1) * n).map(({ text }) => text);
  }

  #begin(): Choice {
    const { vocabulary, facts, structure } = this.settings;
    return {
      parser: structure.newParser(),
      // Any other model continues its prompt, so its first space counts.
      trim: facts.encoderDecoder && facts.addsSpacePrefix ? withoutSpacePrefix() : String,
      text: "",
      logprobs: this.body.logprobs == null ? null : new LegacyLogprobs(vocabulary),
      finish: null,
    };
  }

  #echo(job: number, choice: Choice): string {
    const given = promptsOf(this.body)[job] ?? "";
    const isWhole = typeof given === "string" && this.body.truncate_prompt_tokens == null;
    const text = isWhole
      ? Buffer.from(given).toString()
      : this.settings.vocabulary.spell([...this.promptOf(job)]);
    choice.logprobs?.addPrompt(this.promptOf(job), text, this.promptPositions(job, this.body.logprobs ?? 0));
    return text;
  }
}

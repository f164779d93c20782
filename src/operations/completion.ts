// POST /v1/completions.
import { tokenizeEach } from "../engine/tokenizer.js";
import { CompletionReply } from "../protocol/reply.js";
import { COMPLETION_URL, promptsOf } from "../protocol/request.js";
import { CompletionBody, MAX_CHOICES } from "../protocol/request-schema.js";
import { checkStructuredOutput } from "../tools/structured-output.js";
import { CompletionWriter } from "./completion-writer.js";
import { engineJobsOf } from "./engine-jobs.js";
import type { Operation } from "./operation.js";
import { estimateTokens, extentOf } from "./reply-size.js";
import { check, checkAlternatives, checkSampling } from "./sampling-checks.js";

const scoringOf = (body: CompletionBody) => ({
  alternatives: body.logprobs ?? null,
  echo: body.echo === true,
});

export const completion: Operation<typeof COMPLETION_URL, CompletionBody, CompletionReply> = {
  url: COMPLETION_URL,
  name: "text_completion",
  summary: "Complete or score a text",
  bodySchema: CompletionBody,
  replySchema: CompletionReply,
  keyField: "prompt",
  checkGrammar: checkStructuredOutput,

  check(body, limits) {
    checkSampling(body, limits);
    checkAlternatives("logprobs", body.logprobs, limits);
    const choices = promptsOf(body).length * (body.n ?? 1);
    check(
      choices <= MAX_CHOICES,
      "n",
      `asks for ${choices} answers in all, over the limit of ${MAX_CHOICES}.`,
    );
  },

  sortKey: (body) => promptsOf(body)[0],

  replyExtent: (body) => extentOf(body, promptsOf(body).map(estimateTokens), scoringOf(body)),

  async prepare(body, context) {
    const { prompter, facts } = context;
    const mayCut = body.truncate_prompt_tokens != null;
    const prompts = await tokenizeEach(promptsOf(body), (prompt) => prompter.textPrompt(prompt, mayCut));
    const structure = await prompter.plainOutput.structureOf(body);
    const fields = { promptField: "prompt", ...scoringOf(body), grammar: structure.grammar };
    const jobs = engineJobsOf(body, prompts, context, fields);
    return { jobs, writer: new CompletionWriter(body, { ...context, jobs, structure, end: facts.eos }) };
  },
};

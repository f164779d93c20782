// POST /v1/completions.

import { tokenizeEach } from "../engine/tokenizer.js";
import { type CompletionChunk, CompletionReply } from "../protocol/reply.js";
import { COMPLETION_URL, promptsOf } from "../protocol/request.js";
import { check } from "../protocol/request-check.js";
import { CompletionBody, MAX_CHOICES } from "../protocol/request-schema.js";
import { type VariableFields, withVariablesFilled } from "../protocol/variables.js";
import { WITH_CHOICES } from "./choices.js";
import { CompletionWriter } from "./completion-writer.js";
import { engineJobsOf } from "./engine-jobs.js";
import type { Operation, WorkContext } from "./operation.js";
import { promptRoom } from "./prompt-room.js";
import { estimateTokens, extentOf } from "./reply-size.js";
import { checkAlternatives, checkSampling } from "./sampling-checks.js";

type Body = CompletionBody & VariableFields;

const scoringOf = (body: CompletionBody) => ({
  alternatives: body.logprobs ?? null,
  echo: body.echo === true,
});

/** The prompt's last tokens, behind its BOS: some models write nonsense without one. */
function truncated(prompt: Int32Array, body: CompletionBody, work: WorkContext): Int32Array {
  const room = Math.max(1, promptRoom(body, work));
  if (prompt.length <= room) return prompt;
  const { addsBos, bos } = work.facts;
  const end = prompt.subarray(-room);
  return addsBos && prompt[0] === bos && room > 1 ? end.with(0, bos) : end;
}

export const completion: Operation<typeof COMPLETION_URL, Body, CompletionReply, CompletionChunk> = {
  ...WITH_CHOICES,
  url: COMPLETION_URL,
  name: "text_completion",
  summary: "Complete or score a text",
  example: { prompt: "The capital of France is", max_tokens: 8 },
  bodySchema: CompletionBody,
  replySchema: CompletionReply,
  keyField: "prompt",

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
    const { prompter } = context;
    const mayCut = body.truncate_prompt_tokens != null;
    const prompts = await tokenizeEach(promptsOf(body), async (given) => {
      const prompt = await prompter.textPrompt(given, { variables: body.variables, mayCut });
      return mayCut ? truncated(prompt, body, context) : prompt;
    });
    const structure = await prompter.plainOutput.structureOf(body);
    const fields = { promptField: "prompt", ...scoringOf(body), grammar: structure.grammar };
    const { jobs, heap } = engineJobsOf(body, prompts, context, fields);
    const writer = new CompletionWriter(withVariablesFilled(body), { ...context, jobs, structure });
    return { jobs, heap, writer };
  },
};

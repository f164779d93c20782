// The tokenizer routes, at the root and in the shapes that vLLM gives them and lm-evaluation-harness reads.

import { Type } from "typebox";
import { MOST_ANSWER_TEXT_BYTES, MOST_ANSWER_TOKENS } from "../protocol/limits.js";
import { nullable } from "../protocol/schema.js";
import { BODY_CHECKS, DetokenizeBody, TokenizeBody, Tokens } from "./body-checks.js";
import type { Callers } from "./callers.js";
import type { Api, ApiContext } from "./context.js";
import { answerWithin } from "./held-answer.js";

const tags = ["tokenizer"];
const MaybeText = nullable(Type.String());
const Tokenized = Type.Object({ tokens: Tokens, count: Type.Integer(), max_model_len: Type.Integer() });
const Detokenized = Type.Object({ prompt: Type.String() });
const TokenizerInfo = Type.Object({
  bos_token: MaybeText,
  eos_token: MaybeText,
  model_max_length: Type.Integer(),
});

/** The heap that a token of a call or an answer takes: as a number, and in each JSON that it passes through. */
const TOKEN_BYTES = 40;
/** A text is held as the worker's JSON, as a string, and as the response. */
const TEXT_COPIES = 4;
/** Few vocabularies have a longer token, and the answer's limit covers those. */
const LONG_TOKEN_BYTES = 128;

export function addTokenizerRoutes(app: Api, context: ApiContext, callers: Callers): void {
  const { models, control, bodies } = context;

  const tokenize = {
    summary: "Turn text into token ids",
    tags,
    body: TokenizeBody,
    response: { 200: Tokenized },
  };
  app.post("/tokenize", { schema: tokenize }, async (request, reply) => {
    const { model, ...call } = await bodies.check(request, reply, BODY_CHECKS.tokenize, null);
    const { name, context: max_model_len } = await models.resolve(model);
    const textBytes = Buffer.byteLength(call.text);
    const bytes = TEXT_COPIES * textBytes + TOKEN_BYTES * Math.min(textBytes, MOST_ANSWER_TOKENS);
    return answerWithin(context, bytes, reply, async () => {
      const tokens = await control.ask<number[]>(name, { op: "tokenize", ...call }, callers.add(reply));
      return { tokens, count: tokens.length, max_model_len };
    });
  });

  const detokenize = {
    summary: "Turn token ids into text",
    tags,
    body: DetokenizeBody,
    response: { 200: Detokenized },
  };
  app.post("/detokenize", { schema: detokenize }, async (request, reply) => {
    const { model, tokens } = await bodies.check(request, reply, BODY_CHECKS.detokenize, null);
    const { name } = await models.resolve(model);
    const textBytes = Math.min(LONG_TOKEN_BYTES * tokens.length, MOST_ANSWER_TEXT_BYTES);
    const bytes = TEXT_COPIES * textBytes + (TOKEN_BYTES / 2) * tokens.length;
    return answerWithin(context, bytes, reply, async () => {
      const call = { op: "detokenize", tokens: Array.from(tokens) } as const;
      return { prompt: await control.ask<string>(name, call, callers.add(reply)) };
    });
  });

  const querystring = Type.Object({ model: Type.Optional(Type.String()) });
  const response = { 200: TokenizerInfo };
  const schema = { summary: "The tokenizer's special tokens", tags, querystring, response };
  app.get("/tokenizer_info", { schema }, async ({ query }) => {
    const { bosToken, eosToken, context } = await models.resolve(query.model);
    return { bos_token: bosToken, eos_token: eosToken, model_max_length: context };
  });
}

// The tokenizer routes, at the root and in the shapes that vLLM gives them and lm-evaluation-harness reads.
import { Type } from "typebox";
import { checkShape } from "../protocol/request-check.js";
import { nullable } from "../protocol/schema.js";
import type { Callers } from "./callers.js";
import type { Api, ApiContext } from "./context.js";
import { ERROR_RESPONSES } from "./errors.js";

const tags = ["tokenizer"];
const MaybeText = nullable(Type.String());
const model = Type.Optional(MaybeText);
const Tokens = Type.Array(Type.Integer({ minimum: 0, maximum: 2 ** 31 - 1 }));

const TokenizeBody = Type.Object({
  model,
  prompt: Type.String(),
  add_special_tokens: Type.Optional(
    Type.Boolean({ description: "Adds BOS or EOS where the model asks for them. The default is true." }),
  ),
});
const Tokenized = Type.Object({ tokens: Tokens, count: Type.Integer(), max_model_len: Type.Integer() });
const DetokenizeBody = Type.Object({ model, tokens: Tokens });
const Detokenized = Type.Object({ prompt: Type.String() });
const TokenizerInfo = Type.Object({
  bos_token: MaybeText,
  eos_token: MaybeText,
  model_max_length: Type.Integer(),
});

export function addTokenizerRoutes(app: Api, { models, control }: ApiContext, callers: Callers): void {
  const tokenize = { summary: "Turn text into token ids", tags, body: TokenizeBody };
  const tokenized = { 200: Tokenized, ...ERROR_RESPONSES };
  app.post("/tokenize", { schema: { ...tokenize, response: tokenized } }, async (request, reply) => {
    const body = checkShape(TokenizeBody, request.body);
    const { name, context } = await models.resolve(body.model ?? undefined);
    const call = {
      op: "tokenize",
      text: body.prompt,
      addSpecialTokens: body.add_special_tokens ?? true,
    } as const;
    const tokens = await control.ask<number[]>(name, call, callers.add(reply));
    return { tokens, count: tokens.length, max_model_len: context };
  });

  const detokenize = { summary: "Turn token ids into text", tags, body: DetokenizeBody };
  const detokenized = { 200: Detokenized, ...ERROR_RESPONSES };
  app.post("/detokenize", { schema: { ...detokenize, response: detokenized } }, async (request, reply) => {
    const { model, tokens } = checkShape(DetokenizeBody, request.body);
    const { name } = await models.resolve(model ?? undefined);
    return { prompt: await control.ask<string>(name, { op: "detokenize", tokens }, callers.add(reply)) };
  });

  const querystring = Type.Object({ model: Type.Optional(Type.String()) });
  const response = { 200: TokenizerInfo, ...ERROR_RESPONSES };
  const schema = { summary: "The tokenizer's special tokens", tags, querystring, response };
  app.get("/tokenizer_info", { schema }, async ({ query }) => {
    const { bosToken, eosToken, context } = await models.resolve(query.model);
    return { bos_token: bosToken, eos_token: eosToken, model_max_length: context };
  });
}

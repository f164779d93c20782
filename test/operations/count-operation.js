// A URL that Plateau does not have, with its registration. Preloading this file is the only change to the service.
import { Type } from "typebox";
import { engineJobsOf } from "../../dist/operations/engine-jobs.js";
import { OPERATIONS } from "../../dist/operations/registry.js";

// Its reply has no id, no choices and no completion tokens, as an embedding's has none.
OPERATIONS.push({
  url: "/v1/count",
  name: "count",
  summary: "Count the tokens that the engine generates",
  bodySchema: Type.Object({ model: Type.Optional(Type.String()), text: Type.String() }),
  replySchema: Type.Object({ model: Type.String(), generated: Type.Integer() }),
  keyField: "text",
  check() {},
  sortKey: (body) => body.text,
  replyExtent: () => ({
    choices: 1,
    promptTokens: [],
    promptTokenBytes: 0,
    maxTokens: 0,
    outputTokenBytes: 0,
  }),
  async prepare(body, context) {
    const prompt = await context.prompter.textPrompt(body.text);
    const fields = { promptField: "text", alternatives: null, echo: false, grammar: null };
    const jobs = engineJobsOf({ max_tokens: prompt.length, ignore_eos: true }, [prompt], context, fields);
    let generated = 0;
    const writer = {
      addPromptScores() {},
      addProgress(_job, { tokens }) {
        generated += tokens.length;
      },
      finish: () => ({ model: context.model, generated, usage: { prompt_tokens: prompt.length } }),
    };
    return { jobs, writer };
  },
});

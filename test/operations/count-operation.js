// A URL that Plateau does not have, with its registration. Preloading this file is the only change to the service.
// No field of its body, reply, usage, chunks or errors has the name that another URL uses.
import { Type } from "typebox";
import { engineJobsOf } from "../../dist/operations/engine-jobs.js";
import { OPERATIONS } from "../../dist/operations/registry.js";
import { NO_TEXT } from "../../dist/operations/reply-size.js";
import { badRequest } from "../../dist/protocol/errors.js";

const bodyOf = ({ code, param }) => ({ fault: code, at: param });

OPERATIONS.push({
  url: "/v1/count",
  name: "count",
  summary: "Count the tokens that the engine generates",
  example: { text: "abc" },
  bodySchema: Type.Object({
    model: Type.Optional(Type.String()),
    stream: Type.Optional(Type.Boolean()),
    text: Type.String(),
    up_to: Type.Optional(Type.Integer()),
    strict: Type.Optional(Type.Boolean()),
  }),
  replySchema: Type.Object({ model: Type.String(), tally: Type.String(), stopped_short: Type.Boolean() }),
  keyField: "text",
  headers: { apiKey: "x-count-key", requestId: "x-count-id" },
  errors: { schema: Type.Object({ fault: Type.String() }), bodyOf },

  reader: {
    keyField: "tally",
    answersOf: (reply) => [{ value: reply.tally, isCut: reply.stopped_short }],
    countsOf: ({ read, wrote }) => ({ input: read, cached: 0, output: wrote }),
  },

  sampling: {
    limitFields: ["up_to"],
    formOf: (body) => (body.strict ? "text" : undefined),
    fromChatFields: ({ model, max_tokens }) => ({ model, up_to: max_tokens }),
  },

  framing: {
    placeOf: ({ kind }) => (kind === "total" ? "final" : "inner"),
    eventOf: (data) => ({ event: JSON.parse(data).kind, data }),
    doneEvent: { event: "bye", data: "{}" },
    errorEvent: (error) => ({ event: "fault", data: JSON.stringify(bodyOf(error)) }),
  },

  check() {},
  sortKey: (body) => body.text,
  replyExtent: () => ({ ...NO_TEXT, promptTokens: [] }),

  async prepare({ text, stream, up_to: limit = text.length }, context) {
    const prompt = await context.prompter.textPrompt(text);
    const fields = { promptField: "text", alternatives: null, echo: false, grammar: null };
    const length = { max_tokens: Math.min(limit, text.length), ignore_eos: true };
    const send = (kind) => stream && context.onChunk?.({ kind });
    let wrote = 0;
    const writer = {
      addProgress(_job, { tokens }) {
        for (const _ of tokens) send("tick");
        wrote += tokens.length;
        if (text === "bad" && wrote > 0) throw badRequest("lost_count", "The count was lost.");
      },
      finish() {
        send("total");
        const usage = { read: prompt.length, wrote };
        return { model: context.model, tally: "I".repeat(wrote), stopped_short: wrote < text.length, usage };
      },
    };
    return { ...engineJobsOf({ ...length, stream }, [prompt], context, fields), writer };
  },
});

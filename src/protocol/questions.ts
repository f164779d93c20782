// The body and reply of /v1/systemone: TypeSafe's typed questions as llama-server serves them, and our `examples`.
import { type Static, type TSchema, Type } from "typebox";
import { Source } from "./files.js";
import { ModelName } from "./request-schema.js";
import { integer, JsonObject, maybe, nullable, record, tagged } from "./schema.js";

export const QUESTIONS_URL = "/v1/systemone";

/** It rises whenever the prompt's wording or the arithmetic changes, so that stored answers can be told from new ones. */
export const PROMPT_VERSION = 1;

const MOST_QUESTIONS = 64;
const MOST_CHOICES = 255;
const MOST_LEVELS = 10;
const MOST_EXAMPLES = 1024;

/** The model reads a string as it is, and anything else as JSON. */
const Content = Type.Union([Type.String(), JsonObject, Type.Array(Type.Unknown())]);
export type Content = Static<typeof Content>;

const CLOSED = { additionalProperties: false };

const questionOf = <Kind extends string, Criteria extends TSchema, Answer extends TSchema>(
  kind: Kind,
  criteria: Criteria,
  answer: Answer,
) => {
  const Example = Type.Object({ state: Content, answer }, CLOSED);
  const examples = maybe(
    Type.Array(Example, { maxItems: MOST_EXAMPLES }),
    "States with their right answers.",
  );
  const instructions = maybe(Content, "The question.");
  return Type.Object({ type: Type.Literal(kind), instructions, criteria, examples }, CLOSED);
};

const Choices = record(nullable(Content), {
  maxProperties: MOST_CHOICES,
  description: "Each choice, with its description or null.",
});
const Levels = Type.Array(Content, {
  minItems: 2,
  maxItems: MOST_LEVELS,
  description: "The description of each level. The first is level 0.",
});
const YesAndNo = maybe(
  Type.Object({ true: maybe(Content), false: maybe(Content) }, CLOSED),
  "What counts as yes, and as no.",
);

export const Question = Type.Union([
  questionOf("choice", Choices, Type.String()),
  questionOf("score", Levels, integer(0, MOST_LEVELS - 1)),
  questionOf("noul", YesAndNo, Type.Boolean()),
]);
export type Question = Static<typeof Question>;

export const Questions = record(Question, {
  maxProperties: MOST_QUESTIONS,
  description: "By a name of your choice, which the answer has too.",
});
export type Questions = Static<typeof Questions>;

export const QuestionsBody = Type.Object({
  model: ModelName,
  state: maybe(Content, "What the questions are about. An object or a list is given to the model as JSON."),
  files: maybe(Type.Array(Source), "Pictures and PDFs, which the model sees before the state."),
  images: maybe(Type.Array(Source), "The same as files."),
  questions: Questions,
});
export type QuestionsBody = Static<typeof QuestionsBody>;

const probabilities = record(Type.Number(), { description: "They sum to 1." });

const certainty = {
  confidence: Type.Number({ description: "From 0, when all answers are equally likely, to 1." }),
  coverage: Type.Number({
    description: "The probability that the model would have given any of the allowed answers.",
  }),
};

const ChoiceAnswer = tagged("choice", {
  choice: Type.String({ description: "The likeliest." }),
  probabilities,
  ...certainty,
});

const ScoreAnswer = tagged("score", {
  score: Type.Number({ description: "The mean level, weighted by probability." }),
  legend: record(Content, { description: "The description of each level." }),
  probabilities,
  ...certainty,
});

const NoulAnswer = tagged("noul", {
  noul: Type.Number({ description: "The probability of yes." }),
  ...certainty,
});

const Answer = Type.Union([ChoiceAnswer, ScoreAnswer, NoulAnswer]);
export type Answer = Static<typeof Answer>;

export const QuestionsReply = Type.Object({
  model: Type.String(),
  system_fingerprint: Type.String(),
  prompt_version: Type.Integer({
    description: "Of Plateau's own wording. Answers of two versions are not comparable.",
  }),
  answers: record(Answer),
  usage: Type.Object({
    input_tokens: Type.Integer({ description: "The tokens of each question's prompt, added up." }),
    input_tokens_details: Type.Object({
      cached_tokens: Type.Integer({ description: "Those that were shared and not computed." }),
    }),
    output_tokens: Type.Integer({ description: "Always 0." }),
  }),
});
export type QuestionsReply = Static<typeof QuestionsReply>;

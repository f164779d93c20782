// POST /v1/systemone. Nothing is generated: each engine job reads a prompt, and scores the tokens that may come next.
import type { EngineJob } from "../addon/wire.js";
import { badRequest } from "../protocol/errors.js";
import { orderedObject, stringifyJson } from "../protocol/json.js";
import {
  PROMPT_VERSION,
  QUESTIONS_URL,
  type Question,
  type Questions,
  QuestionsBody,
  QuestionsReply,
} from "../protocol/questions.js";
import { shorten } from "../protocol/request-check.js";
import { promptOnlyJob } from "./engine-jobs.js";
import type { Operation, WorkContext } from "./operation.js";
import { checkQuestions } from "./question-checks.js";
import { answerOf } from "./questions/answer.js";
import type { Fork } from "./questions/label-tree.js";
import { type Labels, labelsOf, type Prompt, Prompts } from "./questions/prompts.js";
import { type KnownQuestion, questionSetKey } from "./questions/question-sets.js";
import { splitState } from "./questions/state.js";
import { NOTHING, optionsOf, type Subject } from "./questions/wording.js";
import { NO_TEXT } from "./reply-size.js";
import { inputOutputCounts } from "./token-counts.js";
import { JOB_HEAP_BYTES } from "./vector-work.js";

/** What TypeSafe's SDK sends when its caller names no model. */
const SDK_DEFAULT_MODEL = "jev-latest";

/** Each is an engine job. A question has one, and another for each token that several of its labels start with. */
const MOST_FORKS = 512;

/** A probability in JSON, with the punctuation around it and its label. */
const PROBABILITY_BYTES = 32;
const ANSWER_BYTES = 192;
/** A reply is in the heap as objects, as a string of JSON and as bytes. */
const REPLY_COPIES = 4;

/** A prompt whose labels are to be scored. `scores` gets a row for each fork of the labels. */
interface Reading {
  prompt: Prompt;
  labels: Labels;
  scores: Float32Array[];
}

/** One question of a request. If its leaning is needed and not yet known, that is read beside it from an empty state. */
interface Asked extends Reading {
  name: string;
  question: Question;
  known: KnownQuestion;
  empty?: Reading;
}

function replyBytes({ questions }: QuestionsBody): number {
  let bytes = 0;
  for (const [name, question] of Object.entries(questions)) {
    const labels = optionsOf(question).map(({ label }) => label);
    const echoed = stringifyJson([name, labels, question.type === "score" ? question.criteria : labels]);
    bytes += ANSWER_BYTES + labels.length * PROBABILITY_BYTES + Buffer.byteLength(echoed);
  }
  return bytes;
}

async function knownOf(questions: Questions, work: WorkContext): Promise<KnownQuestion[]> {
  const key = questionSetKey(work, Object.values(questions), work.prompter.datedText());
  const cached = work.questionSets.get(key);
  if (cached) return cached;
  const set: KnownQuestion[] = [];
  let forks = 0;
  for (const [name, question] of Object.entries(questions)) {
    const labels = await labelsOf(shorten(name), question, work.prompter);
    forks += labels.tree.forks.length;
    if (forks > MOST_FORKS) {
      const message = `The labels take at least ${forks} steps to tell apart, over the limit of ${MOST_FORKS}. Give them different beginnings.`;
      throw badRequest("invalid_value", message, "questions");
    }
    set.push({ labels });
  }
  // Another row may have stored the set meanwhile, and will write its leanings there.
  const first = work.questionSets.get(key) ?? set;
  work.questionSets.set(key, first);
  return first;
}

async function ask(body: QuestionsBody, work: WorkContext): Promise<Asked[]> {
  const { questions } = body;
  const { fields, state } = splitState(body);
  const shown = fields.flatMap((field) => work.files.partsOf(field) ?? []);
  const prompts = new Prompts(Object.values(questions), work);
  const set = await knownOf(questions, work);
  const asked: Asked[] = [];
  for (const [index, [name, question]] of Object.entries(questions).entries()) {
    const { labels } = set[index] as KnownQuestion;
    // The leaning is that of a prompt about text, and says nothing of one about pictures.
    const known = shown.length > 0 ? { labels } : (set[index] as KnownQuestion);
    const readingOf = async (subject: Subject): Promise<Reading> => {
      return { labels, prompt: await prompts.of(subject, index, labels), scores: [] };
    };
    const own = await readingOf({ shown, state });
    // Examples set the model's leaning themselves.
    const needsLeaning = shown.length === 0 && !question.examples?.length && !known.leaning;
    asked.push({ ...own, name, question, known, empty: needsLeaning ? await readingOf(NOTHING) : undefined });
  }
  return asked;
}

/** The prompt is made only when it is read: a request may have hundreds of long ones, which wait for the engine. */
function jobOf({ prompt }: Reading, { path, next }: Fork, work: WorkContext): EngineJob {
  return {
    ...promptOnlyJob(new Int32Array(), work),
    ...(prompt.images && { images: prompt.images }),
    nextTokens: Int32Array.from(next),
    get prompt() {
      return prompt.tokens(path);
    },
  };
}

const logprobsOf = ({ labels, scores }: Reading) => labels.tree.logprobs(scores);

function replyOf(asked: Asked[], cachedTokens: number, work: WorkContext): QuestionsReply {
  for (const { known, empty } of asked) if (empty) known.leaning = logprobsOf(empty);
  return {
    model: work.model,
    system_fingerprint: work.fingerprint,
    prompt_version: PROMPT_VERSION,
    answers: orderedObject(
      asked.map((one) => [one.name, answerOf(one.question, logprobsOf(one), one.known.leaning)]),
    ),
    usage: {
      input_tokens: asked.reduce((sum, { prompt }) => sum + prompt.tokens().length, 0),
      input_tokens_details: { cached_tokens: cachedTokens },
      output_tokens: 0,
    },
  };
}

export const questions: Operation<typeof QUESTIONS_URL, QuestionsBody, QuestionsReply> = {
  url: QUESTIONS_URL,
  name: "systemone",
  summary: "Answer typed questions about a state, with probabilities",
  example: {
    state: "I was charged twice, and nobody has replied!",
    questions: { angry: { type: "noul", instructions: "Is the customer angry?" } },
  },
  bodySchema: QuestionsBody,
  replySchema: QuestionsReply,
  keyField: "questions",
  reader: {
    keyField: "answers",
    answersOf: ({ answers }) => [{ value: answers }],
    countsOf: inputOutputCounts,
  },
  headers: { requestId: "x-typesafe-request-id" },
  promptVersion: PROMPT_VERSION,
  check: checkQuestions,

  withDefaults: (body) => (body.model === SDK_DEFAULT_MODEL ? { ...body, model: null } : body),

  filesOf: (body) => splitState(body).fields,

  sortKey: (body) => [body.questions, body.state],

  replyExtent: (body) => ({ ...NO_TEXT, promptTokens: [], echoedBytes: replyBytes(body) }),

  async prepare(body, work) {
    if (work.facts.encoderDecoder)
      throw badRequest("wrong_model_kind", "An encoder-decoder model cannot answer questions.", "model");
    const asked = await ask(body, work);
    const readings = [...asked, ...asked.flatMap(({ empty }) => empty ?? [])];
    // The questions' own prompts go first: those are each reading's first fork.
    const steps = readings
      .flatMap((reading) => reading.labels.tree.forks.map((fork, index) => ({ reading, fork, index })))
      .sort((a, b) => Math.sign(a.index) - Math.sign(b.index));
    return {
      jobs: steps.map(({ reading, fork }) => jobOf(reading, fork, work)),
      ownJobs: asked.length,
      heap: { replyBytes: REPLY_COPIES * replyBytes(body) + steps.length * JOB_HEAP_BYTES },
      writer: {
        addMeasures(job, logprobs) {
          const { reading, index } = steps[job] as (typeof steps)[number];
          reading.scores[index] = logprobs;
        },
        finish: (cachedTokens) => replyOf(asked, cachedTokens, work),
      },
    };
  },
};

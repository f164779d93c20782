// An operation is all that is particular to one URL. The queue, batches, workers and routes see only this interface.
import type { TObject, TSchema } from "typebox";
import type { EngineJob, ModelFacts, Probe, Progress, Scores } from "../addon/wire.js";
import type { Vocabulary } from "../engine/vocabulary.js";
import type { EmbeddingRules } from "../model/gguf/embedding-rules.js";
import type { SamplingDefaults } from "../model/gguf/sampling-defaults.js";
import type { EmbeddingPrompter } from "../prompt/embedding-prompter.js";
import type { Prompter } from "../prompt/prompter.js";
import type { PlateauError } from "../protocol/errors.js";
import type { FileField } from "../protocol/files.js";
import type { Framing } from "../protocol/framing.js";
import type { Limits } from "../protocol/limits.js";
import type { Plan } from "../protocol/plan.js";
import type { AnyChunk, AnyReply, Confidence } from "../protocol/reply.js";
import type { Storage } from "../protocol/storage.js";
import type { Task } from "../protocol/task.js";
import type { Effort } from "../system/side-thread.js";
import type { QuestionSets } from "./questions/question-sets.js";
import type { RequestFiles } from "./request-files.js";

export interface ModelSizes {
  context: number;
  defaultMaxTokens: number;
  vectorWidth: number;
}

/** How long a reply can get, as far as that is known without a model. */
export interface ReplyExtent {
  /** For each prompt. */
  choices: number;
  promptTokens: number[];
  /** What a prompt's token adds to the reply, when it is echoed or scored. */
  promptTokenBytes: number;
  /** Null for the model's default. */
  maxTokens: number | null;
  outputTokenBytes: number;
  /** For each value of each prompt's embedding. */
  vectorValueBytes?: number;
  /** The size of the request's own text that the reply repeats. */
  echoedBytes?: number;
}

/** The most of the worker's heap that a reply can take. */
export interface ReplyHeap {
  /** Built, and with its JSON. */
  replyBytes: number;
  /** As the engine's events. Missing if those cannot wait to be written, as a stream's cannot. */
  eventBytes?: number;
}

/** What an operation may use of the model, and of the call that it serves. */
export interface WorkContext {
  prompter: Prompter;
  embeddingPrompter: EmbeddingPrompter;
  embeddingRules: EmbeddingRules;
  questionSets: QuestionSets;
  /** The pictures and PDFs of the fields that the operation's `filesOf` gives. */
  files: RequestFiles;
  limits: Limits;
  facts: ModelFacts;
  vocabulary: Vocabulary;
  plan: Plan;
  samplingDefaults: SamplingDefaults;
  defaultMaxTokens: number;
  /** The name of the model or adapter that answers. */
  model: string;
  fingerprint: string;
  adapter: EngineJob["adapter"];
  owner: string;
  priority: number;
  /** Set if the request is a stored job. */
  jobId?: string;
  onChunk?(chunk: AnyChunk): void;
}

/** Builds one reply from the engine's events. `job` is an index into the operation's engine jobs. */
export interface Writer<Result> {
  addPromptScores?(job: number, scores: Scores): void;
  addProgress?(job: number, progress: Progress): void;
  /** For a job with `probeTokens`, after its last progress. */
  probesOf?(job: number): Promise<Probe[]>;
  /** The job's embedding, or the log-probability of each of its probes or `nextTokens`. */
  addMeasures?(job: number, values: Float32Array): void;
  finish(cachedTokens: number): Result;
}

export interface Prepared<Result> {
  jobs: EngineJob[];
  /** How many of the jobs, from the first, are the request's own prompts. Usage counts no others. The default is all. */
  ownJobs?: number;
  writer: Writer<Result>;
  /** The runner reserves this before it sends the first job. */
  heap: ReplyHeap;
}

export interface TokenCounts {
  /** The cached tokens are among these. */
  input: number;
  cached: number;
  output: number;
}

/** What a reply says to one choice or input, as a batch's table shows it. */
export interface Answer {
  /** Text; or a list, for tool calls, a vector or a ranking; or an object, for questions. */
  value: unknown;
  /** Whether the limit on tokens ended the answer. */
  isCut?: boolean;
  /** In the reply's own words, for traces. */
  finishReason?: string;
  confidence?: Confidence;
}

export interface ReplyReader<Result extends AnyReply> {
  /** A field that no other reader's replies have. A batch's output names no URL, so a reply must show whose it is. */
  keyField: string;
  answersOf(reply: Result): Answer[];
  /** The default reads OpenAI's `prompt_tokens` and `completion_tokens`. */
  countsOf?(usage: NonNullable<Result["usage"]>): TokenCounts;
}

/** What an answer must be, if the request constrains it: JSON, or text that fits a list or a pattern. */
export type AnswerForm = "json" | "text";

/** What a batch needs to know of an operation that generates text. */
export interface Sampling<Body> {
  /** The fields that limit an answer's tokens. The first that is set counts. */
  limitFields: string[];
  formOf(body: Body): AnswerForm | undefined;
  /** The batch command's flags make fields of a chat. This renames those that the URL knows by other names. */
  fromChatFields?(fields: Record<string, unknown>): Record<string, unknown>;
}

export interface Operation<Url extends string, Body, Result extends AnyReply, Chunk = never> {
  url: Url;
  /** It also answers at these, and at its URL without /v1, which is how Azure has it. */
  otherUrls?: string[];
  /** The kind of model that it needs. The default is "generate". */
  task?: Task;
  /** Its `gen_ai.operation.name` in traces. */
  name: string;
  /** For the API reference. Its example names no model, so that it runs on any server. */
  summary: string;
  example: object;
  bodySchema: TObject;
  replySchema: TSchema;
  /** A body that has this field and comes with no URL is meant for this operation. */
  keyField?: string;
  reader: ReplyReader<Result>;
  /** Missing if the operation generates nothing, so that equal requests get equal replies. */
  sampling?: Sampling<Body>;
  /** Missing if the reply cannot be streamed. */
  framing?: Framing<Chunk>;
  /** Missing if the reply to a direct call never outlives the call. */
  storage?: Storage<Body, Result>;
  /** The body of a direct call that fails. The default is OpenAI's, which jobs and batches use for every URL. */
  errors?: { schema: TSchema; bodyOf(error: PlateauError): object };
  /** In lower case: where this URL's own SDK sends its key and finds the request's id. The usual headers work too. */
  headers?: { apiKey?: string; requestId?: string };
  /** If Plateau writes the prompt: the version of the wording. A batch reuses no answer to another version. */
  promptVersion?: number;
  /** Throws a 400 for a body that fits the schema and is wrong all the same. It needs no model. */
  check(body: Body, limits: Limits): void;
  /** The fields that give pictures and PDFs. Missing if the body can have none. */
  filesOf?(body: Body): FileField[];
  /** Fills in the fields that the model's name implies. Intake replaces an alias, so a worker cannot do that. */
  withDefaults?(body: Body): Body;
  /** A costly check for intake. A worker skips it, because `prepare` compiles the same grammar. */
  checkGrammar?(body: Body, limits: Limits, effort: Effort): void;
  /** What shapes the prompt, in the prompt's order. Batches sort on it, so that rows share prefixes. */
  sortKey(body: Body): unknown;
  /** Any value, if the body asks to keep its prefix. Later turns give an equal one. Only a job's result can be stored. */
  cacheKey?(body: Body, isJob: boolean): unknown;
  /** What decides how many bytes to set aside in Redis for the reply. */
  replyExtent(body: Body): ReplyExtent;
  /** Needs the tokenizer but no weights. Throws a PlateauError for whatever this model cannot do. */
  prepare(body: Body, context: WorkContext): Promise<Prepared<Result>>;
}

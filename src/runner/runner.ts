// What the worker and the batch runner need from an engine, wherever that engine runs.
import type { EngineStats } from "../addon/wire.js";
import type { ImageFile, Picture } from "../image/picture.js";
import type { Reply } from "../operations/registry.js";
import type { PlateauError } from "../protocol/errors.js";
import type { Plan } from "../protocol/plan.js";
import type { Receipt } from "../protocol/receipt.js";
import type { ReplyChunk } from "../protocol/reply.js";
import type { InferenceRequest } from "../protocol/request.js";
import type { Task } from "../protocol/task.js";
import type { PrefixScope } from "./prefix-scope.js";
import type { Reservation } from "./reservation.js";

export interface ServedModel {
  name: string;
  task: Task;
  /** It takes pictures. */
  sees: boolean;
  /** The number of values in an embedding model's vectors. */
  vectorWidth: number;
  adapters: string[];
  /** The `system_fingerprint` of the model and of each adapter, by served name. */
  fingerprints: Record<string, string>;
  slots: number;
  context: number;
  kvTokens: number;
  defaultMaxTokens: number;
  bosToken: string | null;
  eosToken: string | null;
}

export interface RunOptions<Chunk = ReplyChunk> {
  signal?: AbortSignal;
  /** Owners take turns, by the tokens that each has been served. */
  owner?: string;
  /** Among one owner's work, lower runs sooner. Jobs have 1 to 10, and the default is 5. */
  priority?: number;
  /** Set if the request is a stored job. A response's id is made from the job's. */
  jobId?: string;
  /** Keeps the reply's bytes reserved until the caller disposes of it. Without one, they go back when the run ends. */
  reservation?: Reservation;
  /** The caller has the engine's exclusive lock, so the request already runs alone. */
  hasEngineLock?: boolean;
  /** Keeps the request's prefix for the next request of the same scope. */
  prefixScope?: PrefixScope;
  /** Finds the file, or the pages, that a file id in the request stands for. Without this, no id names a file. */
  files?(fileId: string): Promise<ImageFile | Picture[] | undefined>;
  /** The job holds its lease and is running. */
  onAdmitted?(): void;
  /** Called when the body has `stream`. It must not throw, and cannot slow the engine. */
  onChunk?(chunk: Chunk): void;
  /** The engine died and the job starts over, so the chunks so far are void. */
  onRestart?(): void;
}

/** Milliseconds since the epoch. A phase that was never reached is missing. */
export interface Timings {
  submittedAt: number;
  admittedAt?: number;
  firstTokenAt?: number;
  finishedAt: number;
}

export type Attempt = { memory: Receipt } & (
  | { status: "completed"; result: Reply }
  | { status: "failed"; error: PlateauError }
  | { status: "cancelled" }
);

export type Outcome = Attempt & { timings: Timings; attempts: number };

export interface RunnerStatus {
  /** "unavailable": the engine cannot be loaded again. The runner keeps trying, and refuses work meanwhile. */
  state: "loading" | "ready" | "unloaded" | "restarting" | "unavailable" | "closed";
  /** Why it is unavailable. */
  error?: string;
  /** "cpu", or the names of the GPUs. */
  device: string;
  enginePid: number | null;
  plan: Plan;
  /** RssAnon + VmSwap; 0 while no engine process runs. */
  rssAnonBytes: number;
  /** All resident memory, mapped libraries included. This is what the ceiling bounds. */
  rssBytes: number;
  /** The latest reading; null while no engine is loaded. */
  stats: EngineStats | null;
  restarts: { crash: number; hang: number; ceiling: number };
  /** How often the weights have been loaded. */
  loads: number;
}

export interface Runner {
  readonly model: ServedModel;
  /** Never rejects: whatever goes wrong is an outcome. Closing the runner cancels its jobs. */
  run(request: InferenceRequest, options?: RunOptions): Promise<Outcome>;
  tokenize(text: string, addSpecialTokens: boolean): Promise<number[]>;
  detokenize(tokens: number[]): Promise<string>;
  status(): RunnerStatus;
  close(): Promise<void>;
}

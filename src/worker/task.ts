// The one road through a worker. A job, a direct call, a batch row and an entry of an application's queue are each a
// task: a source takes it from a queue, the handler runs it, and the source's sink stores the outcome.
import type { Logger } from "pino";
import { taskOf } from "../operations/registry.js";
import { messageOf, PlateauError } from "../protocol/errors.js";
import type { InferenceRequest } from "../protocol/request.js";
import type { HeldEntry } from "../queue/consumer/held-entry.js";
import { refusal } from "../runner/attempt.js";
import { MOST_FAULTS_ALONE } from "../runner/isolation.js";
import { Reservation } from "../runner/reservation.js";
import type { Outcome, RunOptions } from "../runner/runner.js";
import type { Supervisor } from "../runner/supervisor/supervisor.js";
import { logFailure } from "../telemetry/failure-log.js";
import type { Waiting } from "../telemetry/fleet.js";
import type { WorkerMeter } from "../telemetry/worker-meter.js";
import type { Peers } from "./peers.js";
import type { FindFile } from "./stored-files.js";

/** One of a worker's models. To the fleet, each is a worker of its own. */
export interface WorkerModel {
  id: string;
  runner: Supervisor;
  peers: Peers;
  meter: WorkerMeter;
}

export interface Task {
  /** The queue entry that the task came in. */
  held: HeldEntry;
  /** Tells the task from the others of its entry. */
  name: string;
  /** The model that runs the task. Without one, the request chooses among the worker's models. */
  model?: WorkerModel;
  /** Parses the request, or throws its refusal. Parsing can kill a worker too, so a suspect is parsed alone. */
  read(): InferenceRequest;
  /** The task's priority, and the listeners to its progress. */
  options: Omit<RunOptions, "signal" | "owner" | "files" | "reservation" | "hasEngineLock">;
  /** For the log and the metrics. A batch row has none. */
  job?: { id: string; createdAt: number; url?: string; owner?: string; queue?: string };
  sink: Sink;
}

/** For the task's span. */
type Ran = { url: string; model: string; status: Outcome["status"] };

export interface Sink {
  /** Asked when a run was cut short. Unless the task's sender stopped it, the task goes back to its queue. */
  wasStoppedBySender?(): Promise<boolean>;
  /** False if the task had become another worker's, so that nothing was stored. */
  store(outcome: Outcome, ran: Ran, request?: InferenceRequest): Promise<boolean>;
}

/** "interrupted": by a drain or a lost lock. "declined": another worker may run what this worker cannot. */
export type TaskEnd = "finished" | "interrupted" | "declined";

/** One loss is an ordinary crash, after which all of a worker's tasks should run side by side again. */
const LOSSES_TO_SUSPECT = 2;

const WORKER_LOST = new PlateauError(
  500,
  "worker_lost",
  `${LOSSES_TO_SUSPECT + MOST_FAULTS_ALONE} workers died or stalled while they held this request, ` +
    `${MOST_FAULTS_ALONE} of them while it ran alone. It was not tried again.`,
);

function requestOf(task: Task): InferenceRequest | PlateauError {
  try {
    return task.read();
  } catch (error) {
    return error instanceof PlateauError ? error : new PlateauError(500, "internal_error", messageOf(error));
  }
}

/** Gives an unfinished entry back: at once if it was interrupted, and after a pause if it was declined. */
export function requeue(held: HeldEntry, end: Exclude<TaskEnd, "finished">): Promise<void> {
  return end === "interrupted" ? held.handBack() : held.postpone();
}

export class TaskHandler {
  readonly #inHand = new Set<Task>();

  constructor(
    private readonly models: WorkerModel[],
    private readonly log: Logger,
    private readonly findFile: FindFile,
  ) {}

  async handle(task: Task): Promise<TaskEnd> {
    this.#inHand.add(task);
    return this.#runAloneIfSuspect(task).finally(() => this.#inHand.delete(task));
  }

  /** The jobs that wait for an engine: one model's own, or those of the application's queue with this name. */
  waiting(source: WorkerModel | string): Waiting {
    const starts = [...this.#inHand].flatMap(({ job, model, held }) =>
      job && held.waiting && (job.queue ?? model) === source
        ? job.createdAt + (held.entry.opts.delay ?? 0)
        : [],
    );
    return {
      count: starts.length,
      since: starts.length > 0 ? starts.reduce((a, b) => Math.min(a, b)) : null,
    };
  }

  /**
   * A task that kills workers must fail, and the tasks beside it must not. So a task that has lost two workers is a
   * suspect, and runs with every engine locked. Only the workers that are lost then count against it.
   */
  async #runAloneIfSuspect(task: Task): Promise<TaskEnd> {
    const { held } = task;
    if (held.lostWorkers < LOSSES_TO_SUSPECT) return this.#run(task, requestOf(task));
    const runAlone = async ([next, ...rest]: WorkerModel[]): Promise<TaskEnd | undefined> => {
      if (next) return next.runner.lock.take("exclusive", () => runAlone(rest), held.signal);
      const isGuilty = (await held.startAlone(task.name)) >= MOST_FAULTS_ALONE;
      return this.#run(task, isGuilty ? WORKER_LOST : requestOf(task), true);
    };
    // A task that is stopped while it waits for the locks still goes to the runner, which cancels it.
    return (await runAlone(this.models)) ?? this.#run(task, requestOf(task));
  }

  async #run(task: Task, request: InferenceRequest | PlateauError, hasEngineLock = false): Promise<TaskEnd> {
    const { held, job, sink } = task;
    const parsed = request instanceof PlateauError ? undefined : request;
    const { runner, peers, meter } = task.model ?? this.#modelFor(parsed);
    using reservation = new Reservation();
    const { signal, owner } = held;
    const files = (fileId: string) => this.findFile(owner, fileId);
    const options = { ...task.options, signal, owner, files, reservation, hasEngineLock };
    const outcome = request instanceof PlateauError ? refusal(request) : await runner.run(request, options);
    const hasFailedHere = parsed && outcome.status === "failed";
    if (hasFailedHere && (await peers.anotherMayRun(held, task.name, parsed, outcome.error.code)))
      return "declined";
    if (outcome.status === "cancelled" && !(await sink.wasStoppedBySender?.())) return "interrupted";

    const url = parsed?.url ?? job?.url ?? "";
    const ran = { url, model: parsed?.body.model ?? runner.model.name, status: outcome.status };
    if (!(await sink.store(outcome, ran, parsed))) return "finished";
    meter.record(outcome, { url, createdAt: job?.createdAt });
    if (job && outcome.status === "failed")
      logFailure(this.log, { ...job, url, model: runner.model.name }, outcome.error);
    return "finished";
  }

  /** The model that the request names, or else the first of the kind that it needs. The first model refuses the rest. */
  #modelFor(request: InferenceRequest | undefined): WorkerModel {
    const name = request?.body.model;
    const serves = ({ runner: { model } }: WorkerModel) =>
      name == null
        ? request && model.task === taskOf(request.url)
        : name === model.name || model.adapters.includes(name);
    return this.models.find(serves) ?? (this.models[0] as WorkerModel);
  }
}

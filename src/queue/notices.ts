// Wake-ups between processes. A notice carries only a topic: whoever hears it reads the facts from Redis.
import type { Redis } from "ioredis";
import { ALLOW_OOM_LUA } from "./connection.js";
import { key } from "./keys.js";
import { defineScript } from "./script.js";

const CHANNEL = key("notices");

/** Carries the id of each job that changes, down to a streamed token. Workers have no use for it. */
const PROGRESS_CHANNEL = key("progress");

/** Notices can be lost, so by default no wait relies on them for longer than this. */
const LONGEST_WAIT_MS = 5000;

const ANSWER_KEPT_MS = 30_000;

// It writes at maxmemory, since reading results is how a full Redis is drained.
const leaveAnswer = defineScript(`${ALLOW_OOM_LUA}
redis.call("SET", key("answer", args.id), args.answer, "PX", ${ANSWER_KEPT_MS})
redis.call("PUBLISH", key("notices"), args.id)
`);

export interface Watch extends Disposable {
  /** Resolves once there has been a notice since the last call, or on timeout or abort. It may resolve early. */
  changed(timeoutMs?: number, signal?: AbortSignal): Promise<void>;
}

export class Notices {
  readonly #listeners = new Map<string, Set<() => void>>();
  readonly #subscriber: Redis;

  private constructor(
    private readonly redis: Redis,
    private readonly channels: string[],
  ) {
    this.#subscriber = redis.duplicate({
      enableOfflineQueue: true,
      maxRetriesPerRequest: null,
      autoResubscribe: false,
    });
    // The main connection reports outages.
    this.#subscriber.on("error", () => {});
    this.#subscriber.on("message", (_channel, topic) => this.#wake(topic));
  }

  static async open(redis: Redis, progress: boolean): Promise<Notices> {
    const notices = new Notices(redis, progress ? [CHANNEL, PROGRESS_CHANNEL] : [CHANNEL]);
    await new Promise<void>((resolve) => {
      notices.#subscriber.on("ready", () => notices.#subscribe().then(resolve, () => {}));
    });
    return notices;
  }

  /** Anything may have happened while the connection was down, so everyone is woken. */
  async #subscribe(): Promise<void> {
    await this.#subscriber.subscribe(...this.channels);
    for (const topic of [...this.#listeners.keys()]) this.#wake(topic);
  }

  /** Nothing is sent on this channel. Its subscriber shows that this process is alive, until `close`. */
  async showPresence(channel: string): Promise<void> {
    this.channels.push(channel);
    await this.#subscriber.subscribe(channel);
  }

  #wake(topic: string): void {
    for (const listener of this.#listeners.get(topic) ?? []) listener();
  }

  /** From Lua: `redis.call("PUBLISH", key("notices"), topic)`. */
  async publish(topic: string): Promise<void> {
    await this.redis.publish(CHANNEL, topic);
  }

  listen(topic: string, listener: () => void): Disposable {
    const listeners = this.#listeners.get(topic) ?? new Set();
    this.#listeners.set(topic, listeners.add(listener));
    return {
      [Symbol.dispose]: () => {
        if (listeners.delete(listener) && listeners.size === 0) this.#listeners.delete(topic);
      },
    };
  }

  /** Start the watch before reading, so that no change falls between the read and the wait. */
  watch(topic: string, longestWaitMs = LONGEST_WAIT_MS): Watch {
    let noticed = false;
    let wake: (() => void) | undefined;
    const listening = this.listen(topic, () => {
      noticed = true;
      wake?.();
    });
    return {
      async changed(timeoutMs = longestWaitMs, signal) {
        if (!noticed && !signal?.aborted) {
          const woken = new Promise<void>((resolve) => {
            wake = resolve;
          });
          const end = () => wake?.();
          const timer = setTimeout(end, Math.min(timeoutMs, longestWaitMs));
          signal?.addEventListener("abort", end);
          await woken;
          clearTimeout(timer);
          signal?.removeEventListener("abort", end);
        }
        noticed = false;
      },
      [Symbol.dispose]: () => listening[Symbol.dispose](),
    };
  }

  /** For the process that has asked a question under this id, and waits in `answerTo`. */
  async answer(id: string, answer: string | Buffer): Promise<void> {
    await leaveAnswer(this.redis, { id, answer });
  }

  /** Null if no answer comes in time, or `signal` aborts first. */
  async answerTo(id: string, withinMs: number, signal?: AbortSignal): Promise<Buffer | null> {
    const deadline = Date.now() + withinMs;
    using watch = this.watch(id);
    for (;;) {
      const answer = await this.redis.getdelBuffer(key("answer", id));
      if (answer || Date.now() >= deadline || signal?.aborted) return answer;
      await watch.changed(deadline - Date.now(), signal);
    }
  }

  close(): void {
    this.#subscriber.disconnect();
  }
}

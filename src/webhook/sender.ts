// Processes the webhook queue: one attempt for each item, which is then done or put off until its next time.
import { DelayedError, type Job } from "bullmq";
import { messageOf } from "../protocol/errors.js";
import { traceDelivery } from "../telemetry/spans.js";
import type { Answer, Courier } from "./courier.js";
import { type AttemptLog, checkVersion, isDelivered } from "./delivery.js";
import { parseWebhookUrl } from "./destination.js";
import { eventBodyOf, eventIdOf, type ReadSubject, type Subject } from "./event.js";
import { Lanes } from "./lanes.js";
import { OUTBOX_VERSION, type OutboxEntry } from "./outbox.js";
import { nextAttemptAt } from "./retry.js";
import { signedHeaders } from "./signing.js";

export interface Owed extends OutboxEntry {
  /** Scheduled attempts so far. */
  attempts?: number;
  /** One attempt that a user asked for. */
  manual?: boolean;
}

export interface SenderParts {
  courier: Courier;
  attemptLog: AttemptLog;
  readSubject: ReadSubject;
  secrets: readonly string[];
  scheduleMs: readonly number[];
  retentionMs: number;
  /** Aborted when the process stops waiting for attempts in flight. */
  stopped: AbortSignal;
  onGivenUp(subjectId: string, reason: string | null): void;
}

// Items without a priority run first, so new events pass the line that a slow receiver has built up.
const BEHIND_NEW_EVENTS = 1;

export class Sender {
  private readonly lanes = new Lanes();

  constructor(private readonly parts: SenderParts) {}

  async process(item: Job<Owed>, token?: string): Promise<void> {
    checkVersion(`The webhook owed for ${item.data.id}`, item.data.version, OUTBOX_VERSION);
    const { url } = item.data;
    const turn = this.lanes.enter(URL.canParse(url) ? new URL(url).origin : "");
    const againAt = "comeBackAt" in turn ? turn.comeBackAt : await this.attempt(item, turn.leave);
    if (againAt === null) return;
    if (!item.priority) await item.changePriority({ priority: BEHIND_NEW_EVENTS });
    await item.moveToDelayed(againAt, token);
    throw new DelayedError();
  }

  /** Resolves to the time of the next attempt, if there is to be one. */
  private async attempt(item: Job<Owed>, leave: (timedOut: boolean) => void): Promise<number | null> {
    const { attemptLog, readSubject, scheduleMs, retentionMs, stopped, onGivenUp } = this.parts;
    const { id, url, manual = false } = item.data;
    let answer: Answer | undefined;
    try {
      const [subject, earlier] = await Promise.all([readSubject(id), attemptLog.read(id)]);
      if (!subject || (!manual && isDelivered(earlier))) return null;
      const at = Date.now();
      answer = await this.post(subject, url, earlier.length + 1);
      // An attempt that our own shutdown cut off is not the receiver's failure.
      if (stopped.aborted) return at;

      const now = Date.now();
      const attempts = (item.data.attempts ?? 0) + 1;
      const expiresAt = subject.finishedAt + retentionMs;
      const nextAt = manual ? null : nextAttemptAt(answer, { scheduleMs, attempts, now, expiresAt });
      const { statusCode, message: error } = answer;
      await attemptLog.add(id, { at, durationMs: now - at, statusCode, error, manual, nextAt }, expiresAt);
      if (nextAt !== null) await item.updateData({ ...item.data, attempts });
      else if (error !== null && !manual) onGivenUp(id, error);
      return nextAt;
    } finally {
      leave(answer?.failure === "timeout");
    }
  }

  private async post(subject: Subject, destination: string, attempt: number): Promise<Answer> {
    let url: URL;
    try {
      // A job that was added straight to the queue has not been through the API's check.
      url = parseWebhookUrl(destination);
    } catch (error) {
      return { statusCode: null, failure: "invalid_url", message: messageOf(error) };
    }
    const body = eventBodyOf(subject);
    const headers = {
      "content-type": "application/json",
      "user-agent": "Plateau",
      ...signedHeaders(this.parts.secrets, eventIdOf(subject.id), body),
    };
    const { kind, id, trace } = subject;
    return traceDelivery({ kind, id, trace, host: url.hostname, attempt }, (context) => {
      // The caller's tracestate is meant for its own systems, which a receiver need not be.
      return this.parts.courier.post(
        url,
        context ? { ...headers, traceparent: context.traceparent } : headers,
        body,
      );
    });
  }
}

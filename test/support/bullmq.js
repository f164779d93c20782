// An application's side of BullMQ, from the stock package. Whatever is opened here is closed when the test ends.
import * as bullmq6 from "bullmq";
import { onTestFinished } from "vitest";

/** `library` is the package of the application's version. */
export function bullmqAt(redisUrl, prefix = "bull", library = bullmq6) {
  const { FlowProducer, Queue, QueueEvents, Worker } = library;
  const connection = redisUrl.startsWith("/") ? { path: redisUrl } : { url: redisUrl };
  const options = { connection, prefix };
  const closedLater = (part) => {
    onTestFinished(() => part.close());
    return part;
  };
  return {
    queue: (name, more) => closedLater(new Queue(name, { ...options, ...more })),
    flows: () => closedLater(new FlowProducer(options)),
    worker: (name, process, more) => closedLater(new Worker(name, process, { ...options, ...more })),
    /** It reads from the stream's start, so it misses nothing that happens while it connects. */
    events: (name) => closedLater(new QueueEvents(name, { ...options, lastEventId: "0" })),
  };
}

/**
 * Queues for a worker to serve, so that each test can take an unused one. A queue that is emptied for the next test is
 * not new to its worker, which remembers a rate limit, and its job ids start again.
 */
export function queueNames(count) {
  const names = Array.from({ length: count }, (_, index) => `inference-${index}`);
  return {
    flags: ["--queue", names.join()],
    take() {
      if (names.length === 0) throw new Error(`The tests need more than ${count} queues.`);
      return names.shift();
    },
  };
}

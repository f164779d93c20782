// An application's side of BullMQ, from the stock package. Whatever is opened here is closed when the test ends.
import { FlowProducer, Queue, QueueEvents, Worker } from "bullmq";
import { onTestFinished } from "vitest";

export function bullmqAt(redisUrl, prefix = "bull") {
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

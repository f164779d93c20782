// Refuses an entry that an application added to one of Plateau's internal BullMQ queues.
import { type Job, UnrecoverableError } from "bullmq";

export function refuseForeignEntry(entry: Job): never {
  // BullMQ lets a parent go ahead once its child is removed, so the entry stays, whatever its producer asked for.
  entry.opts.removeOnFail = false;
  throw new UnrecoverableError(
    "This queue is internal to Plateau, and runs only the entries that Plateau adds. " +
      "Add jobs to a queue of your own and start the worker with --queue NAME, or use the package's Producer.",
  );
}

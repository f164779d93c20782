// Tries things on a GPU in a process that is thrown away. ggml ends its process on any error of a device, and
// a plug-in that has been loaded cannot be replaced by another.
import { Channel } from "../../addon/channel.js";
import { openChildLink } from "../../addon/link-child.js";
import { messageOf } from "../../protocol/errors.js";
import { type Plugin, startBackend } from "./gpus.js";

/** Long enough for a driver to compile the trial's kernels from PTX. */
const TRIAL_TIMEOUT_MS = 300_000;

export async function inThrowawayEngine<T>(work: (channel: Channel) => Promise<T>): Promise<T> {
  const link = await openChildLink({ quiet: true });
  const deadline = AbortSignal.timeout(TRIAL_TIMEOUT_MS);
  deadline.addEventListener("abort", link.kill);
  try {
    return await work(new Channel(link));
  } catch (error) {
    throw deadline.aborted ? new Error(`it gave no answer in ${TRIAL_TIMEOUT_MS / 1000}s`) : error;
  } finally {
    deadline.removeEventListener("abort", link.kill);
    await link.close();
  }
}

/** One of the engine's calls in native/llama/trials.h, and its fields. */
export type Trial = { op: "tryKernels" | "tryCublas" } | { op: "tryAttention"; cudaKernel: string };

export interface Outcome {
  /** One for each of the plug-in's GPUs. None if the trial failed on any. */
  results: unknown[];
  failure?: string;
}

const reasonOf = (error: unknown) =>
  messageOf(error)
    .replace(/^The engine process ended.*? It said: /, "")
    .replace(/\.$/, "");

/** Starting a GPU takes a while, so the trials share a process until one of them fails. */
export async function runTrials(plugin: Plugin, trials: Trial[]): Promise<Map<Trial["op"], Outcome>> {
  const outcomes = new Map<Trial["op"], Outcome>();
  const next = () => trials[outcomes.size];
  while (next()) {
    await inThrowawayEngine(async (channel) => {
      const gpus = await startBackend(channel, plugin);
      for (const { op, ...fields } of trials.slice(outcomes.size)) {
        const results = [];
        for (const { name } of gpus) results.push(await channel.call(op, { gpu: name, ...fields }));
        outcomes.set(op, { results });
      }
    }).catch((error) => {
      const failed = next();
      if (failed) outcomes.set(failed.op, { results: [], failure: reasonOf(error) });
    });
  }
  return outcomes;
}

/** Runs one tiny graph, and gives the reason if that fails. */
export async function pluginFailure(plugin: Plugin): Promise<string | undefined> {
  return (await runTrials(plugin, [{ op: "tryKernels" }])).get("tryKernels")?.failure;
}

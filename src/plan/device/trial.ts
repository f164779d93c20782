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

/** The reason that the call failed on one of the plug-in's GPUs, or nothing. */
async function failureOf(plugin: Plugin, op: string, fields: object = {}): Promise<string | undefined> {
  try {
    await inThrowawayEngine(async (channel) => {
      for (const { name } of await startBackend(channel, plugin))
        await channel.call(op, { gpu: name, ...fields });
    });
    return undefined;
  } catch (error) {
    return messageOf(error)
      .replace(/^The engine process ended.*? It said: /, "")
      .replace(/\.$/, "");
  }
}

/** Runs one tiny graph. */
export function pluginFailure(plugin: Plugin): Promise<string | undefined> {
  return failureOf(plugin, "tryKernels");
}

/** Compares our attention kernel with the reference. */
export function attentionFailure(plugin: Plugin, cudaKernel: string): Promise<string | undefined> {
  return failureOf(plugin, "tryAttention", { cudaKernel });
}

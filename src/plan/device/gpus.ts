// Starts llama.cpp in an engine, on one GPU plug-in, and lists that plug-in's GPUs.
import type { Channel } from "../../addon/channel.js";
import { llamaLibraries } from "../../addon/llama-source.js";

export const DEVICES = ["auto", "cpu", "cuda", "vulkan", "metal"] as const;
export type Device = (typeof DEVICES)[number];
export type Backend = Exclude<Device, "auto" | "cpu">;

export interface Plugin {
  backend: Backend;
  /** Empty for Metal, which is part of the macOS libraries. */
  path: string;
}

export interface Gpu {
  name: string;
  description: string;
  freeBytes: number;
  /** Its memory is the host's. */
  integrated: boolean;
}

/** With no plug-in, the engine has the CPU alone. Throws, with the reason, if a plug-in gives no GPU. */
export async function startBackend(channel: Channel, plugin?: Plugin): Promise<Gpu[]> {
  await channel.call("start", { libraries: await llamaLibraries() });
  if (!plugin) return [];
  const fields = { backend: plugin.backend, plugin: plugin.path };
  const { gpus, problem } = await channel.call<{ gpus: Gpu[]; problem: string }>("gpus", fields);
  if (gpus.length > 0) return gpus;
  throw new Error(problem ? `it did not load (${problem})` : "it found no device");
}

/** Beside a card, an integrated GPU would only slow each step. A split with a share for it still gets it. */
export function gpusToUse(gpus: Gpu[], tensorSplit?: number[]): Gpu[] {
  const cards = gpus.filter((gpu) => !gpu.integrated);
  return cards.length === 0 || tensorSplit?.length === gpus.length ? gpus : cards;
}

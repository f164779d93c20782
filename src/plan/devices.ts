// Chooses between the CPU and the GPU plug-ins, and says why one was passed over.
import { existsSync } from "node:fs";
import type { Channel } from "../addon/channel.js";
import { llamaLibraries, pluginFiles } from "../addon/llama-source.js";
import type { Device } from "./options.js";

export interface Gpu {
  name: string;
  description: string;
  freeBytes: number;
}

export interface DeviceChoice {
  gpus: Gpu[];
  /** Why `auto` did not use each back end that it tried. */
  notices: string[];
}

type Backend = Exclude<Device, "auto" | "cpu">;

/** Loading Vulkan maps every installed driver for good, so `auto` first looks for a card to use it on. */
function mayHaveVulkanDevice(): boolean {
  const nodes = ["/dev/dri", "/dev/nvidiactl", "/dev/dxg"];
  return process.env.GGML_VK_VISIBLE_DEVICES !== undefined || nodes.some(existsSync);
}

/** The back end's GPUs, or the reason that it has none. */
async function probe(channel: Channel, backend: Backend): Promise<Gpu[] | string> {
  // Metal is part of the macOS libraries, not a plug-in.
  const files = backend === "metal" ? [""] : pluginFiles(backend);
  const problems: string[] = [];
  for (const plugin of files) {
    const found = await channel.call<{ gpus: Gpu[]; problem: string }>("gpus", { backend, plugin });
    if (found.gpus.length > 0) return found.gpus;
    problems.push(found.problem ? `its plug-in did not load (${found.problem})` : "it found no device");
    if (!found.problem) break;
  }
  return problems[0] ?? "its plug-in is not installed";
}

export async function chooseDevice(channel: Channel, device: Device): Promise<DeviceChoice> {
  await channel.call("start", { libraries: llamaLibraries() });
  if (device === "cpu") return { gpus: [], notices: [] };

  const automatic: Backend[] = process.platform === "darwin" ? ["metal"] : ["cuda", "vulkan"];
  const notices: string[] = [];
  for (const backend of device === "auto" ? automatic : [device]) {
    const pointless = device === "auto" && backend === "vulkan" && !mayHaveVulkanDevice();
    const found = pointless ? "this machine shows no GPU" : await probe(channel, backend);
    if (typeof found !== "string") return { gpus: found, notices };
    if (device !== "auto") throw new Error(`--device ${device} cannot be used: ${found}.`);
    notices.push(`Not using ${backend}: ${found}.`);
  }
  return { gpus: [], notices };
}

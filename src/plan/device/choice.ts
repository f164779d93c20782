// Chooses between the CPU and the GPU plug-ins, and says why one was passed over.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { addonPath } from "../../addon/addon-build.js";
import { prebuiltPlugin } from "../../addon/llama-source.js";
import { messageOf } from "../../protocol/errors.js";
import type { OnProgress } from "../../system/progress.js";
import { chooseCuda } from "./cuda.js";
import type { Backend, Device, Plugin } from "./gpus.js";
import { pluginFailure } from "./trial.js";

/** All of it has been tried on this machine. */
export interface DeviceChoice {
  /** Missing for the CPU. */
  plugin?: Plugin;
  /** The file of our CUDA attention kernel. */
  cudaKernel?: string;
  /** On CUDA, the least width of a step whose quantized products go to cuBLAS. Missing if none do. */
  cublasWidth?: number;
  /** Why `auto` passed over a GPU, and why our kernel or cuBLAS is not in use. */
  notices: string[];
}

/** How each back end says that there is no GPU of its kind, as against one that does not work. */
const ABSENT = /found no (NVIDIA driver|device)|CUDA error 100 |shows no GPU/;

const CUDA_DRIVER = "libcuda.so.1";
/** glibc's list of the installed libraries. */
const LOADER_CACHE = "/etc/ld.so.cache";

/** A card may have no device node until its driver is first used, so a driver in the loader's reach counts too. */
function mayHaveCudaDevice(): boolean {
  const { LD_LIBRARY_PATH = "", LD_PRELOAD } = process.env;
  const drivers = LD_LIBRARY_PATH.split(":").map((folder) => join(folder, CUDA_DRIVER));
  if (LD_PRELOAD || ["/dev/nvidiactl", "/dev/dxg", ...drivers].some(existsSync)) return true;
  try {
    return readFileSync(LOADER_CACHE).includes(CUDA_DRIVER);
  } catch {
    return true;
  }
}

function mayHaveVulkanDevice(): boolean {
  const nodes = ["/dev/dri", "/dev/nvidiactl", "/dev/dxg"];
  return process.env.GGML_VK_VISIBLE_DEVICES !== undefined || nodes.some(existsSync);
}

/** A trial starts a process, and Vulkan's also every installed driver. So `auto` first looks for signs of a card. */
const MAY_HAVE_DEVICE = { cuda: mayHaveCudaDevice, vulkan: mayHaveVulkanDevice, metal: () => true };

/** Throws the reason that the back end cannot be used. */
async function chooseBackend(backend: Backend, onProgress?: OnProgress): Promise<DeviceChoice> {
  if (backend === "cuda") return chooseCuda(onProgress);
  const plugin = { backend, path: backend === "metal" ? "" : await prebuiltPlugin("Vulkan") };
  const failure = await pluginFailure(plugin);
  if (failure) throw new Error(failure);
  return { plugin, notices: [] };
}

/** It may build a plug-in, which takes minutes and reports to `onProgress`. */
export async function chooseDevice(device: Device = "auto", onProgress?: OnProgress): Promise<DeviceChoice> {
  if (device === "cpu") return { notices: [] };
  // Should the addon not build, that is the error, and no fault of a back end's.
  await addonPath();

  const automatic: Backend[] = process.platform === "darwin" ? ["metal"] : ["cuda", "vulkan"];
  const notices: string[] = [];
  for (const backend of device === "auto" ? automatic : [device]) {
    try {
      if (device === "auto" && !MAY_HAVE_DEVICE[backend]()) throw new Error("this machine shows no GPU");
      const choice = await chooseBackend(backend, onProgress);
      return { ...choice, notices: [...notices, ...choice.notices] };
    } catch (error) {
      const reason = messageOf(error).replace(/\.?$/, ".");
      if (device !== "auto") throw new Error(`--device ${device} cannot be used: ${reason}`);
      if (!ABSENT.test(reason)) notices.push(`Not using ${backend}: ${reason}`);
    }
  }
  return { notices };
}

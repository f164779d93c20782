// Quantizes a GGUF file with llama.cpp, in a process that takes its large buffers with it when it ends.
import { Channel } from "../addon/channel.js";
import { openChildLink } from "../addon/link-child.js";
import { startBackend } from "../plan/device/gpus.js";

/** `type` is one of llama.cpp's names, such as Q8_0 or Q4_K_M. */
export async function quantize(inputPath: string, outputPath: string, type: string): Promise<void> {
  const link = await openChildLink();
  try {
    const channel = new Channel(link);
    await startBackend(channel);
    await channel.call("quantize", { inputPath, outputPath, type: type.toUpperCase() });
  } finally {
    await link.close();
  }
}

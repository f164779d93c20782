// NVIDIA's own compiler and headers, from PyPI. They need no GPU.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { pythonEnvironment } from "./python.js";

const PACKAGES = [
  "cuda-nvcc==13.0.88",
  "cuda-crt==13.0.88",
  "nvvm==13.0.88",
  "cuda-runtime==13.0.96",
  "cuda-cccl==13.0.85",
];

/** A folder for CUDA_HOME. */
export async function cudaHome() {
  const lib = join(await pythonEnvironment(PACKAGES.map((name) => `nvidia-${name}`)), "lib");
  return join(lib, readdirSync(lib)[0], "site-packages", "nvidia", "cu13");
}

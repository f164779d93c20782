// Builds native/test/cuda_stub, on which the real CUDA plug-in runs with no GPU, and reads its log.
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { mkdir, rename, symlink, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { NATIVE_FOLDER } from "../../dist/addon/addon-build.js";
import { makeOnce, runTool } from "../../dist/system/build-step.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";
import { cudaHome } from "./cuda-toolkit.js";

const KERNEL = "cuda/kernel/attention.cu";
const VARIABLES = {
  /** A file that gets a line for each event. `readStubLog` lists them. */
  log: "CUDA_STUB_LOG",
  gpus: "CUDA_STUB_GPUS",
  /** Kernels fail with error 222, if their plug-in's path holds this text. */
  refusesPtxIn: "CUDA_STUB_REFUSES_PTX_IN",
  /** While this file exists, another process holds 600 MiB of each card. */
  neighbour: "CUDA_STUB_NEIGHBOUR",
  /** Once this file exists, a kernel reads a bad address. The stub removes it. */
  fault: "CUDA_STUB_FAULT",
  /** For this many tokens or more, cuBLAS takes half the time of ggml's quantized kernel. Otherwise it takes twice. */
  cublasWinsFrom: "CUDA_STUB_CUBLAS_WINS_FROM",
  /** Its results are multiplied by this. */
  cublasGain: "CUDA_STUB_CUBLAS_GAIN",
};

const filesIn = (folder) =>
  readdirSync(join(NATIVE_FOLDER, folder)).map((name) => join(NATIVE_FOLDER, folder, name));
const digest = (...parts) => createHash("sha256").update(parts.join()).digest("hex").slice(0, 16);

async function compile(source, folder, flags) {
  const object = join(folder, `${basename(source)}.o`);
  return makeOnce(object, async () => {
    const options = ["-std=c++20", "-O2", "-mf16c", "-fPIC", ...flags, `-I${NATIVE_FOLDER}`];
    await runTool("c++", [...options, "-c", source, "-o", `${object}.partial`]);
    await rename(`${object}.partial`, object);
  });
}

/** A folder for LD_LIBRARY_PATH. Its one library has three names, so that all three share their accounts. */
async function buildStub(kernelSource) {
  const emulator = (name) => join(NATIVE_FOLDER, "test", "cuda", name);
  const inputs = ["test/cuda_stub", "test/cuda", "cuda/kernel"].flatMap(filesIn);
  const common = join(defaultCacheDir(), "test-cuda-stub", digest(inputs.map((file) => readFileSync(file))));
  const folder = join(common, digest(kernelSource));
  const library = join(folder, "libcudart.so.13");
  await makeOnce(library, async () => {
    await mkdir(dirname(join(folder, KERNEL)), { recursive: true });
    await writeFile(join(folder, KERNEL), kernelSource);
    const headers = ["-isystem", join(await cudaHome(), "include")];
    const sources = [
      ...filesIn("test/cuda_stub").filter((file) => file.endsWith(".cpp")),
      emulator("emulator.cpp"),
    ];
    const objects = await Promise.all([
      ...sources.map((source) => compile(source, common, headers)),
      compile(emulator("emulated_kernel.cpp"), folder, ["-O1", `-I${folder}`]),
    ]);
    const versions = `-Wl,--version-script=${join(NATIVE_FOLDER, "test", "cuda_stub", "versions.map")}`;
    await runTool("c++", ["-shared", "-Wl,-Bsymbolic", versions, ...objects, "-o", `${library}.partial`]);
    for (const name of ["libcuda.so.1", "libcublas.so.13"].map((each) => join(folder, each))) {
      if (!readdirSync(folder).includes(basename(name))) await symlink(basename(library), name);
    }
    await rename(`${library}.partial`, library);
  });
  return folder;
}

/**
 * The environment of a process that should find a stub H100, and nvcc. The settings are those of VARIABLES.
 * `mistake` is a pair of texts: in the kernel that the stub runs, the second replaces the first.
 */
export async function cudaStubEnv({ mistake, ...settings } = {}) {
  const source = readFileSync(join(NATIVE_FOLDER, KERNEL), "utf8");
  if (mistake && !source.includes(mistake[0])) throw new Error(`The kernel has no "${mistake[0]}".`);
  return {
    LD_LIBRARY_PATH: await buildStub(mistake ? source.replace(...mistake) : source),
    CUDA_HOME: await cudaHome(),
    ...Object.fromEntries(Object.entries(settings).map(([name, value]) => [VARIABLES[name], String(value)])),
  };
}

/** Each event's details, in order. */
export function readStubLog(path) {
  const events = {
    /** The name, at a kernel's first launch. */
    kernel: [],
    /** Bytes, of device memory, pinned host memory and growth of the scratch pool. */
    allocation: [],
    pinned: [],
    pool: [],
    /** How many CUDA graphs exist, each time that one is made. */
    graphs: [],
    capture: [],
    replay: [],
    /** Bytes, of an upload whose source was written again before its stream had been waited for. */
    spoiled: [],
    /** The tokens of each product in cuBLAS whose weights were first unpacked to BF16. */
    unpacked: [],
    /** Bytes, of each copy of logits to the host. */
    logits: [],
  };
  for (const [, event, detail] of (existsSync(path) ? readFileSync(path, "utf8") : "").matchAll(
    /^(\w+) (.*)$/gm,
  ))
    events[event].push(event === "kernel" ? detail : Number(detail));
  return events;
}

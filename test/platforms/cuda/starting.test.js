// How an engine finds a CUDA plug-in and an attention kernel that work, on the stub runtime.
import { chmodSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { addonPath } from "../../../dist/addon/addon-build.js";
import { buildAttention, buildPlugin } from "../../../dist/addon/cuda/build.js";
import { findToolkit, suitsCards } from "../../../dist/addon/cuda/toolkit.js";
import { llamaSource, prebuiltPlugin } from "../../../dist/addon/llama-source.js";
import { chooseDevice } from "../../../dist/plan/device/choice.js";
import { gpusToUse } from "../../../dist/plan/device/gpus.js";
import { pluginFailure } from "../../../dist/plan/device/trial.js";
import { Supervisor } from "../../../dist/runner/supervisor/supervisor.js";
import { defaultCacheDir } from "../../../dist/system/cache-dir.js";
import { softwareGpus } from "../../engine/sessions.js";
import { scratchFolder } from "../../model/scratch.js";
import { requestOf, SMALL } from "../../support/engines.js";
import { headsModel } from "../../support/models.js";
import { useStub } from "./stub-engine.js";

const PREBUILT = "/binaries-";
const HELLO = requestOf({ prompt: "Hello", max_tokens: 4, ignore_eos: true });

async function supervise(options) {
  const logged = { warn: [], error: [] };
  const keep = (level) => (_fields, message) => logged[level].push(message);
  const log = { info() {}, warn: keep("warn"), error: keep("error") };
  const runner = await Supervisor.open({ ...SMALL, model: await headsModel(64), ...options }, { log });
  onTestFinished(() => runner.close());
  return { runner, logged };
}

/** A cache that has the addon and llama.cpp, and nothing that was built for a card. */
async function useFreshCache() {
  await Promise.all([addonPath(), llamaSource(), prebuiltPlugin("CUDA 13")]);
  const usual = defaultCacheDir();
  vi.stubEnv("XDG_CACHE_HOME", scratchFolder());
  mkdirSync(defaultCacheDir());
  for (const name of readdirSync(usual).filter((each) => each !== "cuda"))
    symlinkSync(join(usual, name), join(defaultCacheDir(), name));
}

/** Building the real plug-in takes an hour. This nvcc "links" a prebuilt one, and gives the file that lists its calls. */
async function useFakeNvcc() {
  const [real, home] = [findToolkit().nvcc, scratchFolder()];
  for (const folder of ["bin", "lib"]) mkdirSync(join(home, folder));
  for (const name of ["cudart", "cublas"]) writeFileSync(join(home, "lib", `lib${name}.so.13`), "");
  const script = `#!/bin/sh
    [ "$1" = -fatbin ] && exec '${real}' "$@"
    echo "$*" >> '${home}/calls'
    for output; do :; done
    exec ln -s '${await prebuiltPlugin("CUDA 13")}' "$output"`;
  writeFileSync(join(home, "bin", "nvcc"), script);
  chmodSync(join(home, "bin", "nvcc"), 0o755);
  vi.stubEnv("CUDA_HOME", home);
  return () => readFileSync(join(home, "calls"), "utf8").trim().split("\n");
}

describe("a driver that refuses the prebuilt plug-in's PTX", () => {
  test("is named as error 222, with what to install, and `auto` goes on to the next device", async () => {
    await useStub({ refusesPtxIn: PREBUILT });
    await useFreshCache();
    vi.stubEnv("CUDA_HOME", "/nowhere");
    const reason =
      /sm_90\.[\s\S]*CUDA error: the provided PTX .* \(error 222: [\s\S]*libcudart\.so\.12[\s\S]*Install NVIDIA's CUDA toolkit/;
    await expect(chooseDevice("cuda")).rejects.toThrow(reason);

    const { runner, logged } = await supervise({ device: "auto" });
    expect(logged.warn[0]).toMatch(reason);
    expect(runner.status().device).toBe("cpu");
    expect(await runner.run(HELLO)).toMatchObject({ status: "completed" });

    vi.stubEnv("GGML_VK_VISIBLE_DEVICES", softwareGpus(1).GGML_VK_VISIBLE_DEVICES);
    expect((await chooseDevice("auto")).plugin.backend).toBe("vulkan");
  });

  test("gets a plug-in built for its card, once, with progress", async () => {
    await useStub({ refusesPtxIn: PREBUILT });
    await useFreshCache();
    const calls = await useFakeNvcc();
    const progress = [];
    const choice = await chooseDevice("cuda", ({ files }) => progress.push(files.done / files.total));
    expect(choice).toMatchObject({ plugin: { path: expect.stringMatching(/sm_90\.so$/) }, notices: [] });
    const compiles = calls().filter((call) => call.includes(" -c "));
    expect(compiles.filter((call) => call.includes("code=sm_90 "))).toHaveLength(progress.length - 1);
    expect([progress[0], progress.at(-1)]).toEqual([0, 1]);

    expect(await chooseDevice("cuda")).toEqual(choice);
    expect(calls()).toHaveLength(compiles.length + 2);
  });

  test("gets a plug-in whose dispatcher is told, of each attention kernel, whether it was built", async () => {
    await useStub();
    await useFreshCache();
    const calls = await useFakeNvcc();
    await buildPlugin(findToolkit(), [90]);
    const args = calls()
      .find((call) => call.includes("/fattn.cu "))
      .split(" ");
    const dispatcher = readFileSync(
      args.find((arg) => arg.endsWith("/fattn.cu")),
      "utf8",
    );
    const flags = [...dispatcher.matchAll(/^ +FATTN_VEC_CASES_ALL_D\((\w+), +(\w+)\)/gm)].map(
      ([, keys, values]) => {
        const file = `/fattn-vec-instance-${keys}-${values}.cu `.toLowerCase();
        return `-DGGML_CUDA_FA_${keys}_${values}=${Number(calls().join().includes(file))}`;
      },
    );
    expect(flags).toContain("-DGGML_CUDA_FA_F16_F16=1");
    expect(args).toEqual(expect.arrayContaining(flags));
  });
});

test("a plug-in that cannot be hooked fails its trial, which names the hook", async () => {
  await useStub();
  const path = join(scratchFolder(), "libggml-cuda.so");
  const library = readFileSync(await prebuiltPlugin("CUDA 13"));
  // It now reads another of ggml's clocks.
  library.write("ggml_time_ms", library.indexOf("ggml_time_us"));
  writeFileSync(path, library);
  expect(await pluginFailure({ backend: "cuda", path })).toMatch(/cannot hook .* ggml_time_us$/);
});

test("nvcc compiles the attention kernel for sm_80 and sm_90", async () => {
  await useStub();
  await useFreshCache();
  const file = await buildAttention(findToolkit(), [90, 80]);
  const architectures = readFileSync(file, "latin1").match(/-arch sm_\d+/g);
  expect(new Set(architectures)).toEqual(new Set(["-arch sm_80", "-arch sm_90"]));
  const suits = (cards) => suitsCards(file.split("/").at(-1), cards);
  expect([[80, 90], [86], [75], [100]].map(suits)).toEqual([true, true, false, false]);
});

describe("the attention kernel", () => {
  test("is tried launched, captured and replayed, and then serves", async () => {
    const stub = await useStub();
    const { runner, logged } = await supervise({ device: "cuda" });
    expect(await runner.run(HELLO)).toMatchObject({ status: "completed" });
    expect(logged.warn).toEqual([]);
    const { kernel } = stub.events();
    // Once in the trial's process, and once in the engine's.
    expect(kernel.filter((name) => name === "attend_64")).toHaveLength(2);
    expect(kernel).toEqual(expect.arrayContaining(["attend_128", "attend_256", "merge_pieces"]));
    expect(kernel.filter((name) => name.includes("flash_attn"))).toEqual([]);
  });

  test.each([
    ["sees one position too many", "tile.first_position + token + 1)", "tile.first_position + token + 2)"],
    ["lacks a barrier", "__syncthreads();", ""],
    [
      "forgets sinks when it merges",
      "float weight = sink_weight(arguments, head, peak);",
      "float weight = 0;",
    ],
  ])("that %s is caught at start-up, and llama.cpp's attention serves", async (_name, ...mistake) => {
    const stub = await useStub({ mistake });
    const { runner, logged } = await supervise({ device: "cuda" });
    expect(logged.warn).toEqual([
      expect.stringMatching(/^Using llama.cpp's attention.*differs from the reference/),
    ]);
    expect(await runner.run(HELLO)).toMatchObject({ status: "completed" });
    expect(runner.status().device).toBe("CUDA0");
    expect(stub.events().kernel.some((name) => name.includes("flash_attn"))).toBe(true);
  });

  test("that cannot be built is a notice which says what to install", async () => {
    await useStub();
    await useFreshCache();
    vi.stubEnv("CUDA_HOME", "/nowhere");
    const { plugin, cudaKernel, notices } = await chooseDevice("cuda");
    expect([plugin.backend, cudaKernel]).toEqual(["cuda", undefined]);
    expect(notices).toEqual([expect.stringMatching(/llama.cpp's attention.*not been built\. Install/)]);
  });
});

describe("cuBLAS for wide steps", () => {
  const LONG = requestOf({ prompt: Array(600).fill(7), max_tokens: 2, ignore_eos: true });
  const WIDE = { device: "cuda", context: 1024, kvTokens: 2048, stepTokens: 1024 };

  /** The widths of the products that one long prompt sends to cuBLAS. */
  async function serveLongPrompt(stub) {
    const { runner, logged } = await supervise(WIDE);
    const before = stub.events().unpacked.length;
    expect(await runner.run(LONG)).toMatchObject({ status: "completed" });
    return { widths: new Set(stub.events().unpacked.slice(before)), warnings: logged.warn };
  }

  test("is tried on each type, and serves from the least width at which it wins", async () => {
    const stub = await useStub({ cublasWinsFrom: 512 });
    expect(await chooseDevice("cuda")).toMatchObject({ cublasWidth: 512, notices: [] });
    for (const type of ["q8_0", "q4_1", "q4_K", "q6_K"])
      expect(stub.events().kernel).toContainEqual(expect.stringMatching(`dequantize.*${type}.*bfloat16`));
    expect(await serveLongPrompt(stub)).toEqual({ widths: new Set([640]), warnings: [] });
  });

  test("that is slower is left out, with no warning", async () => {
    expect(await serveLongPrompt(await useStub())).toEqual({ widths: new Set(), warnings: [] });
  });

  test.each([1.02, Number.NaN])(
    "that multiplies its results by %d is left out, with a warning",
    async (cublasGain) => {
      expect(await serveLongPrompt(await useStub({ cublasWinsFrom: 256, cublasGain }))).toEqual({
        widths: new Set(),
        warnings: [expect.stringMatching(/^Using llama.cpp's products.*differs from the reference/)],
      });
    },
  );

  test("is still tried after the attention kernel has failed", async () => {
    await useStub({ cublasWinsFrom: 1024, mistake: ["__syncthreads();", ""] });
    expect(await chooseDevice("cuda")).toMatchObject({ cudaKernel: undefined, cublasWidth: 1024 });
  });

  test("is not tried if PLATEAU_CUDA_PRODUCTS says stock", async () => {
    const stub = await useStub({ cublasWinsFrom: 256 });
    vi.stubEnv("PLATEAU_CUDA_PRODUCTS", "stock");
    expect(await chooseDevice("cuda")).toMatchObject({ cublasWidth: undefined, notices: [] });
    expect(stub.events().unpacked).toEqual([]);
  });
});

test("the reason for a CUDA error in a step reaches the log, and the job runs again", async () => {
  const stub = await useStub();
  const { runner, logged } = await supervise({ device: "cuda" });
  writeFileSync(stub.fault, "");
  expect(await runner.run(HELLO)).toMatchObject({ status: "completed", attempts: 2 });
  expect(logged.error).toEqual([
    expect.stringMatching(/CUDA error: an illegal memory access was encountered/),
  ]);
});

test("an integrated GPU is left out beside a card, unless the split has a share for it", () => {
  const [card, integrated] = [{ integrated: false }, { integrated: true }];
  expect(gpusToUse([integrated, card])).toEqual([card]);
  expect(gpusToUse([integrated, card], [1, 3])).toEqual([integrated, card]);
  expect(gpusToUse([integrated])).toEqual([integrated]);
});

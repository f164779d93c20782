// Finds a CUDA plug-in and an attention kernel that run on this machine's cards, and builds them if it must.
import { buildAttention, buildPlugin, builtAttention, builtPlugin } from "../../addon/cuda/build.js";
import { type Architecture, architectureNames, findToolkit } from "../../addon/cuda/toolkit.js";
import { prebuiltPlugin } from "../../addon/llama-source.js";
import { messageOf } from "../../protocol/errors.js";
import type { OnProgress } from "../../system/progress.js";
import type { DeviceChoice } from "./choice.js";
import type { Plugin } from "./gpus.js";
import { inThrowawayEngine, type Outcome, pluginFailure, runTrials, type Trial } from "./trial.js";

/** Our kernel copies asynchronously, and cuBLAS gets BF16. Cards have had both since the A100. */
const LEAST_ARCHITECTURE = 80;
/** Another build would meet the same fate. */
const CARD_IS_TAKEN = /out of memory|busy or unavailable/;
const INSTALL_TOOLKIT = "Install NVIDIA's CUDA toolkit, with nvcc on the path or in CUDA_HOME";

/** The runtime's messages leave out their numbers, and this one also what it means. */
function explain(failure: string): string {
  const isTooNew = failure.includes("PTX was compiled with an unsupported toolchain");
  return isTooNew
    ? `${failure} (error 222: the driver is older than the plug-in's code for this card)`
    : failure;
}

/** One that was built here has machine code for the cards, so it comes first. */
async function findPlugin(cards: Architecture[], onProgress?: OnProgress): Promise<Plugin> {
  const failures: string[] = [];
  /** Getting a plug-in may mean a download or a build, and that may fail too. */
  async function tried(getting: Promise<string>, lead = ""): Promise<Plugin | undefined> {
    const path = await getting.catch((error) => void failures.push(lead + messageOf(error)));
    if (!path) return undefined;
    const plugin: Plugin = { backend: "cuda", path };
    const failure = await pluginFailure(plugin);
    if (!failure) return plugin;
    failures.push(`${path}: ${explain(failure)}.`);
    return undefined;
  }

  const built = builtPlugin(cards);
  const atHand =
    (built && (await tried(Promise.resolve(built)))) ||
    (await tried(prebuiltPlugin("CUDA 13"))) ||
    (await tried(prebuiltPlugin("CUDA 12")));
  if (atHand) return atHand;
  const toolkit = findToolkit();
  const buildMayHelp = !built && !failures.some((failure) => CARD_IS_TAKEN.test(failure));
  const fresh =
    buildMayHelp &&
    toolkit &&
    (await tried(buildPlugin(toolkit, cards, onProgress), "Building one failed: "));
  if (fresh) return fresh;
  const advice = buildMayHelp && !toolkit ? [`${INSTALL_TOOLKIT}, and Plateau will build one.`] : [];
  throw new Error(
    [`it has no plug-in that runs on ${architectureNames(cards)}.`, ...failures, ...advice].join("\n  "),
  );
}

/** The file of our attention kernel. Throws the reason if there is none to try. */
async function findAttention(cards: Architecture[]): Promise<string> {
  if (process.env.PLATEAU_CUDA_ATTENTION === "stock") throw new Error("PLATEAU_CUDA_ATTENTION asks for that");
  if (cards.some((card) => card < LEAST_ARCHITECTURE))
    throw new Error(`ours needs sm_${LEAST_ARCHITECTURE} or later`);
  const toolkit = findToolkit();
  const path = builtAttention(cards) ?? (toolkit && (await buildAttention(toolkit, cards)));
  if (!path) throw new Error(`ours has not been built. ${INSTALL_TOOLKIT}`);
  return path;
}

/** The least width from which cuBLAS won on every card. */
function cublasWidthOf({ results }: Outcome): number | undefined {
  const widths = results.map(Number);
  return widths.length > 0 && !widths.includes(0) ? Math.max(...widths) : undefined;
}

/** Our attention and cuBLAS each serve only if they pass a trial on every card. */
async function chooseKernels(plugin: Plugin, cards: Architecture[]): Promise<DeviceChoice> {
  const notices: string[] = [];
  const useStockAttention = (reason: string) =>
    void notices.push(`Using llama.cpp's attention, which is much slower with many jobs: ${reason}.`);
  const cudaKernel = await findAttention(cards).catch((error) => useStockAttention(messageOf(error)));
  const trials: Trial[] = cudaKernel ? [{ op: "tryAttention", cudaKernel }] : [];
  if (process.env.PLATEAU_CUDA_PRODUCTS !== "stock" && cards.every((card) => card >= LEAST_ARCHITECTURE))
    trials.push({ op: "tryCublas" });

  const outcomes = await runTrials(plugin, trials);
  const [attention, cublas] = [outcomes.get("tryAttention"), outcomes.get("tryCublas")];
  if (attention?.failure) useStockAttention(`ours failed its trial on this card: ${attention.failure}`);
  if (cublas?.failure)
    notices.push(
      `Using llama.cpp's products at every width: cuBLAS failed its trial on this card: ${cublas.failure}.`,
    );
  return {
    plugin,
    cudaKernel: attention?.failure ? undefined : cudaKernel,
    cublasWidth: cublas && cublasWidthOf(cublas),
    notices,
  };
}

/** Throws, with the reason, if CUDA cannot be used at all. */
export async function chooseCuda(onProgress?: OnProgress): Promise<DeviceChoice> {
  const cards = await inThrowawayEngine((channel) => channel.call<Architecture[]>("cudaCards"));
  if (cards.length === 0) throw new Error("it found no device");
  return chooseKernels(await findPlugin(cards, onProgress), cards);
}

// Finds NVIDIA's CUDA toolkit on this machine, and names cards in the way that its compiler does.
import { existsSync, readdirSync, realpathSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";

/** A card's compute capability without its dot: an A100 is 80, and an H100 is 90. */
export type Architecture = number;

export interface Toolkit {
  nvcc: string;
  root: string;
}

/** In CUDA_HOME if that is set, and otherwise on the path or where NVIDIA's installer puts it. */
export function findToolkit(): Toolkit | undefined {
  const { CUDA_HOME, PATH = "" } = process.env;
  const folders = CUDA_HOME ? [join(CUDA_HOME, "bin")] : [...PATH.split(delimiter), "/usr/local/cuda/bin"];
  const nvcc = folders.map((folder) => join(folder, "nvcc")).find(existsSync);
  return nvcc === undefined ? undefined : { nvcc, root: dirname(dirname(realpathSync(nvcc))) };
}

/** The path of a library such as "cublas". The toolkit from PyPI has it only under a versioned name. */
export function toolkitLibrary({ root }: Toolkit, name: string): string {
  const folders = ["lib64", "lib", `lib/${process.arch === "x64" ? "x86_64" : "aarch64"}-linux-gnu`];
  for (const folder of folders.map((path) => join(root, path)).filter(existsSync)) {
    const file = readdirSync(folder).find((entry) => entry.startsWith(`lib${name}.so`));
    if (file) return join(folder, file);
  }
  throw new Error(`The CUDA toolkit in ${root} has no lib${name}.so.`);
}

/** nvcc's flags for machine code alone. PTX would be compiled by the driver, while jobs wait. */
export function machineCodeFlags(architectures: Architecture[]): string[] {
  return architectures.map((architecture) => {
    // llama.cpp's kernels for 12.x use instructions that only that exact card has.
    const name = Math.floor(architecture / 10) === 12 ? `${architecture}a` : architecture;
    return `-gencode=arch=compute_${name},code=sm_${name}`;
  });
}

/** Such as "sm_80+sm_90". */
export function architectureNames(architectures: Architecture[]): string {
  const sorted = [...new Set(architectures)].sort((a, b) => a - b);
  return sorted.map((architecture) => `sm_${architecture}`).join("+");
}

/** Whether a file, named with `architectureNames`, has code for every card. Code runs on later cards of its generation. */
export function suitsCards(file: string, cards: Architecture[]): boolean {
  const built = Array.from(file.matchAll(/sm_(\d+)/g), (match) => Number(match[1]));
  const runsOn = (code: number, card: number) =>
    code === card || (code < card && card < 120 && Math.floor(code / 10) === Math.floor(card / 10));
  return cards.every((card) => built.some((code) => runsOn(code, card)));
}

// The host's time for one decode step on CUDA, beside release 2's. The real plug-in runs on the stub runtime, whose
// GPU takes no time, so all that is left is the host's: masks or page tables, launches, sampling and scheduling.
// Usage: node bench/cuda/host-time.js [ROUNDS]
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { ROOT } from "../../scripts/run.js";
import { cudaStubEnv } from "../../test/support/cuda-stub.js";
import { model8b } from "../../test/support/models.js";
import { median } from "../median.js";
import { builtFolderOf, RELEASE_2 } from "../peers/earlier-plateau.js";

const rounds = Number(process.argv[2] ?? 3);
const model = await model8b({ sparse: true });
const env = { ...process.env, ...(await cudaStubEnv()) };
const contender = (name, folder, tokens) => ({ name, folder, tokens, times: [] });
const [long, short, release2] = [
  contender("Plateau", ROOT, 4200),
  contender("Plateau", ROOT, 1200),
  contender("Release 2", await builtFolderOf(RELEASE_2), 4200),
];

const contenders = [long, release2, short];
for (let round = 0; round < rounds; round++) {
  for (const { folder, tokens, times } of round % 2 === 0 ? contenders : contenders.toReversed()) {
    const args = [join(import.meta.dirname, "step-time.js"), folder, model, String(tokens)];
    times.push(Number(execFileSync(process.execPath, args, { env, encoding: "utf8" })));
  }
}

const spread = (values, digits) =>
  `${median(values).toFixed(digits)} (${Math.min(...values).toFixed(digits)} to ${Math.max(...values).toFixed(digits)})`;
const ratios = (a, b) => a.times.map((time, round) => time / b.times[round]);
for (const { name, tokens, times } of contenders)
  console.log(`${name}, 64 jobs of ${tokens} tokens: ${spread(times, 1)} ms a step`);
console.log(`Over release 2: ${spread(ratios(long, release2), 3)}`);
console.log(`4,200 tokens over 1,200: ${spread(ratios(long, short), 2)}`);

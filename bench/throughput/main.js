// `npm run bench`: Plateau's whole path beside its peers, in alternating rounds. docs/performance.md has the method.
import { cpus } from "node:os";
import { Argument, Command, Option } from "commander";
import { integer } from "../../dist/cli/flags.js";
import { defaultThreads } from "../../dist/system/host.js";
import { llamaServer, PEERS, plateau } from "./contenders.js";
import { queueCost } from "./queue-cost.js";
import { HEADER, rows } from "./report.js";
import { describeTuning, parseTuning, tune } from "./tuning.js";
import { WORKLOADS } from "./workloads.js";

const NAMES = [...Object.keys(WORKLOADS), "queue"];
const command = new Command("npm run bench --")
  .addArgument(new Argument("[workloads...]", "what to measure (default: all)").choices(NAMES))
  .addOption(new Option("--device <device>").choices(["cpu", "cuda", "vulkan"]).default("cpu"))
  .option("--threads <n>", "for every contender", integer(1), defaultThreads())
  .option("--rounds <n>", "runs of each contender", integer(1), 3)
  .option(
    "--against <flags>",
    'no search and one peer: llama-server with these, as "--parallel 1"',
    parseTuning,
  )
  .option("--no-peers", "run Plateau alone, for profiling")
  .parse();
const { device, threads, rounds, against, peers } = command.opts();
const chosen = command.args.length > 0 ? command.args : NAMES;

async function contendersFor(workload, setting, note) {
  const contenders = new Map([["Plateau", plateau]]);
  if (!peers) return contenders;
  const addLlamaServer = (tuning) =>
    contenders.set(`llama-server \`${describeTuning(tuning)}\``, () =>
      llamaServer(workload, setting, tuning),
    );
  if (against) return addLlamaServer(against);
  if (workload.llamaServer !== false) {
    addLlamaServer(await tune(workload, setting, note));
    addLlamaServer({ slots: setting.slots, flags: [] });
  }
  for (const name of workload.peers) contenders.set(name, PEERS[name]);
  return contenders;
}

async function measure(name) {
  const note = (text) => console.error(`  ${name}, ${text}`);
  const workload = WORKLOADS[name];
  const setting = { model: await workload.model(), device, threads, slots: device === "cpu" ? 16 : 64 };
  const contenders = [...(await contendersFor(workload, setting, note))];
  const results = new Map(contenders.map(([contender]) => [contender, []]));
  for (let round = 1; round <= rounds; round++) {
    for (const [contender, run] of round % 2 === 1 ? contenders : contenders.toReversed()) {
      const result = await run(workload, setting);
      note(`round ${round}, ${contender}: ${result.seconds.toFixed(1)} s`);
      results.get(contender).push(result);
    }
  }
  return rows(name, results).join("\n");
}

console.log(`${cpus()[0].model}, device ${device}, ${threads} threads, ${rounds} rounds\n\n${HEADER}`);
for (const name of chosen) console.log(name === "queue" ? `\n${await queueCost()}` : await measure(name));

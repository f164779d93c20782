// `npm run bench`: Plateau's whole path beside its peers, in alternating rounds. bench/README.md has the method.
import { cpus } from "node:os";
import { Argument, Command, Option } from "commander";
import { integer } from "../../dist/cli/flags.js";
import { defaultThreads } from "../../dist/system/host.js";
import { DEVICE, TEST_DEVICES } from "../../test/support/device.js";
import { engineOnly, llamaServer, PEERS, plateau } from "./contenders.js";
import { quality } from "./quality.js";
import { queueCost } from "./queue-cost.js";
import { HEADER, rows } from "./report.js";
import { roofline } from "./roofline.js";
import { describeTuning, parseTuning, tune } from "./tuning.js";
import { FORMATS, MODELS, WORKLOADS } from "./workloads.js";

/** Measurements that are no race. Each gives its own lines of text. */
const PROBES = {
  kl: () => quality(MODELS["135M"], formats, threads, isChosen),
  "kl-1.7B": () => quality(MODELS["1.7B"], formats, threads, isChosen),
  roofline: () => roofline(MODELS, formats, threads),
  queue: () => queueCost(rounds),
};
const NAMES = [...Object.keys(WORKLOADS), ...Object.keys(PROBES)];
const command = new Command("npm run bench --")
  .addArgument(new Argument("[workloads...]", "what to measure (default: all)").choices(NAMES))
  .addOption(new Option("--device <device>").choices(TEST_DEVICES).default(DEVICE))
  .addOption(new Option("--formats <types...>", "of the real models' weights").default(FORMATS))
  .option("--threads <n>", "for every contender", integer(1), defaultThreads())
  .option("--rounds <n>", "runs of each contender", integer(1), 3)
  .option("--against <flags>", 'no search: llama-server with these, as "--parallel 1"', parseTuning)
  .addOption(new Option("--peers <names...>", "only these").choices(["llama-server", ...Object.keys(PEERS)]))
  .option("--no-peers", "run Plateau alone, for profiling")
  .parse();
const { device, formats, threads, rounds, against, peers } = command.opts();
const chosen = command.args.length > 0 ? command.args : NAMES;

const isChosen = (peer) => (Array.isArray(peers) ? peers.includes(peer) : peers !== false);

async function contendersFor(workload, setting, note) {
  const contenders = new Map([["Plateau", workload.engine ? engineOnly : plateau]]);
  const addLlamaServer = (tuning) =>
    contenders.set(`llama-server \`${describeTuning(tuning)}\``, () =>
      llamaServer(workload, setting, tuning),
    );
  for (const name of workload.peers.filter(isChosen)) {
    if (name !== "llama-server") contenders.set(name, PEERS[name]);
    else if (against) addLlamaServer(against);
    else {
      addLlamaServer(await tune(workload, setting, note));
      addLlamaServer({ slots: setting.slots, flags: [] });
    }
  }
  return contenders;
}

async function measure(workload, format, name) {
  const note = (text) => console.error(`  ${name}, ${text}`);
  const setting = {
    model: await workload.model(format),
    format,
    device,
    threads,
    slots: device === "cpu" ? 16 : 64,
  };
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
for (const name of chosen) {
  const workload = WORKLOADS[name];
  if (!workload) console.log(`\n${await PROBES[name]()}`);
  else if (!workload.repository) console.log(await measure(workload, undefined, name));
  else for (const format of formats) console.log(await measure(workload, format, `${name}, ${format}`));
}

// Finds llama-server's best flags for a workload: each change is tried once, and kept if it is faster.
import { InvalidArgumentError } from "commander";
import { llamaServer } from "./contenders.js";

const withFlags =
  (...flags) =>
  (tuning) => ({ ...tuning, flags: [...tuning.flags, ...flags] });

const CHANGES = [
  (tuning) => ({ ...tuning, slots: 1 }),
  (tuning) => ({ ...tuning, slots: 4 }),
  (tuning) => (tuning.slots > 1 ? withFlags("--kv-unified")(tuning) : null),
  withFlags("--cache-ram", "0"),
  // A hybrid's checkpoints cost copies and extra steps, and are also its only way to reuse a prefix.
  withFlags("--ctx-checkpoints", "0"),
  withFlags("--flash-attn", "off"),
  withFlags("--backend-sampling"),
];

export const describeTuning = ({ slots, flags }) => ["--parallel", slots, ...flags].join(" ");

export function parseTuning(text) {
  const [first, slots, ...flags] = text.trim().split(/\s+/);
  if (first !== "--parallel" || !(slots > 0)) throw new InvalidArgumentError("Start with --parallel N.");
  return { slots: Number(slots), flags };
}

export async function tune(workload, setting, note) {
  const attempt = async (tuning) => {
    const { seconds } = await llamaServer(workload, setting, tuning);
    note(`tuning, ${describeTuning(tuning)}: ${seconds.toFixed(1)} s`);
    return { tuning, seconds };
  };
  let best = await attempt({ slots: setting.slots, flags: [] });
  for (const change of CHANGES) {
    const changed = change(best.tuning);
    const tried = changed && (await attempt(changed));
    if (tried && tried.seconds < best.seconds) best = tried;
  }
  return best.tuning;
}

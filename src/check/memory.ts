// The memory checks: a full pool stays under the ceiling, and mixed work leaves nothing behind.
import { setTimeout as sleep } from "node:timers/promises";
import type { EngineStats, Progress } from "../addon/wire.js";
import type { Session } from "../engine/session.js";
import { formatBytes } from "../protocol/units.js";
import { type ProcessMemory, readProcessMemory } from "../system/process-memory.js";
import { type JobFields, randomPrompt, runJob } from "./jobs.js";
import { median } from "./median.js";
import type { LoadedEngine, Verdict } from "./rig.js";

const LEAST_POOL_SHARE = 0.75;
const SOAK_ROUNDS = 9;
/** A leak shows in every round. A driver that compiles a kernel shows in one, so the median round is judged. */
const MOST_GROWTH_BYTES = 64 * 2 ** 10;
const SOAK_MIX: JobFields[] = [
  {},
  { adapter: 0 },
  { sampling: { temperature: 1, topP: 0.9 }, logprobs: 1 },
  { sampling: { temperature: 1 }, choices: 2 },
  { beams: 2 },
  { maxTokens: 0, promptLogprobs: 0 },
  { stream: true },
];

function memoryOf(session: Session): ProcessMemory {
  const memory = readProcessMemory(session.link.pid);
  if (!memory) throw new Error("The engine's memory cannot be read from /proc.");
  return memory;
}

/** Runs more full-length jobs than the pool holds, and gives the most tokens that they held at once. */
async function fillPool({ session, plan }: LoadedEngine): Promise<number> {
  // An answer outlasts the prefill of all later jobs, so that they hold their pages together.
  const promptTokens = Math.floor(plan.context / 2);
  const fields = { maxTokens: plan.context - promptTokens, stream: true };
  let held = 0;
  let mostHeld = 0;
  async function run(index: number): Promise<void> {
    let own = 0;
    function onProgress({ tokens, finish }: Progress): void {
      const added = tokens.length + (own === 0 ? promptTokens : 0);
      own += added;
      held += added;
      mostHeld = Math.max(mostHeld, held);
      if (finish) held -= own;
    }
    await runJob(session, randomPrompt(`fill ${index}`, promptTokens), fields, { onProgress });
  }
  // The last jobs wait for a slot, so that a prompt is also read while the pool is nearly full.
  await Promise.all(Array.from({ length: plan.slots + 2 }, (_, index) => run(index)));
  return mostHeld;
}

/** The host's peak, and what each GPU holds now, since a GPU's scratch pool never shrinks. */
export async function judgeCeilings({ session, plan }: LoadedEngine): Promise<Verdict> {
  const { devices } = await session.stats();
  const places = [
    { name: "host", used: memoryOf(session).peakRssBytes, ceiling: plan.ceiling_bytes },
    ...plan.devices.map(({ name, ceiling_bytes }, at) => ({
      name,
      used: Number(devices[at]?.usedBytes),
      ceiling: ceiling_bytes,
    })),
  ];
  return {
    ok: places.every(({ used, ceiling }) => used <= ceiling),
    detail: places
      .map(({ name, used, ceiling }) => `${name} ${formatBytes(used)} of ${formatBytes(ceiling)}`)
      .join(", "),
  };
}

export async function checkCeiling(engine: LoadedEngine): Promise<Verdict> {
  const { kv_tokens, slots, context } = engine.plan;
  const usable = Math.min(kv_tokens, slots * context);
  const held = await fillPool(engine);
  const { ok, detail } = await judgeCeilings(engine);
  const filled = held >= LEAST_POOL_SHARE * usable;
  const pool = `${held} of ${usable} tokens in the pool${filled ? "" : ", which is too few to tell"}`;
  return { ok: ok && filled, detail: `${detail}, with ${pool}` };
}

/** Jobs of every kind, half of them on one prefix. Those that stream are cancelled. Gives the bytes that they kept. */
async function soakRound({ session, plan }: LoadedEngine, round: number): Promise<number> {
  const prefix = randomPrompt(`soak ${round}`, Math.min(20, plan.context >> 2));
  const mix = SOAK_MIX.filter(({ choices = 1, beams = 1 }) => choices * beams <= plan.slots);
  const jobs = [prefix, []].flatMap((start) =>
    mix.map((fields, index) => {
      const prompt = [...start, ...randomPrompt(`soak ${round} ${index}`, 2 + 3 * index)];
      const cancel = new AbortController();
      const hooks = { signal: cancel.signal, onProgress: () => fields.stream && cancel.abort() };
      return runJob(session, prompt, fields, hooks);
    }),
  );
  return (await Promise.all(jobs)).reduce((sum, { end }) => sum + end.retainedBytes, 0);
}

/** A job's end is sent from within its last step, and the counters follow when that step is over. */
async function statsWhenIdle(session: Session): Promise<EngineStats> {
  for (;;) {
    const stats = await session.stats();
    if (stats.jobsRunning + stats.jobsWaiting === 0) return stats;
    await sleep(5);
  }
}

export async function checkSoak(engine: LoadedEngine): Promise<Verdict> {
  const { session, plan } = engine;
  const places = ["host", ...plan.devices.map(({ name }) => name)];
  const levels: number[][] = places.map(() => []);
  let leftBehind = 0;
  for (let round = 0; round <= SOAK_ROUNDS; round++) {
    const retainedBytes = await soakRound(engine, round);
    const { devices, slotsUsed, kvTokensUsed, scratchBytesUsed, auditFailures } =
      await statsWhenIdle(session);
    if (retainedBytes + slotsUsed + kvTokensUsed + scratchBytesUsed + auditFailures > 0) leftBehind++;
    const used = [memoryOf(session).rssAnonBytes, ...devices.map(({ usedBytes }) => usedBytes)];
    for (const [place, bytes] of used.entries()) levels[place]?.push(bytes);
  }
  const growth = levels.map((own) => median(own.slice(1).map((bytes, round) => bytes - Number(own[round]))));
  const figures = growth.map((bytes, place) => `${places[place]} ${formatBytes(Math.max(0, bytes))}`);
  return {
    ok: leftBehind === 0 && growth.every((bytes) => bytes <= MOST_GROWTH_BYTES),
    detail:
      `growth in the median round of ${SOAK_ROUNDS}: ${figures.join(", ")} (at most ${formatBytes(MOST_GROWTH_BYTES)}); ` +
      `${leftBehind} rounds left pages or scratch held`,
  };
}

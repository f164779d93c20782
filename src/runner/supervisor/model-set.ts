// Several models in one worker, under one budget. Each has an engine process of its own.
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { openChildLink } from "../../addon/link-child.js";
import { Session } from "../../engine/session.js";
import { type EngineSetup, type OpenOptions, prepareEngine } from "../../engine/setup.js";
import { type Allowances, allowancesFor } from "../../plan/allowances.js";
import type { EngineOptions } from "../../plan/options.js";
import type { Demand } from "../../plan/planner.js";
import { ReplyBudgets } from "../reply-room.js";
import { Residency } from "./residency.js";
import { Supervisor, type SupervisorOptions } from "./supervisor.js";

async function demandOf(setup: EngineSetup): Promise<Demand> {
  const session = await Session.open(await openChildLink(), setup.session);
  try {
    return await session.demand();
  } finally {
    await session.close();
  }
}

/** Of two models with one name the later counts, as it does for any flag that is given twice. */
function withDistinctNames(all: EngineSetup[], { onProgress }: OpenOptions): EngineSetup[] {
  const setups = [...new Map(all.map((setup) => [setup.name, setup])).values()];
  for (const { name } of all.filter((setup) => !setups.includes(setup)))
    onProgress?.({
      task: `Two models are named ${name}, so only the later is served. To serve both, use --model NAME=MODEL.`,
    });
  const adapter = setups
    .flatMap(({ adapters }) => adapters)
    .find((each) => setups.some(({ name }) => name === each));
  if (adapter) throw new Error(`An adapter and a model are both named ${adapter}.`);
  return setups;
}

const withSession = (setup: EngineSetup, more: Partial<EngineSetup["session"]>) => ({
  ...setup,
  session: { ...setup.session, ...more },
});

/** Downloads what is missing, and gives each model its part of the budget. It reads no weights. */
export async function prepareModels(
  all: EngineOptions[],
  open: OpenOptions,
): Promise<Allowances & { setups: EngineSetup[] }> {
  const given: EngineSetup[] = [];
  for (const options of all) {
    const setup = await prepareEngine(options, open, given[0]?.session.deviceChoice);
    given.push(withSession(setup, { oneOfSeveral: true }));
  }
  const setups = withDistinctNames(given, open);
  const demands: Demand[] = [];
  for (const setup of setups) demands.push(await demandOf(setup));
  const allowances = allowancesFor(demands);
  return {
    ...allowances,
    setups: setups.map((setup, at) => withSession(setup, { allowanceBytes: allowances.bytes[at] })),
  };
}

export interface ModelSet {
  runners: Supervisor[];
  close(): Promise<void>;
}

/** Resolves once each model has been loaded and rehearsed, though not all may still be. */
export async function openModels(all: EngineOptions[], options: SupervisorOptions): Promise<ModelSet> {
  const [only] = all;
  if (only && all.length === 1) {
    const runner = await Supervisor.open(only, options);
    return { runners: [runner], close: () => runner.close() };
  }
  const { setups, budget } = await prepareModels(all, options);
  const folder = await mkdtemp(join(tmpdir(), "plateau-turns-"));
  const turnsFile = join(folder, "cpu");
  const shared = { residency: new Residency(budget), budgets: new ReplyBudgets() };
  const runners: Supervisor[] = [];
  const close = async () => {
    await Promise.all(runners.map((runner) => runner.close()));
    await rm(folder, { recursive: true, force: true });
  };
  try {
    await writeFile(turnsFile, "");
    // The first model is loaded last, so that it is the one that stays.
    for (const setup of setups.toReversed())
      runners.unshift(await Supervisor.start(withSession(setup, { turnsFile }), { ...options, ...shared }));
  } catch (error) {
    await close();
    throw error;
  }
  return { runners, close };
}

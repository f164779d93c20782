// Engines on the real CUDA plug-in and the stub runtime, and traffic for them.
import { join } from "node:path";
import { onTestFinished, vi } from "vitest";
import { openChildLink } from "../../../dist/addon/link-child.js";
import { Session } from "../../../dist/engine/session.js";
import { chooseDevice } from "../../../dist/plan/device/choice.js";
import { runJob } from "../../engine/sessions.js";
import { scratchFolder } from "../../model/scratch.js";
import { cudaStubEnv, readStubLog } from "../../support/cuda-stub.js";
import { Dice } from "../../support/dice.js";

let trusted;

/** Every process that the test starts from now on finds a stub H100. Gives its log, and the files that stage faults. */
export async function useStub(settings = {}) {
  const folder = scratchFolder();
  const [log, neighbour, fault] = ["log", "neighbour", "fault"].map((name) => join(folder, name));
  const env = await cudaStubEnv({ log, neighbour, fault, ...settings });
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  onTestFinished(() => vi.unstubAllEnvs());
  return { neighbour, fault, events: () => readStubLog(log) };
}

/** A loaded session. `since()` gives what the stub has logged after the rehearsal. */
export async function loadOnStub({ gpus = 1, attention = "paged", cublasWidth, ...options }) {
  await useStub();
  // The trials have tests of their own.
  trusted ??= await chooseDevice("cuda");
  const { events } = await useStub({ gpus });
  const deviceChoice = { ...trusted, cublasWidth, ...(attention === "stock" && { cudaKernel: undefined }) };
  const session = await Session.open(await openChildLink(), { threads: 2, deviceChoice, ...options });
  onTestFinished(() => session.close());
  const estimate = await session.plan();
  const plan = await session.load();
  const rehearsal = events();
  const since = () =>
    Object.fromEntries(
      Object.entries(events()).map(([event, all]) => [event, all.slice(rehearsal[event].length)]),
    );
  return { session, estimate, plan, rehearsal, since };
}

/** Callers that each run one job after another. `jobOf(dice)` gives a prompt's length, and the job's fields. */
export async function runTraffic(session, { callers, jobsEach, seed = 1 }, jobOf) {
  const dice = new Dice(seed);
  const ends = [];
  async function call() {
    for (let count = 0; count < jobsEach; count++) {
      const [length, fields] = jobOf(dice);
      const prompt = Array.from({ length }, () => dice.int(0, 255));
      ends.push(await runJob(session, prompt, fields));
    }
  }
  await Promise.all(Array.from({ length: callers }, call));
  return ends;
}

// What the API and the queue cost, with one-token jobs on a tiny model so that little else is left.
import { Redis } from "ioredis";
import { Pool } from "undici";
import { Engine } from "../../dist/index.js";
import { tinyModel } from "../../test/support/models.js";
import { startService } from "../../test/support/service.js";
import { median } from "../median.js";
import { RELEASE_2, serviceStarterOf } from "../peers/earlier-plateau.js";
import { ratio } from "./report.js";

const BODY = { prompt: "one two three", max_tokens: 1, temperature: 0 };
const LONE_JOBS = 500;
const BURST_JOBS = 3000;
const CALLERS = 64;

async function milliseconds(action) {
  const start = performance.now();
  await action();
  return performance.now() - start;
}

async function burst(call) {
  let left = BURST_JOBS;
  const caller = async () => {
    while (left-- > 0) await call();
  };
  await Promise.all(Array.from({ length: CALLERS }, caller));
}

async function cpuSeconds(redis) {
  const [, system, user] = /used_cpu_sys:([\d.]+)\s+used_cpu_user:([\d.]+)/.exec(await redis.info("cpu"));
  return Number(system) + Number(user);
}

async function measure(start) {
  const engine = await Engine.open({ model: await tinyModel(), device: "cpu", threads: 1 });
  const service = await start({ model: await tinyModel() });
  const redis = new Redis(service.redisUrl);
  const pool = new Pool(service.url);
  const call = async () => {
    const headers = { "content-type": "application/json" };
    const reply = await pool.request({
      method: "POST",
      path: "/v1/completions",
      headers,
      body: JSON.stringify(BODY),
    });
    const text = await reply.body.text();
    if (reply.statusCode !== 200) throw new Error(text);
  };
  try {
    await burst(call);
    const added = [];
    for (let job = 0; job < LONE_JOBS; job++) {
      added.push((await milliseconds(call)) - (await milliseconds(() => engine.complete(BODY))));
    }
    const before = await cpuSeconds(redis);
    const burstMs = await milliseconds(() => burst(call));
    const redisSeconds = (await cpuSeconds(redis)) - before;
    return { addedMs: median(added), seconds: burstMs / 1000, redisMs: (1000 * redisSeconds) / BURST_JOBS };
  } finally {
    redis.disconnect();
    await Promise.all([pool.close(), engine.close(), service.stop()]);
  }
}

function describe(name, runs) {
  const typical = (field) => median(runs.map((run) => run[field]));
  return (
    `${name}: ${typical("addedMs").toFixed(1)} ms added to a lone job; ` +
    `${Math.round(BURST_JOBS / typical("seconds"))} one-token jobs a second from ${CALLERS} callers; ` +
    `${typical("redisMs").toFixed(2)} ms of Redis's CPU for each.`
  );
}

export async function queueCost(rounds) {
  const [ours, theirs] = [[], []];
  const contenders = [
    [ours, startService],
    [theirs, await serviceStarterOf(RELEASE_2)],
  ];
  for (let round = 1; round <= rounds; round++) {
    for (const [runs, start] of round % 2 === 1 ? contenders : contenders.toReversed())
      runs.push(await measure(start));
  }
  return [
    describe("Plateau", ours),
    describe("Release 2", theirs),
    `Jobs a second, over release 2: ${ratio(theirs, ours)}`,
  ].join("\n");
}

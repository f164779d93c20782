// The heavy mix: the largest legal work all at once on one `plateau serve`, which must stay inside its plan.
import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { Redis } from "ioredis";
import { key } from "../../dist/queue/keys.js";
import {
  CHAT,
  chat,
  costlySchema,
  digestOf,
  HEAVY_FLAGS,
  LARGE_BODY,
  MAXIMAL_REPLY,
  manyKeys,
  open,
  peaksDuring,
  processesOf,
  runBatch,
  runUnread,
  startBystander,
  times,
} from "../../test/support/heavy.js";
import { plateau, startService } from "../../test/support/service.js";

async function planOf(flags) {
  const run = plateau(["plan", "--json", ...flags]);
  assert.equal(await run.exited, 0, run.output());
  return JSON.parse(run.output().slice(run.output().indexOf("{\n")));
}

/** Half of the readers stop reading until the other half have finished. All must get the same bytes. */
async function readTogether(service, id, readers) {
  const path = `/v1/jobs/${id}`;
  const slow = await times(Math.ceil(readers / 2), () => open(service, path));
  const quick = await times(Math.floor(readers / 2), async () => digestOf(await open(service, path)));
  const all = [...quick, ...(await Promise.all(slow.map(digestOf)))];
  assert.equal(all[0].status, 200);
  for (const answer of all) assert.deepEqual(answer, all[0]);
}

/** Follows a job of a model that has no worker, so that every stream stays open until the function given is called. */
async function openStreams(service, streams) {
  const redis = new Redis(service.redisUrl);
  const record = JSON.parse(await redis.hget(key("models"), "tiny"));
  await redis.hset(key("models"), "parked", JSON.stringify({ ...record, name: "parked" }));
  redis.disconnect();
  const { id } = (
    await service.call("POST", "/v1/jobs", { url: CHAT, body: chat({ model: "parked", stream: true }) })
  ).body;
  const responses = await times(streams, () => open(service, `/v1/jobs/${id}/events`));
  return async () => {
    await service.call("POST", `/v1/jobs/${id}/cancel`);
    for (const events of await Promise.all(responses.map(text))) assert.match(events, /"status":"cancelled"/);
  };
}

async function everything(service, id, { readers, streams, bodies, replies }) {
  const closeStreams = await openStreams(service, streams);
  const expectAnswer = async (body, status, pattern) => {
    const answer = await service.call("POST", CHAT, body);
    assert.equal(answer.status, status, JSON.stringify(answer.body));
    assert.match(answer.body.error?.code ?? answer.body, pattern);
  };
  const expectRows = async (rows, completed) => {
    const counts = { total: rows.length, completed, failed: rows.length - completed };
    assert.deepEqual((await runBatch(service, rows)).request_counts, counts);
  };
  const few = Math.ceil(bodies / 10);
  const rows = [
    ...Array(bodies).fill(LARGE_BODY),
    MAXIMAL_REPLY,
    ...Array.from({ length: few }, (_, at) => costlySchema(at)),
  ];
  await Promise.all([
    readTogether(service, id, 10 * readers),
    times(replies, () => runUnread(service, MAXIMAL_REPLY)),
    times(bodies, () => runUnread(service, LARGE_BODY)),
    expectRows(rows, bodies + 1),
    times(few, (seed) => expectAnswer(costlySchema(seed), 400, /schema_too_large/)),
    times(few, () => expectAnswer(manyKeys(), 400, /unsupported_field/)),
    times(Math.ceil(streams / 10), () =>
      expectAnswer(chat({ stream: true, max_tokens: 16 }), 200, /\[DONE\]\n\n$/),
    ),
  ]);
  await closeStreams();
}

/** Gives the plan, the peaks of each phase, and what the bystander saw. */
export async function runHeavyMix(settings, model, onPhase) {
  const { device, threads, readers } = settings;
  const flags = [...HEAVY_FLAGS, "--device", device, "--threads", threads];
  const plan = await planOf(["--model", model, ...flags]);
  const service = await startService({ model, flags });
  try {
    const id = await runUnread(service, MAXIMAL_REPLY);
    // The garbage of building that reply would hide what its readers cost.
    await service.serve.stop();
    await service.serve.restart();
    const processes = await processesOf(service);
    const bystander = startBystander(service);
    const record = { plan, readers, phases: {}, bystander: bystander.seen, problems: [] };
    const phases = {
      readers: () => readTogether(service, id, readers),
      "ten times the readers": () => readTogether(service, id, 10 * readers),
      everything: () => everything(service, id, settings),
    };
    for (const [name, work] of Object.entries(phases)) {
      const note = (error) => record.problems.push(`In "${name}": ${error.message.slice(0, 600)}`);
      record.phases[name] = (await peaksDuring(processes, () => work().catch(note))).peak;
      onPhase(name, record.phases[name]);
    }
    await bystander.stop();
    return record;
  } finally {
    await service.stop();
  }
}

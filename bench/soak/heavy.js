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
import { until } from "../../test/support/processes.js";
import { plateau, startService } from "../../test/support/service.js";
import { Coverage } from "./coverage.js";
import { FeatureWork, largestFiles } from "./heavy-features.js";
import { HYBRID } from "./kinds.js";
import { limitsOf } from "./verdict.js";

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

/** Waits until the job has left Redis, so that its readers read from the store. */
async function moved(service, id) {
  const redis = new Redis(service.redisUrl);
  const hasMoved = async () => !(await redis.exists(key("job", id)));
  await until(hasMoved, "a result to move to the store", 600_000).finally(() => redis.disconnect());
}

/** Gives each phase's peaks with the limits of its plan, what the bystander saw, and the counts of `Coverage`. */
export async function runHeavyMix(settings, { model, hybrid }, onPhase) {
  const { device, threads, readers, pictures } = settings;
  const flags = [...HEAVY_FLAGS, "--device", device, "--threads", threads];
  const service = await startService({ model, flags });
  const record = { readers, phases: {}, bystanders: [], problems: [] };
  const coverage = new Coverage();

  /** In a new process, since the garbage of earlier work would hide what these phases cost. */
  async function runPhases(moreFlags, phases) {
    const limits = limitsOf(await planOf(["--model", model, ...flags, ...moreFlags]));
    await service.serve.stop();
    await service.serve.restart(moreFlags);
    const processes = await processesOf(service);
    const bystander = startBystander(service);
    for (const [name, work] of Object.entries(phases)) {
      const note = (error) => record.problems.push(`In "${name}": ${error.message.slice(0, 600)}`);
      const { peak } = await peaksDuring(processes, () => work().catch(note));
      record.phases[name] = { peak, limits };
      onPhase(name, peak);
    }
    record.bystanders.push(await bystander.stop());
  }

  try {
    const id = await runUnread(service, MAXIMAL_REPLY);
    await moved(service, id);
    const read = (count) => readTogether(service, id, count).then(() => coverage.add("stored", count));
    await runPhases([], {
      readers: () => read(readers),
      "ten times the readers": () => read(10 * readers),
      everything: () => everything(service, id, settings),
    });
    // A model that sees adds the decoders to the plan, so the phases above run without one.
    const features = new FeatureWork(service, coverage, await largestFiles());
    await runPhases(["--model", `${HYBRID}=${hybrid}`], {
      async "and a hybrid that sees"() {
        await Promise.all([everything(service, id, settings), features.run(pictures)]);
        // Until now, other jobs may have taken the room of every prefix before its next turn.
        await features.converse(1);
      },
    });
    return { ...record, coverage: coverage.counts };
  } finally {
    await service.stop();
  }
}

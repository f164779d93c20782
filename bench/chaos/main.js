// `npm run chaos`: jobs, conversations about pictures, uploads and batches, on three APIs, two workers and S3, while every
// part is killed, paused or replaced. README.md says what strikes, and what is checked.
import { copyFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import { integer } from "../../dist/cli/flags.js";
import { key } from "../../dist/queue/keys.js";
import { askForMove } from "../../test/support/archive.js";
import { Dice } from "../../test/support/dice.js";
import { RedisPair, startSentinel } from "../../test/support/failover.js";
import { generatedModel, tinyAdapter, tinyModel } from "../../test/support/models.js";
import { startReceiver, WEBHOOK_FLAGS, WEBHOOK_SECRET } from "../../test/support/receiver.js";
import { startS3 } from "../../test/support/s3.js";
import { startFleet } from "../../test/support/service.js";
import { ADAPTER, Application, MODEL, ODD_CONTEXT, SLOTS } from "./application.js";
import { checkConversations, HYBRID, hybridPath } from "./conversation.js";
import { LOCK_MS, NO_FAILOVER_MS, planRounds } from "./faults.js";
import { Ledger } from "./ledger.js";
import { orphansAfterRetention } from "./orphans.js";

const SUBMIT_SPREAD_MS = 1000;
const READ_EVERY_MS = 400;
const SETTLE_MS = 120_000;
const CONTEXT = 2 * ODD_CONTEXT;

// Ending through `exit` stops the servers too, paused ones included.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

const { jobs, passes, seed } = new Command("chaos")
  .option("--jobs <n>", "how many jobs, beside the turns of conversations", integer(1), 2000)
  .option("--passes <n>", "how many times each fault strikes", integer(1), 5)
  .option("--seed <n>", "chooses the jobs and the faults", integer(0, 2000), 1)
  .parse()
  .opts();

const ledger = new Ledger(WEBHOOK_SECRET);
const behaviour = { answer: () => 204 };
const receiver = await startReceiver(
  (call) => {
    const status = behaviour.answer();
    ledger.sawCall(call, status === 204);
    return status;
  },
  { keep: false },
);
const pair = await RedisPair.start();
const sentinel = await startSentinel(pair, { downAfterMs: NO_FAILOVER_MS });
const s3 = await startS3();
const fleet = await startFleet({
  workers: 0,
  redisUrl: sentinel.url,
  env: { PLATEAU_REDIS_TIMEOUT: `${LOCK_MS}ms` },
  apiFlags: [
    ...["--store", s3.location(), "--batch-lease", `${LOCK_MS}ms`],
    ...WEBHOOK_FLAGS,
    "--webhook-timeout",
    "1s",
    "--webhook-retries",
    Array(100).fill("500ms").join(),
  ],
  workerFlags: [
    "--lock-duration",
    `${LOCK_MS}ms`,
    "--hang-timeout",
    `${LOCK_MS}ms`,
    "--drain-timeout",
    "100ms",
    "--slots",
    SLOTS,
  ],
});
const apis = [fleet.api, ...(await Promise.all([fleet.addApi(), fleet.addApi()]))];
// Each has a copy of the model, so that one can lose its file.
for (const name of ["first", "second"]) {
  const model = join(fleet.dataDir, `${name}.gguf`);
  await copyFile(await tinyModel(), model);
  const flags = [
    "--model",
    `${MODEL}=${model}`,
    "--model",
    `${HYBRID}=${await hybridPath()}`,
    "--context",
    CONTEXT,
  ];
  Object.assign(await fleet.addWorker([...flags, "--lora", `${ADAPTER}=${await tinyAdapter()}`]), { model });
}
const oddFlags = ["--model", await generatedModel({ name: MODEL, seed: 77 }), "--context", ODD_CONTEXT];
const application = new Application(apis, ledger, receiver.url, seed);

/** The faults that have begun, and have yet to mend what they broke. */
const striking = new Set();

async function strike({ name, strike, worker, afterMs, seed }) {
  // Even a timer of 0 would let the round's upload be made first, and a worker could finish its turns meanwhile.
  if (afterMs > 0) await sleep(afterMs);
  console.error(`  ${name}, with ${ledger.unfinished().length} jobs open`);
  const parts = { apis, s3, pair, sentinel, fleet, worker: fleet.workers[worker], receiver: behaviour };
  striking.add(name);
  await strike(parts, new Dice(seed));
  striking.delete(name);
}

/** Tells a fault that is stuck from a service that has not recovered. */
function explainStop() {
  console.error(`The run stopped. Faults that had not ended: ${[...striking].join(", ") || "none"}.`);
  for (const [name, parts] of Object.entries({ API: apis, Worker: fleet.workers, Sentinel: [sentinel] }))
    for (const part of parts) console.error(`${name}:\n${part.output().split("\n").slice(-12).join("\n")}`);
}

/** Half of a round's jobs are in flight when its faults strike, and the rest arrive during them. */
async function playRound(round, faults, indexes) {
  for (const { strike } of faults) await strike.prepare?.({ fleet, oddFlags, application, s3 });
  const early = indexes.slice(0, Math.ceil(indexes.length / 2));
  await Promise.all(early.map((index) => application.submit(index)));
  const busy = faults.some((fault) => fault.needsBusyWorker) && (await application.occupyBothWorkers());
  const late = indexes.slice(early.length).map(async (index, place) => {
    await sleep((SUBMIT_SPREAD_MS * place) / early.length);
    await application.submit(index);
  });
  await Promise.all([
    ...faults.map(strike),
    ...late,
    busy.ended,
    application.converse(),
    application.submitBatch(round),
    application.uploadLargeFile(round),
  ]);
}

async function playRounds(rounds) {
  const all = Array.from({ length: jobs }, (_, index) => index);
  const edge = (round) => Math.round((jobs * round) / rounds.length);
  for (const [round, faults] of rounds.entries()) {
    console.error(`Round ${round + 1} of ${rounds.length}`);
    await playRound(round, faults, all.slice(edge(round), edge(round + 1)));
  }
}

const startedAt = Date.now();
const rounds = planRounds(new Dice(seed), passes);
let deadline = Number.POSITIVE_INFINITY;

/** Reads open jobs all the while, so that each final state is seen soon after it is first written. Finished ones move at once. */
async function watch() {
  const settled = () => ledger.unfinished().length + ledger.unannounced().length === 0;
  while (Date.now() < deadline && !(Number.isFinite(deadline) && settled())) {
    await application.read(ledger.unfinished());
    askForMove(pair.primary.client).catch(() => {});
    await sleep(READ_EVERY_MS);
  }
}

let packs;
let erasure;
try {
  const played = playRounds(rounds).then(() => {
    deadline = Date.now() + SETTLE_MS;
  });
  await Promise.all([played, watch()]);
  await application.readBatchesAndFiles();
  // A stale attempt gets time to do its harm, and the last reading comes from what Redis has on disk.
  await sleep(LOCK_MS);
  await pair.primary.restart();
  await application.read(ledger.accepted);
  await application.readUsage();
  packs = await pair.primary.client.zcard(key("packs"));
  erasure = await orphansAfterRetention({ apis, s3, client: pair.primary.client });
} catch (error) {
  explainStop();
  throw error;
} finally {
  deadline = 0;
  await fleet.stop();
  await Promise.all([sentinel.stop(), pair.stop(), receiver.close(), s3.stop()]);
}

const { endings, weights, rerun, calls, rows, usage } = ledger.summary();
const talks = await checkConversations(application.conversations, CONTEXT);
const problems = [
  ...ledger.problems(),
  ...talks.problems,
  ...erasure.orphans.map((name) => `${name} outlasted the retention.`),
];
if (rerun === 0) problems.push("No fault struck a running job.");
const tally = Object.entries(endings).map(([ending, count]) => `${count} ${ending}`);
console.log(`${ledger.accepted.size} jobs accepted under ${rounds.flat().length} faults, in ${Math.round((Date.now() - startedAt) / 1000)} s: ${tally.join(", ")}.
${rerun} took more than one attempt. ${weights} sets of weights answered. ${application.refusals} requests were tried again.
${talks.turns} of the jobs were turns with a hybrid model, and were computed again: ${talks.withPictures} brought a picture, and ${talks.resumed} went on from a kept prefix.
${ledger.reads} readings of jobs and ${calls} webhook calls were compared.
With ${rows} batch rows, the replies add up to ${JSON.stringify(usage)}.
The last reading was from ${packs} packs in the store. ${erasure.before} objects and keys were then due to be erased.`);
console.log(
  [
    ...problems.slice(0, 20),
    problems.length > 0
      ? `${problems.length} problems.`
      : "Nothing was lost, changed or counted twice, no job failed, and no orphan was left.",
  ].join("\n"),
);
process.exitCode = problems.length > 0 ? 1 : 0;

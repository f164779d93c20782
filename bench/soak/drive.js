// Feeds the mix to one server, and reads its memory as the work goes by.
import { concurrencyAt, itemAt } from "./mix.js";

const SAMPLES = 2000;
const MOST_JOBS_PER_SAMPLE = 10;
const MOST_SURPRISES = 20;

/**
 * A subject has `run(item)`, which resolves to how the item ended, `sample()`, which gives bytes by name,
 * and `audit()`, which lists what else went wrong.
 */
export async function drive(subject, settings, onProgress, mostMs = Number.POSITIVE_INFINITY) {
  const { jobs } = settings;
  const sampleEvery = Math.min(Math.ceil(jobs / SAMPLES), MOST_JOBS_PER_SAMPLE);
  const startedAt = Date.now();
  const record = { samples: [{ job: 0, ...(await subject.sample()) }], endings: {}, surprises: [] };
  let ended = 0;

  async function runItem(index) {
    const item = await itemAt(index, settings);
    const ending = await subject
      .run(item)
      .catch((error) => `error: ${error.cause?.message ?? error.message}`);
    const expected = subject.takesAnyEnding || item.endings.includes(ending);
    if (expected) record.endings[ending] = (record.endings[ending] ?? 0) + 1;
    else record.surprises.push(`Job ${index} (${item.kind}) ended as ${ending}.`);
    const job = ++ended;
    if (job % sampleEvery === 0) record.samples.push({ job, ...(await subject.sample()) });
    if (job % Math.ceil(jobs / 20) === 0) onProgress(record.samples.at(-1), (Date.now() - startedAt) / 1000);
  }

  const running = new Set();
  const goesOn = () => record.surprises.length < MOST_SURPRISES && Date.now() - startedAt < mostMs;
  for (let index = 0; index < jobs && goesOn(); index++) {
    while (running.size >= concurrencyAt(index, settings)) await Promise.race(running);
    const run = runItem(index).finally(() => running.delete(run));
    running.add(run);
  }
  await Promise.all(running);
  const seconds = (Date.now() - startedAt) / 1000;
  return { ...record, seconds, ...(await subject.audit()) };
}

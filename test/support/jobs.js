// Jobs of a known course, and ways to watch a service run them.
import { readServerEvents } from "../../dist/client/server-events.js";
import { generatedModel } from "./models.js";
import { until } from "./processes.js";

const CONTEXT = 65_536;

/** `tinyModel` with room for a job that outlasts any test. */
export const longModel = () => generatedModel({ name: "long", context: CONTEXT });

export const longFlags = (slots) => ["--context", CONTEXT, "--kv-tokens", 2 * CONTEXT, "--slots", slots];

export const SMALL_FLAGS = ["--context", 512, "--kv-tokens", 2048, "--slots", 4];

/** A greedy completion of exactly `count` tokens. */
export const tokens = (count, more) => ({
  prompt: "Once",
  max_tokens: count,
  ignore_eos: true,
  temperature: 0,
  ...more,
});

/** On `longModel` it runs for minutes, so it is still running when a test stops it. */
export const ENDLESS = tokens(60_000);

export const readJob = async (service, id) => (await service.call("GET", `/v1/jobs/${id}`)).body;

export const cancelJob = async (service, id) => (await service.call("POST", `/v1/jobs/${id}/cancel`)).body;

/** The job, once it has every value of `fields`. */
export function jobWith(service, id, fields) {
  return until(
    async () => {
      const job = await readJob(service, id);
      return Object.entries(fields).every(([name, value]) => job[name] === value) && job;
    },
    `${id} to have ${JSON.stringify(fields)}`,
  );
}

export async function startEndless(service, body, extra) {
  const { id } = await service.submit({ ...ENDLESS, ...body }, extra);
  return jobWith(service, id, { status: "in_progress" });
}

/** The first entry of /v1/workers that passes `test`, once there is one. */
export function workerWhere(service, test = () => true) {
  return until(
    async () => (await service.call("GET", "/v1/workers")).body.data?.find(test),
    `a worker where ${test}`,
  );
}

export const idleWorker = (service) =>
  workerWhere(
    service,
    ({ jobs_running, jobs_waiting, memory }) =>
      jobs_running + jobs_waiting + memory.kv_tokens_used + memory.scratch_bytes_used === 0,
  );

/** The first `most` server-sent events of a response. Stopping early hangs up. */
export async function eventsOf(response, most = Number.POSITIVE_INFINITY) {
  const events = [];
  for await (const event of readServerEvents(response.body)) {
    if (events.push(event) >= most) break;
  }
  return events;
}

export function post(service, path, body, init) {
  const headers = { "content-type": "application/json" };
  return fetch(service.url + path, { method: "POST", headers, body: JSON.stringify(body), ...init });
}

/** Every key that belongs to one job or call. */
export async function jobKeys(client) {
  return (await client.keys("*")).filter((key) => /:(job|call)_/.test(key));
}

/** What these keys take, by Redis's own count. */
export async function bytesOfKeys(client, keys) {
  const sizes = await Promise.all(keys.map((key) => client.memory("USAGE", key, "SAMPLES", 0)));
  return sizes.reduce((sum, size) => sum + size, 0);
}

export const storedBytes = async (client) => Number(await client.hget("{plateau}:totals", "bytes"));

// The probes do not wait in the lines of other requests.
import { expect, onTestFinished, test } from "vitest";
import { createApi } from "../../dist/api/context.js";
import { addProbes } from "../../dist/api/probes.js";
import { connectRedis } from "../../dist/queue/redis/connect.js";
import { freePort, until } from "../support/processes.js";
import { startRedis } from "../support/redis.js";
import { callerFor, startFleet } from "../support/service.js";

test("/readyz is answered while the shared connection to Redis is held up, and fails once that is lost", async () => {
  const server = await startRedis();
  onTestFinished(server.stop);
  const redis = await connectRedis(server.url, "fail-fast", undefined, 600_000);
  const app = createApi({});
  addProbes(app, redis, () => undefined);
  onTestFinished(() => app.close());
  redis.blpop("nothing", 0).catch(() => {});
  // Until its own connection is up, a probe still uses the shared one.
  const statuses = [];
  await until(() => {
    void app.inject("/readyz").then(({ statusCode }) => statuses.push(statusCode));
    return statuses.length > 0;
  });
  expect(statuses[0]).toBe(200);

  redis.disconnect();
  await until(() => redis.status === "end");
  expect((await app.inject("/readyz")).statusCode).not.toBe(200);
});

test("--probe-port serves the probes and nothing else", async () => {
  const port = await freePort();
  const fleet = await startFleet({ workers: 0, apiFlags: ["--probe-port", port] });
  onTestFinished(fleet.stop);
  const { call } = callerFor(`http://127.0.0.1:${port}`);
  for (const path of ["/healthz", "/readyz"])
    expect((await call("GET", path)).body).toEqual({ status: "ok" });
  expect((await call("GET", "/v1/jobs")).status).toBe(404);
  await fleet.redis.stop();
  await until(async () => (await call("GET", "/readyz")).status === 503);
});

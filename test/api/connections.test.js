// --max-connections bounds the requests that are open at once.
import { once } from "node:events";
import { connect } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { times } from "../support/heavy.js";
import { SMALL_FLAGS } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";

const get = (path) => `GET ${path} HTTP/1.1\r\nHost: localhost\r\n\r\n`;

test("past --max-connections a request gets a 429, and hanging up makes room, pipelined or not", async () => {
  const fleet = await startFleet({ apiFlags: ["--max-connections", 3], workerFlags: SMALL_FLAGS });
  onTestFinished(fleet.stop);
  await fleet.workers[0].stop();
  const path = `/v1/jobs/${(await fleet.submit({ prompt: "a" })).id}`;

  // The API reads all four at once, so the answer to the probe shows that the other three are open.
  const socket = connect(new URL(fleet.url).port, "127.0.0.1");
  socket.write(get("/healthz") + get(`${path}?wait=600`).repeat(3));
  await once(socket, "data");
  const read = () => fleet.call("GET", path);
  expect(await read()).toMatchObject({ status: 429, body: { error: { code: "too_many_connections" } } });
  expect((await fleet.call("GET", "/healthz")).status).toBe(200);

  socket.destroy();
  await until(async () => (await read()).status === 200);
  const waits = await times(3, () => fleet.call("GET", `${path}?wait=1`));
  expect(waits.map(({ status }) => status)).toEqual([200, 200, 200]);
});
